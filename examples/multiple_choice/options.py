"""The flags of `run_multiple_choice`."""

from bert.tasks.options import OwnDataOptions


class ChoiceOptions(OwnDataOptions):
    """Add your own flags here, as in `margin: float = option(default=0.0, help="...")`."""
