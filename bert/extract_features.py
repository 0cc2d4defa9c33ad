"""Writes the hidden states of every token of every line.

bert extract_features --input_file=sentences.txt --output_file=features.jsonl \\
    --init_checkpoint=google-bert/bert-base-uncased --layers=-1
"""

from bert import cli, process
from bert.jobs.options import FeatureOptions


def _run(options: FeatureOptions) -> None:
    with process.tensorflow():
        from bert.jobs.features import extract_features

        extract_features(options)


def main() -> None:
    cli.run(FeatureOptions, _run, __doc__)


if __name__ == "__main__":
    main()
