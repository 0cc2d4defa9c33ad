"""Fine-tunes for extractive question answering on SQuAD 1.1 or 2.0 files, and scores the answers.

bert run_squad --train_file=train.json --predict_file=dev.json \\
    --init_checkpoint=google-bert/bert-base-uncased --output_dir=squad --do_train --do_predict
"""

from bert.commands.training import run_training_command
from bert.tasks.answering.options import SquadOptions


def main() -> None:
    run_training_command("span", SquadOptions, __doc__)


if __name__ == "__main__":
    main()
