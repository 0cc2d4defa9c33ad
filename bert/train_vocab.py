"""Learns a WordPiece or SentencePiece vocabulary from text.

bert train_vocab --corpus='wiki/*.gz' --vocab_size=8192 --output_dir=vocab
"""

from bert import cli
from bert.corpus.vocabulary import TrainVocabOptions, train_vocab


def main() -> None:
    cli.run(TrainVocabOptions, train_vocab, __doc__)


if __name__ == "__main__":
    main()
