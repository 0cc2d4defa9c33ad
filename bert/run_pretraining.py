"""Pretrains an encoder to fill in masked words.

bert run_pretraining --input_file=records.tfrecord --bert_config_file=base --vocab_file=vocab \\
    --output_dir=pretrained --do_train --do_eval
"""

from bert import cli, process
from bert.jobs.options import PretrainingOptions


def _run(options: PretrainingOptions) -> None:
    process.load_tensorflow()
    from bert.jobs.pretraining import run_pretraining

    run_pretraining(options)


def main() -> None:
    cli.run(PretrainingOptions, _run, __doc__)


if __name__ == "__main__":
    main()
