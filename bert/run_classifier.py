"""Fine-tunes a classifier or a regression, on a GLUE task or on a table of your own.

bert run_classifier --train_file=reviews.csv --init_checkpoint=google-bert/bert-base-uncased \\
    --output_dir=reviews --do_train --do_eval
"""

from bert.commands import cli, process
from bert.commands.options import ClassifierOptions
from bert.tasks.classification.processors import DataProcessor, InputExample

__all__ = ["DataProcessor", "InputExample"]


def _run(options: ClassifierOptions) -> None:
    with process.tensorflow():
        from bert.tasks.classification.plan import run_classifier

        run_classifier(options)


def main() -> None:
    cli.run(ClassifierOptions, _run, __doc__)


if __name__ == "__main__":
    main()
