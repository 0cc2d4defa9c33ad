"""Writes a vector for each token, word or line of a file.

bert extract_features --input_file=sentences.txt --output_file=features.jsonl \\
    --init_checkpoint=google-bert/bert-base-uncased --layers=-1
bert extract_features --input_file=sentences.txt --output_file=vectors.npy \\
    --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2
"""

from bert.commands import cli, process
from bert.commands.options import FeatureOptions


def main() -> None:
    cli.run(
        FeatureOptions, process.with_tensorflow("bert.commands.features:extract_features"), __doc__
    )


if __name__ == "__main__":
    main()
