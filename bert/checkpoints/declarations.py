"""What a sentence-transformers folder declares about its vectors.

The files are read as data: no module is imported, and no path in them may leave the folder. A
setting that would change the vectors is either followed or refused.
"""

import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from bert.checkpoints.folders import check_links
from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import MAX_SETTINGS_BYTES, expecting, read_json, read_settings

MODULES = "modules.json"
_ENCODER, _MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"
_ORDERS = [["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]]
# Older files have a flag for each way to pool. This is the order of their results.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens")
_MUST_BE_OFF = (
    *("processing_kwargs", "query_length", "document_length", "query_expansion"),
    "tokenizer_name_or_path",
)


@dataclass(frozen=True)
class Declared:
    """The defaults are for a model that declares nothing."""

    pooling: tuple[str, ...] = ("mean",)
    normalize: bool = False
    dimensions: int | None = None  # how many of the first values to keep
    max_length: int | None = None
    lower_case: bool = False  # beyond what the tokenizer does
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str = ""
    pools_prompt: bool = True
    files: tuple[str, ...] = ()  # that say all this, by their names in the folder


def declares(folder: str) -> bool:
    return storage.exists(posixpath.join(folder, MODULES))


def read_declared(folder: str) -> Declared:
    if not declares(folder):
        return Declared()
    problem = f"{folder}: {MODULES} and its files do not describe a sentence-transformers model"
    with expecting(problem, "Save the model again."):
        return _read(folder)


def _read(folder: str) -> Declared:
    def read(name: str, optional: bool = False) -> dict[str, Any]:
        check_links(folder, [name])
        return read_settings(posixpath.join(folder, name), optional=optional)

    check_links(folder, [MODULES])
    modules = read_json(posixpath.join(folder, MODULES), limit=MAX_SETTINGS_BYTES)
    pooling_file, normalize = _modules(folder, modules)
    pooling, encoder, model = read(pooling_file), read(_ENCODER, True), read(_MODEL, True)
    flagged = [way for flag, way in _POOLING_FLAGS.items() if pooling.get(flag)]
    ways = pooling.get("pooling_mode") or flagged or "mean"
    ways = (ways,) if isinstance(ways, str) else tuple(ways)
    lacking = [f"{way} pooling" for way in ways if way not in _POOLINGS]
    if lacking := lacking + [key for key in _MUST_BE_OFF if encoder.get(key)]:
        raise UserError(f"{folder} declares {lacking[0]}, which is not supported.")
    # Newer releases keep the length with the tokenizer.
    length = encoder.get("max_seq_length")
    length = length or read("tokenizer_config.json", True).get("model_max_length")
    prompts = {name: "" + (text or "") for name, text in (model.get("prompts") or {}).items()}
    default = model.get("default_prompt_name")
    names = MODULES, pooling_file, _ENCODER, _MODEL
    return Declared(
        pooling=ways,
        normalize=normalize,
        dimensions=_count(model.get("truncate_dim")),
        max_length=_count(length),
        lower_case=bool(encoder.get("do_lower_case")),
        prompts=prompts,
        default_prompt=prompts[default] if default else "",
        pools_prompt=bool(pooling.get("include_prompt", True)),
        files=tuple(name for name in names if storage.exists(posixpath.join(folder, name))),
    )


def _modules(folder: str, modules: Any) -> tuple[str, bool]:
    """The name of the pooling's config, and whether vectors are normalised."""
    source, kinds = posixpath.join(folder, MODULES), []
    for module in modules:
        kind, path = module["type"], module["path"]
        if ".." in path or not re.fullmatch(r"(?!/)[\w ./-]*", path):
            raise UserError(f"{source}: the path {path!r:.80} leaves the model's folder.")
        is_theirs = kind.startswith("sentence_transformers.")
        kinds.append(kind.rpartition(".")[2] if is_theirs else kind)
    if kinds not in _ORDERS:
        raise UserError(
            f"{source} lists the modules {', '.join(kinds):.200}. Only Transformer, then Pooling, "
            "then perhaps Normalize are supported, and without the rest the vectors would be wrong."
        )
    if posixpath.normpath(modules[0]["path"]) != ".":
        raise UserError(
            f"{source} keeps its encoder in a subfolder. Load the model in sentence-transformers, "
            "and save it again."
        )
    return posixpath.join(modules[1]["path"], "config.json"), "Normalize" in kinds


def _count(value: Any) -> int | None:
    if value is not None and not 1 <= value < 1e99:
        raise ValueError(f"{value} is not a size")
    return value and int(value)
