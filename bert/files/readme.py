"""A README.md that we may replace only while it is as we wrote it.

People edit READMEs, so no list of written files has it. Its last line is a hash of the rest.
"""

import hashlib
import logging
import os
import posixpath

from bert.files import storage, writing

logger = logging.getLogger(__name__)

_NAME = "README.md"
_SEAL = b"\n<!-- bert-toolkit never replaces this file once you have edited it. "
_MOST_BYTES = 1 << 20


def read_readme(folder: str) -> str | None:
    """The text that `write_readme` was given, unless the file is anything else by now."""
    path = posixpath.join(folder, _NAME)
    if not storage.exists(path) or storage.is_dir(path) or storage.is_stream(path):
        return None
    with storage.open_binary(path) as file:
        data = file.read(_MOST_BYTES)
    text = data.rpartition(_SEAL)[0]
    return text.decode(errors="replace") if data == _sealed(text) else None


def write_readme(folder: str, text: str | None) -> None:
    """None removes ours, which would describe a model that is gone."""
    path, old = posixpath.join(folder, _NAME), read_readme(folder)
    if os.path.islink(path) or (old is None and storage.exists(path)):
        if text:
            logger.info(f"{path} is your own, so it stays as it is, without the model card.")
    elif text != old:
        writing.write_bytes(path, _sealed(text.encode())) if text else writing.remove(path)


def _sealed(text: bytes) -> bytes:
    return text + _SEAL + hashlib.sha256(text).hexdigest()[:16].encode() + b" -->\n"
