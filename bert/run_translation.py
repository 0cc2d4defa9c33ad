"""Trains an encoder-decoder Transformer on sentence pairs, scores it, and translates with it.

bert run_translation --train_source=train.en --train_target=train.de \\
    --eval_source=val.en --eval_target=val.de --predict_file=test.en \\
    --bert_config_file=transformer-tiny --output_dir=en-de --do_train --do_eval --do_predict
"""

from bert.commands import cli, process
from bert.tasks.masked_lm.options import TranslationOptions


def _run(options: TranslationOptions) -> None:
    with process.tensorflow():
        from bert.tasks.translation.plan import run_translation

        run_translation(options)


def main() -> None:
    cli.run(TranslationOptions, _run, __doc__)


if __name__ == "__main__":
    main()
