"""Learns a WordPiece or SentencePiece vocabulary from text, or adds its words to a model's.

bert train_vocab --corpus='text/*.txt' --vocab_size=8192 --output_dir=vocab
bert train_vocab --corpus='text/*.txt' --init_checkpoint=google-bert/bert-base-cased \\
    --output_dir=extended
"""

from bert.commands import cli
from bert.commands.vocabulary import TrainVocabOptions, train_vocab


def main() -> None:
    cli.run(TrainVocabOptions, train_vocab, __doc__)


if __name__ == "__main__":
    main()
