"""Trains an embedder for search, from matching texts, scored pairs, classes or a BEIR folder.

bert run_embedder --train_file=faq.csv --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 \\
    --output_dir=embedder --do_train
"""

from bert.commands.training import run_training_command
from bert.tasks.embedding.options import EmbedderTrainingOptions


def main() -> None:
    run_training_command("features", EmbedderTrainingOptions, __doc__)


if __name__ == "__main__":
    main()
