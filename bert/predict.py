"""Runs a trained model on a file or a pipe. The model decides the task.

bert predict --init_checkpoint=reviews --input_file=new.csv --output_file=labelled.csv
echo 'Ann lives in Oslo.' | bert predict --init_checkpoint=dslim/bert-base-NER
"""

from bert.commands import cli, process
from bert.commands.options import PredictOptions


def _run(options: PredictOptions) -> None:
    with process.tensorflow():
        from bert.commands.predict import predict

        predict(options)


def main() -> None:
    cli.run(PredictOptions, _run, __doc__)


if __name__ == "__main__":
    main()
