"""Fine-tunes for extractive question answering on SQuAD 1.1 or 2.0 files, and scores the answers.

bert run_squad --train_file=train.json --predict_file=dev.json \\
    --init_checkpoint=google-bert/bert-base-uncased --output_dir=squad --do_train --do_predict
"""

from bert.commands import cli, process
from bert.commands.options import SquadOptions


def _run(options: SquadOptions) -> None:
    with process.tensorflow():
        from bert.tasks.answering.plan import run_squad

        run_squad(options)


def main() -> None:
    cli.run(SquadOptions, _run, __doc__)


if __name__ == "__main__":
    main()
