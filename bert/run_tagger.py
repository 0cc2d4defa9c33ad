"""Fine-tunes a tagger, for named entities or any other label on each word.

bert run_tagger --train_file=train.conll --eval_file=dev.conll \\
    --init_checkpoint=google-bert/bert-base-cased --output_dir=entities --do_train --do_eval
"""

from bert.commands import cli, process
from bert.commands.options import TaggerOptions


def _run(options: TaggerOptions) -> None:
    with process.tensorflow():
        from bert.tasks.tagging.plan import run_tagger

        run_tagger(options)


def main() -> None:
    cli.run(TaggerOptions, _run, __doc__)


if __name__ == "__main__":
    main()
