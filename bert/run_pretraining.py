"""Pretrains an encoder to fill in masked words, from scratch or from a checkpoint.

bert run_pretraining --corpus='text/*.txt' --bert_config_file=modern-mini --num_train_epochs=4 \\
    --output_dir=pretrained --do_train --do_eval
"""

from bert.commands.training import run_training_command
from bert.tasks.masked_lm.options import PretrainingOptions


def main() -> None:
    run_training_command("pretraining", PretrainingOptions, __doc__)


if __name__ == "__main__":
    main()
