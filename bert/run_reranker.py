"""Trains a cross-encoder to rerank what a retriever finds, from matching texts or a BEIR folder.

bert run_reranker --train_file=faq.csv --init_checkpoint=cross-encoder/ms-marco-MiniLM-L6-v2 \\
    --retriever=sentence-transformers/all-MiniLM-L6-v2 --output_dir=reranker --do_train
"""

from bert.commands.training import run_training_command
from bert.tasks.ranking.options import RerankerTrainingOptions


def main() -> None:
    run_training_command("reranker", RerankerTrainingOptions, __doc__)


if __name__ == "__main__":
    main()
