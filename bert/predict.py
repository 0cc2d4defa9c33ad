"""Runs a trained model on a file or a pipe. The model decides the task.

bert predict --init_checkpoint=reviews --input_file=new.csv --output_file=labelled.csv
echo 'Ann lives in Oslo.' | bert predict --init_checkpoint=dslim/bert-base-NER
"""

from bert.commands import cli, process
from bert.commands.options import PredictOptions


def main() -> None:
    cli.run(PredictOptions, process.with_tensorflow("bert.commands.predict:predict"), __doc__)


if __name__ == "__main__":
    main()
