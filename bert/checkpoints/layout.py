"""Which files make up a model, so that no output takes the place of one."""

import fnmatch
import os
import posixpath
from collections.abc import Mapping

from bert.checkpoints import declarations, google, hugging_face, weights
from bert.errors import UserError
from bert.files import output_folder, storage
from bert.files.readme import write_readme
from bert.text.loading import TOKENIZER_FILES, has_vocabulary

RUN_FILE, EXPORT_FILE, MODEL_FOLDER = "run.json", "export.json", "model"
_ENDINGS = (".index", ".json", ".meta", ".data-?????-of-?????")
CHECKPOINTS = tuple(f"{stem}.ckpt-*{ending}" for stem in ("model", "best") for ending in _ENDINGS)
HUGGING_FACE_FILES = (
    *(hugging_face.CONFIG, *weights.ENTRIES, *TOKENIZER_FILES),
    *(*declarations.DECLARING_FILES, *declarations.CLASSIFIER_FILES),
)
WRITTEN_TOKENIZER_FILES = (
    "vocab.txt",
    "sentencepiece.model",
    "tokenizer.json",
    "tokenizer_config.json",
)
SAVED_MODEL_FILES = ("saved_model.pb", "fingerprint.pb")
ONNX_FILE, ONNX_WEIGHTS = "model.onnx", "model.onnx_data"  # the second only above 2 GB
_PATTERNS = (
    *HUGGING_FACE_FILES,
    *(*SAVED_MODEL_FILES, ONNX_FILE, ONNX_WEIGHTS),
    *(google.CONFIG, google.STATE, RUN_FILE, EXPORT_FILE, output_folder.RECORD),
    *(
        "*.safetensors",
        "pytorch_model*.bin",
        "*.model",
        "*.index",
        "*.data-*-of-*",
        "*.ckpt-*.json",
    ),
)


def check_not_in_model(path: str) -> None:
    """Refuses an output that would replace a file of any model, or be read as one of them."""
    for folder, name in map(posixpath.split, (path, storage.resolved(path))):
        is_module = storage.is_dir(folder) and declarations.declares(os.path.dirname(folder))
        is_named = any(fnmatch.fnmatchcase(name, pattern) for pattern in _PATTERNS)
        if is_named and (is_module or _holds_model(folder or ".")):
            raise UserError(f"{path} belongs to a model. Choose another output path.")


def save_model(folder: str, files: Mapping[str, bytes], card: str | None = None) -> None:
    """Writes a model folder, in the place of one that was saved there before."""
    output = output_folder.OutputFolder(folder, "model")
    output.check_free(
        [*HUGGING_FACE_FILES, google.CONFIG, f"{MODEL_FOLDER}/{hugging_face.WEIGHTS}"]
    )
    output.replace(files)
    write_readme(folder, card)
    hugging_face.log_library(folder)


def _holds_model(folder: str) -> bool:
    if not storage.is_dir(folder):
        return False
    has_checkpoint = any(name.endswith(".index") for name in storage.list_dir(folder))
    return bool(has_checkpoint or weights.entries_in(folder) or has_vocabulary(folder))
