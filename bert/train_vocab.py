"""Learns a WordPiece or SentencePiece vocabulary from text, or adds its words to a model's.

bert train_vocab --corpus='wiki/*.gz' --vocab_size=8192 --output_dir=vocab
bert train_vocab --corpus=papers.txt --init_checkpoint=FacebookAI/roberta-base --output_dir=extended
"""

from bert import cli
from bert.jobs.vocabulary import TrainVocabOptions, train_vocab


def main() -> None:
    cli.run(TrainVocabOptions, train_vocab, __doc__)


if __name__ == "__main__":
    main()
