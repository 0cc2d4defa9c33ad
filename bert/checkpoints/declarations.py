"""What a sentence-transformers folder declares about its vectors, or a cross-encoder's scores.

The files are read as data: no module is imported, and no path in them may leave the folder. A
setting that would change them is either followed or refused.
"""

import functools
import posixpath
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import orjson

from bert.checkpoints.dense import ACTIVATIONS, DenseModule
from bert.checkpoints.folders import check_links
from bert.checkpoints.head import Head
from bert.checkpoints.weights import INDEXES
from bert.errors import UserError, quoted
from bert.files import storage
from bert.files.json_files import MAX_SETTINGS_BYTES, expecting, read_json, read_settings

MODULES = "modules.json"
_ENCODER, _MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"
DECLARING_FILES = MODULES, _ENCODER, _MODEL
DOCUMENT_PROMPTS = "document", "passage", "corpus"
UNSUPPORTED = "unsupported"  # in a head's settings: names a declaration that we can't follow
# The name in modules.json of a last Dense module that gives our classifier's logits, not vectors.
_CLASSIFIER = "bert_toolkit_classifier"
CLASSIFIER_FILES = ("1_Pooling/config.json", "3_Dense/config.json", "3_Dense/model.safetensors")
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
    dense: tuple[DenseModule, ...] = ()
    normalize: bool = False  # at the end
    classifier: DenseModule | None = None  # reads the vectors, and is no part of them
    dimensions: int | None = None  # how many of the first values to keep
    max_length: int | None = None
    lower_case: bool = False  # beyond what the tokenizer does
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str = ""
    pools_prompt: bool = True
    similarity: str = "cosine"
    files: tuple[str, ...] = ()  # the files that these settings were read from

    @property
    def query_prompt(self) -> str:
        return self.prompts.get("query", self.default_prompt)

    @property
    def document_prompt(self) -> str:
        named = [self.prompts[name] for name in DOCUMENT_PROMPTS if name in self.prompts]
        return next(filter(None, named), "") if named else self.default_prompt


def declares(folder: str) -> bool:
    return storage.exists(posixpath.join(folder, MODULES))


def read_declared(folder: str) -> Declared:
    with _expecting_model(folder):
        return _read(folder) if declares(folder) else Declared()


def is_pooled(head: Head | None) -> bool:
    """Whether it is a classifier with no pooler: transformers has no class for those."""
    pooling = head.settings.get("pooling") if head and head.kind == "classifier" else None
    return pooling not in (None, "pooler")


def as_declared(head: Head, kernel_shape: tuple[int, ...]) -> Declared:
    """The modules that compute a pooled classifier's logits."""
    return Declared(
        pooling=(head.settings["pooling"],),
        normalize=True,
        classifier=DenseModule("classifier", kernel_shape[0], kernel_shape[1]),
        max_length=head.settings.get("max_seq_length"),
        default_prompt=head.settings.get("prompt", ""),
    )


def classifier_settings(folder: str, head: Head) -> dict[str, Any]:
    """The head's settings, with those that `CrossEncoder` would find in the folder."""
    with _expecting_model(folder):
        config, settings = read_settings(posixpath.join(folder, "config.json")), dict(head.settings)
        model = _settings(folder, _MODEL, True) if declares(folder) else {}
        activation, lacking = declared_activation(config), []
        if model.get("model_type") == "CrossEncoder":
            default = "Sigmoid" if head.problem_type == "regression" else None
            activation = model.get("activation_fn") or activation or default
            encoder = _settings(folder, _ENCODER, True)
            is_uncased = _settings(folder, "tokenizer_config.json", True).get("do_lower_case")
            off = *_MUST_BE_OFF, *([] if is_uncased else ["do_lower_case"])
            lacking = [key for key in off if encoder.get(key)]
            lacking += [module["type"] for module in _listed_modules(folder)[1:]]
            if length := _count(encoder.get("max_seq_length")):
                settings["max_seq_length"] = length
            if name := model.get("default_prompt_name"):
                settings["prompt"] = _prompts(model)[name]
        function = (activation or "Identity").rpartition(".")[2]
        usual = {"single_label": "Softmax", "multi_label": "Sigmoid"}.get(str(head.problem_type))
        if function == "Sigmoid" != usual:
            settings["activation"] = "sigmoid"
        elif function not in ("Identity", usual):
            lacking.append(f"the activation {activation}")
        elif activation:
            settings.pop("activation", None)
        return settings | ({UNSUPPORTED: lacking[0]} if lacking else {})


def declared_activation(config: dict[str, Any]) -> str | None:
    """In config.json, where sentence-transformers has had two keys for it."""
    older = config.get("sbert_ce_default_activation_function")
    return (config.get("sentence_transformers") or {}).get("activation_fn") or older


def activation_config(head: Head) -> dict[str, Any]:
    """For config.json. Without it, `CrossEncoder` puts a single score through a sigmoid."""
    is_sigmoid = head.problem_type == "multi_label" or head.settings.get("activation") == "sigmoid"
    function = "activation.Sigmoid" if is_sigmoid else "linear.Identity"
    return {"sentence_transformers": {"activation_fn": f"torch.nn.modules.{function}"}}


def prompt_files(prompt: str | None) -> dict[str, bytes]:
    """`CrossEncoder` reads a prompt only from a folder in its own layout."""
    module = {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
    prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"}
    files = {
        MODULES: [module],
        _ENCODER: {"transformer_task": "sequence-classification"},
        _MODEL: {"model_type": "CrossEncoder", **prompts},
    }
    return {name: orjson.dumps(value) for name, value in files.items() if prompt}


def declared_files(folder: str, declared: Declared | None = None) -> dict[str, bytes]:
    """Those that declare the folder's vectors. Give `declared` if it has been read."""
    declared = declared or read_declared(folder)
    files = {name: storage.read_bytes(posixpath.join(folder, name)) for name in declared.files}
    for module in declared.dense:
        files |= module.files(module.folder, module.open(folder).read)
    if declared.classifier:
        files[MODULES] = orjson.dumps(_listed_modules(folder)[:-1], option=orjson.OPT_INDENT_2)
    return files


def declaring_files(
    declared: Declared, width: int, read: Callable[[str], np.ndarray]
) -> dict[str, bytes]:
    """Those from which `read_declared` and sentence-transformers read just this."""
    chain: list[str | DenseModule] = ["Transformer", "Pooling"]
    for dense in declared.dense:
        chain += ["Normalize", dense] if dense.normalizes_input else [dense]
    chain += ["Normalize"] if declared.normalize else []
    chain += [declared.classifier] if declared.classifier else []
    modules = []
    dense_files: dict[str, bytes] = {}
    for index, module in enumerate(chain):
        kind = module if isinstance(module, str) else "Dense"
        path = f"{index}_{kind}" if index else ""
        name = _CLASSIFIER if module is declared.classifier else str(index)
        modules.append(
            {
                "idx": index,
                "name": name,
                "path": path,
                "type": f"sentence_transformers.models.{kind}",
            }
        )
        if isinstance(module, DenseModule):
            dense_files |= module.files(path, read)
    default = {"default": declared.default_prompt} if declared.default_prompt else {}
    files = {
        MODULES: modules,
        "1_Pooling/config.json": {
            "pooling_mode": declared.pooling if declared.pooling[1:] else declared.pooling[0],
            "word_embedding_dimension": width,
            "include_prompt": declared.pools_prompt,
        },
        _ENCODER: {"max_seq_length": declared.max_length, "do_lower_case": declared.lower_case},
        _MODEL: {
            "prompts": declared.prompts | default,
            "default_prompt_name": next(iter(default), None),
            "truncate_dim": declared.dimensions,
            "similarity_fn_name": declared.similarity,
        },
    }
    return dense_files | {n: orjson.dumps(v, option=orjson.OPT_INDENT_2) for n, v in files.items()}


def _expecting_model(folder: str) -> AbstractContextManager[None]:
    problem = f"{folder}: {MODULES} and its files do not describe a sentence-transformers model"
    return expecting(problem, "Save the model again.")


def _settings(folder: str, name: str, optional: bool = False) -> dict[str, Any]:
    check_links(folder, [name])
    return read_settings(posixpath.join(folder, name), optional=optional)


def _listed_modules(folder: str) -> Any:
    check_links(folder, [MODULES])
    return read_json(posixpath.join(folder, MODULES), limit=MAX_SETTINGS_BYTES)


def _read(folder: str) -> Declared:
    read, modules = functools.partial(_settings, folder), _listed_modules(folder)
    if len(modules) == 1 and read(_MODEL, True).get("model_type") == "CrossEncoder":
        return Declared()  # it says nothing about vectors
    _check_modules(folder, modules)
    pooling_file = posixpath.join(modules[1]["path"], "config.json")
    pooling, encoder, model = read(pooling_file), read(_ENCODER, True), read(_MODEL, True)
    flagged = [way for flag, way in _POOLING_FLAGS.items() if pooling.get(flag)]
    ways = pooling.get("pooling_mode") or flagged or "mean"
    ways = (ways,) if isinstance(ways, str) else tuple(ways)
    lacking = [f"{way} pooling" for way in ways if way not in _POOLINGS]
    if lacking := lacking + [key for key in _MUST_BE_OFF if encoder.get(key)]:
        raise _unsupported(folder, lacking[0])
    dense, normalize = _after_pooling(folder, modules[2:])
    classifier = dense.pop() if modules[-1].get("name") == _CLASSIFIER else None
    if classifier:
        normalize = classifier.normalizes_input
        classifier = replace(classifier, name="classifier", normalizes_input=False)
    # Newer releases keep the length with the tokenizer.
    length = encoder.get("max_seq_length")
    length = length or read("tokenizer_config.json", True).get("model_max_length")
    prompts, default = _prompts(model), model.get("default_prompt_name")
    names = MODULES, pooling_file, _ENCODER, _MODEL
    return Declared(
        pooling=ways,
        dense=tuple(dense),
        normalize=normalize,
        classifier=classifier,
        dimensions=_count(model.get("truncate_dim")),
        max_length=_count(length),
        lower_case=bool(encoder.get("do_lower_case")),
        prompts=prompts,
        default_prompt=prompts[default] if default else "",
        pools_prompt=bool(pooling.get("include_prompt", True)),
        similarity=str(model.get("similarity_fn_name") or "cosine"),
        files=tuple(name for name in names if storage.exists(posixpath.join(folder, name))),
    )


def _unsupported(folder: str, setting: str) -> UserError:
    return UserError(f"{folder} declares {setting}, which is not supported.")


def _after_pooling(folder: str, modules: Any) -> tuple[list[DenseModule], bool]:
    """The Dense modules, and whether a Normalize module follows them all."""
    chain: list[DenseModule] = []
    is_unit = False
    for module in modules:
        is_dense, path = module["type"].endswith(".Dense"), module["path"]
        config = _settings(folder, posixpath.join(path, "config.json"), optional=not is_dense)
        for key in "module_input_name", "module_output_name":
            if config.get(key) not in (None, "sentence_embedding"):
                raise _unsupported(folder, f"{key} {quoted(config[key])} in {path}")
        if config.get("use_residual"):
            raise _unsupported(folder, f"use_residual in {path}")
        if is_dense:
            check_links(folder, [posixpath.join(path, name) for name in INDEXES])
            function = config.get("activation_function", "torch.nn.Tanh")
            activation = function.rpartition(".")[2]
            if activation not in ACTIVATIONS or not function.startswith("torch.nn."):
                raise _unsupported(folder, f"the activation {quoted(function)} in {path}")
            inputs, outputs = int(config["in_features"]), int(config["out_features"])
            name, bias = f"task/dense/{len(chain)}", bool(config.get("bias", True))
            chain.append(DenseModule(name, inputs, outputs, bias, activation, is_unit, path))
        is_unit = not is_dense
    return chain, is_unit


def _check_modules(folder: str, modules: Any) -> None:
    source, kinds = posixpath.join(folder, MODULES), []
    for module in modules:
        kind, path = module["type"], module["path"]
        if ".." in path or not re.fullmatch(r"(?!/)[\w ./-]*", path):
            raise UserError(f"{source}: the path {path!r:.80} leaves the model's folder.")
        is_theirs = kind.startswith("sentence_transformers.")
        kinds.append(kind.rpartition(".")[2] if is_theirs else kind)
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise UserError(
            f"{source} lists the modules {', '.join(kinds):.200}. Only Transformer, then Pooling, "
            "then Dense and Normalize are supported. Without the rest, the vectors would be wrong."
        )
    if posixpath.normpath(modules[0]["path"]) != ".":
        raise UserError(
            f"{source} keeps its encoder in a subfolder. Load the model in sentence-transformers, "
            "and save it again."
        )
    folders = [posixpath.normpath(m["path"]) for m in modules if m["type"].endswith(".Dense")]
    if len({".", *folders}) <= len(folders):
        raise UserError(f"{source}: each Dense module needs its own folder. Save the model again.")


def _prompts(model: dict[str, Any]) -> dict[str, str]:
    """Adding "" raises for a prompt that is not text."""
    return {name: "" + (text or "") for name, text in (model.get("prompts") or {}).items()}


def _count(value: Any) -> int | None:
    if value is not None and not 1 <= value < 1e99:
        raise ValueError(f"{value} is not a size")
    return value and int(value)
