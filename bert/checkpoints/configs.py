"""Finds the config that `--bert_config_file` names: a file in either format, or a size."""

from pathlib import Path

from bert.checkpoints.hugging_face_config import read_config
from bert.config import MAX_CONFIG_BYTES, BertConfig, is_hugging_face
from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import read_json

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package, and a checkout beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(path_or_size: str) -> BertConfig:
    path = path_or_size
    if not storage.exists(path) or storage.is_dir(path):
        sizes = {file.stem: str(file) for file in CONFIGS.glob("*.json")}
        if path not in sizes:
            raise UserError(
                f"{path} is neither a config file nor a size ({', '.join(sorted(sizes))})."
            )
        path = sizes[path]
    if is_hugging_face(read_json(path, limit=MAX_CONFIG_BYTES)):
        return read_config(path)[0]
    return BertConfig.from_json_file(path)
