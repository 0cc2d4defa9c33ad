"""`bert COMMAND`: finds the command, and imports nothing else."""

import difflib
import importlib
import sys

from bert.errors import ending_with_its_reader
from bert.tasks import TASKS

COMMANDS = {
    "train_vocab": "Learn a vocabulary from text, or extend a model's",
    "create_pretraining_data": "Turn raw text into masked pretraining records",
    **{task.command: task.summary for task in TASKS},
    "predict": "Run a trained model on a file or a pipe",
    "serve": "Answer HTTP requests with a trained model",
    "extract_features": "Write vectors for the lines, words or tokens of a file",
    "export_model": "Write ONNX, a SavedModel, a Hugging Face folder or a Google checkpoint",
}


def main() -> None:
    command = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help", "help"):
        with ending_with_its_reader():
            print("Usage: bert COMMAND [--flag=value ...]\n")
            print(*(f"  {name:25}{summary}" for name, summary in COMMANDS.items()), sep="\n")
            print("\n`bert COMMAND --help` shows a command's flags, with an example.")
    elif command in COMMANDS:
        importlib.import_module(f"bert.{command}").main()
    else:
        close = difflib.get_close_matches(command, COMMANDS, n=1)
        hint = f"Did you mean {close[0]}?" if close else "`bert --help` lists them."
        sys.exit(f'error: unknown command "{command}". {hint}')


if __name__ == "__main__":
    main()
