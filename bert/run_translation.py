"""Trains an encoder-decoder Transformer on sentence pairs, scores it, and translates with it.

bert run_translation --train_source=train.en --train_target=train.de \\
    --eval_source=val.en --eval_target=val.de --predict_file=test.en \\
    --bert_config_file=transformer-tiny --output_dir=en-de --do_train --do_eval --do_predict
"""

from bert.commands.training import run_training_command
from bert.tasks.translation.options import TranslationOptions


def main() -> None:
    run_training_command("translation", TranslationOptions, __doc__)


if __name__ == "__main__":
    main()
