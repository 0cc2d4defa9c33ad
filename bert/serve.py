"""Answers HTTP requests with a trained model. The model decides the routes.

bert serve --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2

Open http://localhost:8000 to try it. If BERT_API_KEY is set, clients must send that key.
"""

from bert.commands import cli
from bert.commands.serve import ServeOptions, serve


def main() -> None:
    cli.run(ServeOptions, serve, __doc__)


if __name__ == "__main__":
    main()
