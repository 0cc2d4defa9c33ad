"""Progress bars, where somebody is watching: on a terminal or in a notebook."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(*arguments: Any, hidden: bool = False, **keywords: Any) -> tqdm:
    """As `tqdm`, which by itself takes a notebook's output for a log file."""
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
    return tqdm(*arguments, disable=hidden or (False if in_notebook else None), **keywords)
