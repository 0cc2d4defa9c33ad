"""Turns text into TFRecords for masked-word and next-sentence pretraining.

bert create_pretraining_data --input_file='text/*.txt' --vocab_file=vocab \\
    --output_file=records.tfrecord
"""

from bert.commands import cli
from bert.commands.records import PretrainingDataOptions, create_pretraining_data


def main() -> None:
    cli.run(PretrainingDataOptions, create_pretraining_data, __doc__)


if __name__ == "__main__":
    main()
