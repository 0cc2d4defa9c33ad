"""A stranger's links must not lead out of a model's folder.

Weights files are not checked: users link to those, and no other file reads as tensors.
"""

import os
import re
from collections.abc import Iterable

from bert.errors import UserError
from bert.files import storage

# Where the hub's cache, git-annex and DVC keep the files that their links stand for.
_STORED = re.compile(
    r"/blobs/(\w\w/)?[0-9a-f]{40,64}$|/annex/objects/\w+/\w+/([^/]+)/\2$|/[0-9a-f]{2}/[0-9a-f]{30}$"
)


def links_out(folder: str, names: Iterable[str]) -> list[str]:
    return [
        path
        for path in (os.path.join(folder, name) for name in names)
        if not storage.is_inside(path, folder) and not _STORED.search(storage.resolved(path))
    ]


def check_links(folder: str, names: Iterable[str], other_remedy: str = "") -> None:
    """For files that are about to be read, and that the user has not named."""
    for path in links_out(folder, names):
        raise UserError(
            f"{path} is a link that leaves the model's folder, for {storage.resolved(path)}. If "
            f"you made it, put a copy of the file in its place{other_remedy}."
        )
