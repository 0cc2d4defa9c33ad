"""A folder that a command writes to. It deletes or replaces only the files that it wrote.

`written_files.json` lists those, and a name goes into it before the file is written. Each owner has
its own list, so that a run and a vocabulary can share a folder.
"""

import contextlib
import fnmatch
import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping

import orjson

from bert.errors import UserError, listed
from bert.files import storage, writing
from bert.files.json_files import expecting, read_settings

RECORD = "written_files.json"


class OutputFolder:
    """Names are relative to `folder`. `inputs` are the paths that the command reads.

    `unrecorded` has patterns for what release 0.1.0, which kept no list, has written here.
    """

    def __init__(
        self, folder: str, owner: str, inputs: Iterable[str] = (), unrecorded: Iterable[str] = ()
    ) -> None:
        self.folder, self.owner, self.inputs = folder, owner, list(inputs)
        self.confirm: Callable[[], None] = lambda: None  # raises if the folder has been lost
        patterns = [
            each for each in unrecorded if storage.is_dir(posixpath.dirname(self.path(each)))
        ]
        self._unrecorded = [n for n in self.matching(patterns) if not storage.is_dir(self.path(n))]

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)

    def written(self) -> list[str]:
        lists = self._lists()
        return lists.get(self.owner, []) if lists else self._unrecorded

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The names that exist. A file in the place of a pattern's subfolder counts too."""
        found = []
        for subfolder, pattern in map(posixpath.split, patterns):
            if not storage.is_dir(path := self.path(subfolder)):
                found += [subfolder] if subfolder and _is_taken(path.rstrip("/")) else []
            elif "*" in pattern:
                names = fnmatch.filter(storage.list_dir(path), pattern)
                found += (posixpath.join(subfolder, name) for name in names)
            elif pattern and _is_taken(posixpath.join(path, pattern)):
                found.append(posixpath.join(subfolder, pattern))
        return list(dict.fromkeys(found))

    def check_free(self, patterns: Iterable[str], allowed: Collection[str] = ()) -> None:
        """Refuses names that an input has, or any file that is not this owner's."""
        present, own = [n for n in self.matching(patterns) if n not in allowed], set(self.written())
        for path in map(self.path, present):
            writing.check_not_input(path, self.inputs, "Use another --output_dir.")
        if clashes := [name for name in present if name not in own]:
            raise UserError(
                f"{self.folder} holds files from elsewhere, with names that are needed: "
                f"{listed(clashes)}. Move them away, or write to another folder."
            )

    def claim(self, *names: str) -> None:
        """Call it before writing these files."""
        self.confirm()
        own = self.written()
        new = [name for name in names if name not in own]
        if new or self.owner not in self._lists():
            self.check_free(new)
            self._record([*own, *new])

    def write(self, name: str, data: bytes) -> None:
        self.claim(name)
        writing.write_bytes(self.path(name), data)

    def append(self, name: str, data: bytes) -> None:
        self.claim(name)
        writing.append(self.path(name), data)

    def replace(self, files: Mapping[str, bytes], subfolder: str = "") -> None:
        """Puts `files` in the place of all that this owner has in a subfolder, or in the folder."""
        prefix = posixpath.join(subfolder, "")
        self.claim(*(prefix + name for name in files))
        old = (name.removeprefix(prefix) for name in self.written() if name.startswith(prefix))
        stale = [name for name in old if name not in files]
        writing.write_folder(self.path(subfolder), files, stale)
        self.remove(prefix + name for name in stale)

    def remove(self, names: Iterable[str], forget: bool = True) -> None:
        """Leaves any that this owner did not write."""
        own = set(self.written())
        if doomed := [name for name in names if name in own]:
            for name in doomed:
                writing.remove(self.path(name))
                if subfolder := posixpath.dirname(name):
                    with contextlib.suppress(OSError):  # it goes with its last file
                        os.rmdir(self.path(subfolder))
            if forget:
                self._record(sorted(own.difference(doomed)))

    def _lists(self) -> dict[str, list[str]]:
        path = self.path(RECORD)
        if not storage.exists(path):
            return {}
        with expecting(f"{path} is not a list of written files", "Move it out of that folder."):
            lists = read_settings(path)["written_by"]
            for name in (name for names in lists.values() for name in names):
                if posixpath.isabs(name) or ".." in name.split("/"):
                    raise ValueError(f"{name} is outside the folder")
            return lists

    def _record(self, names: list[str]) -> None:
        record = {"written_by": self._lists() | {self.owner: names}}
        writing.write_bytes(self.path(RECORD), orjson.dumps(record, option=orjson.OPT_INDENT_2))


def _is_taken(path: str) -> bool:
    return storage.exists(path) or os.path.islink(path)
