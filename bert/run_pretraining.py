"""Pretrains an encoder to fill in masked words, from scratch or from a checkpoint.

bert run_pretraining --corpus='text/*.txt' --bert_config_file=modern-mini --num_train_epochs=4 \\
    --output_dir=pretrained --do_train --do_eval
"""

from bert.commands import cli, process
from bert.tasks.masked_lm.options import PretrainingOptions


def _run(options: PretrainingOptions) -> None:
    with process.tensorflow():
        from bert.tasks.masked_lm.plan import run_pretraining

        run_pretraining(options)


def main() -> None:
    cli.run(PretrainingOptions, _run, __doc__)


if __name__ == "__main__":
    main()
