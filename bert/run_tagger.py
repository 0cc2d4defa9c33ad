"""Fine-tunes a tagger, for named entities or any other label on each word.

bert run_tagger --train_file=train.conll --eval_file=dev.conll \\
    --init_checkpoint=google-bert/bert-base-cased --output_dir=entities --do_train --do_eval
"""

from bert.commands.training import run_training_command
from bert.tasks.tagging.options import TaggerOptions


def main() -> None:
    run_training_command("tagger", TaggerOptions, __doc__)


if __name__ == "__main__":
    main()
