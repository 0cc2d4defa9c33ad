"""The files that are read from a model's folder. A stranger's links must not lead out of it."""

import fnmatch
import os
import re
from collections.abc import Iterable

from bert.errors import UserError
from bert.files import storage

SMALL_FILES = (
    *("config.json", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "sentencepiece.model"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
)
_NOT_FROM_THE_HUB = ("bert_config.json", "export.json", "run.json")
_HASH = re.compile("[0-9a-f]{30}")  # how the hub's cache, git-annex and DVC name what they store


def check_folder(folder: str, weights: str) -> None:
    """`weights` is a pattern for the names of the files that hold them."""
    names = storage.list_dir(folder)
    check_links(folder, [*SMALL_FILES, *_NOT_FROM_THE_HUB, *fnmatch.filter(names, weights)])


def check_links(folder: str, names: Iterable[str]) -> None:
    for path in (os.path.join(folder, name) for name in names):
        target = storage.resolved(path)
        if not storage.is_inside(path, folder) and not _HASH.search(os.path.basename(target)):
            raise UserError(
                f"{path} is a link that leaves the model's folder, for {target}. If you made it, "
                "put a copy of the file in its place."
            )
