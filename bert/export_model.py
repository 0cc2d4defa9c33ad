"""Writes a model for use elsewhere, and checks that the copy gives the same outputs.

bert export_model --init_checkpoint=reviews --format=saved_model --output_dir=serving/1
"""

from bert.commands import cli, process
from bert.commands.options import ExportOptions


def main() -> None:
    cli.run(ExportOptions, process.with_tensorflow("bert.commands.export:export_model"), __doc__)


if __name__ == "__main__":
    main()
