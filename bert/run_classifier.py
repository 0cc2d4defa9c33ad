"""Fine-tunes a classifier or a regression, on a GLUE task or on a table of your own.

bert run_classifier --train_file=reviews.csv --init_checkpoint=google-bert/bert-base-uncased \\
    --output_dir=reviews --do_train --do_eval
"""

from bert.commands.training import run_training_command
from bert.tasks.classification.options import ClassifierOptions
from bert.tasks.classification.processors import DataProcessor, InputExample

__all__ = ["DataProcessor", "InputExample"]


def main() -> None:
    run_training_command("classifier", ClassifierOptions, __doc__)


if __name__ == "__main__":
    main()
