"""Opens any supported model as a `Checkpoint`: a config, and weights under our names.

Opening reads only names and shapes. Weights are read one at a time, when asked for.
"""

import dataclasses
import os
import posixpath
import re

import numpy as np

from bert.checkpoints import google, hub, hugging_face, names, tensors, weights
from bert.checkpoints.bundle import open_bundle
from bert.checkpoints.configs import agreed_config, check_sizes, load_config
from bert.checkpoints.declarations import (
    MODULES,
    Declared,
    classifier_settings,
    declares,
    is_pooled,
    read_declared,
)
from bert.checkpoints.folders import check_links, links_out
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face_config import read_config
from bert.checkpoints.progress import check_finished
from bert.checkpoints.tensors import Shape, Stored
from bert.config import BertConfig
from bert.errors import UserError, listed
from bert.files import storage

_DECODER = r"(decoder|vocab_projector|lm_head)\.weight$"  # normally the word table again
_WORD_BIAS = r"(decoder|predictions|lm_head)\.bias"  # a PyTorch file has it under two names
_NO_WEIGHT = re.compile(rf"(position_ids|token_type_ids|{_WORD_BIAS}|^global_step)$|{_DECODER}")
_FOLDER_FILES = (google.CONFIG, google.STATE, hugging_face.CONFIG, *weights.SAFETENSORS)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    source: str  # the TensorFlow prefix, folder or hub id that the weights come from
    folder: str  # where the tokenizer's files are
    config: BertConfig
    head: Head | None
    step: int
    shapes: dict[str, Shape] = dataclasses.field(repr=False)  # by our names, Adam's slots included
    unused: tuple[str, ...]  # the file's tensors that match none of ours
    table: names.NameMap = dataclasses.field(repr=False)  # our names -> theirs
    _stored: Stored = dataclasses.field(repr=False)
    unfetched: tuple[str, ...] = ()  # files of sentence-transformers that the hub may have for it

    def read(self, name: str) -> np.ndarray:
        """One float32 weight or slot. Raises `DamagedCheckpointError` if its bytes are wrong."""
        if name == "masked_lm/bias":
            decoders = (self._stored.read(n) for n in self._stored.shapes if re.search(_DECODER, n))
            if not all(np.array_equal(each, self.read("embeddings/words")) for each in decoders):
                raise UserError(
                    f"{self.source}: its masked-LM output matrix is not tied to its word "
                    "embeddings, which is not supported. The model works in the other tasks."
                )
        return tensors.read_ours(name, self.table[name], self._stored)

    def with_weights(self, own: Stored) -> "Checkpoint":
        """With these too, under our names. They take the place of any that it has."""
        return dataclasses.replace(
            self,
            shapes=self.shapes | own.shapes,
            table=self.table | {name: (name,) for name in own.shapes},
            _stored=weights.joined([self._stored, own]),
        )


def open_checkpoint(source: str | os.PathLike[str], config: BertConfig | None = None) -> Checkpoint:
    """Opens a TensorFlow checkpoint, a model folder, a run's `output_dir` or a hub `id[@revision]`.

    `config` stands in for a missing one. Otherwise it must agree with the checkpoint's own, and
    can change only the dropout and the initializer.
    """
    path = os.path.expanduser(source)
    if not storage.is_dir(path):
        if prefix := google.prefix_of(path):
            return _open_google(prefix, config)
        if not storage.exists(path):
            if hub.is_hub_id(path):
                folder, unfetched = hub.download(path)
                checkpoint = _open_hugging_face(path, folder, config)
                return dataclasses.replace(checkpoint, unfetched=unfetched)
            raise UserError(f"{path}: there is no such file, folder or checkpoint prefix.")
        if posixpath.basename(path) in weights.PYTORCH:
            return _open_pytorch_file(path, config)
        if posixpath.basename(path) not in _FOLDER_FILES:
            raise UserError(f"{path} is not a file of a checkpoint. Give the model's folder.")
        path = posixpath.dirname(path) or "."
    check_finished(path)
    folders = path, posixpath.join(path, "model")
    found = [folder for folder in folders if weights.entries_in(folder, weights.SAFETENSORS)]
    # A pytorch_model.bin is often a conversion, left beside Google's files without its config.
    if not found and (prefix := google.prefix_in(path)):
        return _open_google(prefix, config)
    for folder in found or filter(weights.entries_in, folders):
        return _open_hugging_face(folder, folder, config)
    raise UserError(
        f"{path} holds no model.safetensors, no pytorch_model.bin and no TensorFlow checkpoint."
    )


def open_own(source: str, config: BertConfig) -> Checkpoint:
    """A prefix or a `model/` that the running job wrote, whose config it already has."""
    if storage.is_dir(source):
        return _read_hugging_face(source, source, config)
    return _read_google(source, config)


def with_dense(checkpoint: Checkpoint, declared: Declared) -> Checkpoint:
    """Adds the weights of sentence-transformers' Dense modules, which lie in subfolders.

    A run's checkpoint holds them itself.
    """
    width = len(declared.pooling) * checkpoint.config.hidden_size
    for module in filter(None, (*declared.dense, declared.classifier)):
        if module.inputs != width:
            raise UserError(
                f"{checkpoint.source}: {module.folder} takes {module.inputs} values, but the "
                f"module before it gives {width}. Save the model again."
            )
        if not module.shapes.keys() <= checkpoint.shapes.keys() or module is declared.classifier:
            checkpoint = checkpoint.with_weights(module.open(checkpoint.folder))
        width = module.outputs
    return checkpoint


def _open_google(prefix: str, given: BertConfig | None) -> Checkpoint:
    folder = posixpath.dirname(prefix) or "."
    path, config = posixpath.join(folder, google.CONFIG), given
    if storage.exists(path) and not (given and links_out(folder, [google.CONFIG])):
        check_links(folder, [google.CONFIG], ", or name it with --bert_config_file")
        config = agreed_config(prefix, load_config(path), given)
    if config is None:
        raise UserError(f"{prefix} has no {google.CONFIG} beside it. Give --bert_config_file.")
    return _read_google(prefix, config)


def _read_google(prefix: str, config: BertConfig) -> Checkpoint:
    stored = open_bundle(prefix)
    table = tensors.find(names.google_table(config), stored, lambda n: n.removeprefix("module/"))
    return _checkpoint(prefix, posixpath.dirname(prefix) or ".", config, None, table, stored)


def _open_pytorch_file(path: str, given: BertConfig | None) -> Checkpoint:
    """The user has named it, so no other weights of its folder may stand in for it."""
    folder = posixpath.dirname(path) or "."
    if (first := weights.entries_in(folder)[0]) != posixpath.basename(path):
        raise UserError(
            f"{path} is not read while {first} is beside it. Move that away, or give the folder "
            "to use it."
        )
    return _open_hugging_face(folder, folder, given)


def _open_hugging_face(source: str, folder: str, given: BertConfig | None) -> Checkpoint:
    check_links(folder, [hugging_face.CONFIG, *weights.INDEXES])
    return _read_hugging_face(source, folder, given)


def _read_hugging_face(source: str, folder: str, given: BertConfig | None) -> Checkpoint:
    own, head = read_config(posixpath.join(folder, hugging_face.CONFIG))
    config = agreed_config(source, own, given)

    rows = names.hugging_face_table(config, head.kind if head else None)
    known = {name for theirs in rows.values() for name in theirs}

    def standard(name: str) -> str:
        name = re.sub(r"(predictions|lm_head)\.decoder\.bias$", r"\1.bias", name)
        name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
        under_head = f"{config.family.base}.{name}"  # an encoder that is saved alone has no prefix
        return under_head if under_head in known else name

    stored = weights.open_weights(folder)
    table = tensors.find(rows, stored, standard)
    if config.family.heads_share_pooler:  # a pretrained model holds it in its masked-LM head
        for layer in "dense/kernel", "norm/gamma":
            if f"masked_lm/{layer}" in table:
                table.setdefault(f"pooler/{layer}", table[f"masked_lm/{layer}"])
    checkpoint = _checkpoint(source, folder, config, head, table, stored)
    if head and is_pooled(head):
        return _with_pooled_head(checkpoint, head)
    if (head := checkpoint.head) and head.kind == "classifier":
        head = dataclasses.replace(head, settings=classifier_settings(folder, head))
    return dataclasses.replace(checkpoint, head=head)


def _with_pooled_head(checkpoint: Checkpoint, head: Head) -> Checkpoint:
    declared = read_declared(folder := checkpoint.folder)
    if not (module := declared.classifier):
        if "classifier/bias" in checkpoint.shapes and not declares(folder):
            raise UserError(f"{folder} has lost its {MODULES}. Copy the whole folder again.")
        return checkpoint  # another program has saved it without its head
    found = declared.pooling, declared.dense, declared.normalize, module.activation, module.bias
    if found != ((head.settings["pooling"],), (), True, "Identity", True):
        raise UserError(
            f"{folder}: its modules have been changed, so they are no longer the classifier that "
            "its config.json describes. Copy the model again."
        )
    checkpoint = with_dense(checkpoint, declared)
    return dataclasses.replace(checkpoint, head=_head(checkpoint.source, head, checkpoint.shapes))


def _checkpoint(
    source: str,
    folder: str,
    config: BertConfig,
    declared: Head | None,
    table: names.NameMap,
    stored: Stored,
) -> Checkpoint:
    shapes = {ours: tensors.our_shape(ours, theirs, stored) for ours, theirs in table.items()}
    if "embeddings/words" not in shapes:
        raise UserError(
            f"{source} is not a {config.model_type} checkpoint in Google's or Hugging Face's "
            f"layout: it has no word embeddings among {listed(list(stored.shapes), 6)}."
        )
    check_sizes(source, config, shapes, stored.shapes)
    used = {name for theirs in table.values() for name in theirs}
    unused = tuple(n for n in stored.shapes if n not in used and not _NO_WEIGHT.search(n))
    step = stored.read("global_step") if stored.shapes.get("global_step") == () else 0
    step = int(np.nan_to_num(step))
    head = _head(source, declared, shapes)
    return Checkpoint(source, folder, config, head, step, shapes, unused, table, stored)


def _head(source: str, declared: Head | None, shapes: dict[str, Shape]) -> Head | None:
    """The head whose weights are there, with what the config says about it."""
    if any(name.startswith("task/") for name in shapes):
        return declared or Head("task")
    kinds = [kind for kind in ("classifier", "tagger", "span") if f"{kind}/kernel" in shapes]
    kinds += ["pretraining"] if "masked_lm/dense/kernel" in shapes else []
    kinds += ["translation"] if "generator/bias" in shapes else []
    if not kinds:
        return None
    head = declared if declared and declared.kind in kinds else Head(kinds[0])
    outputs = shapes.get(f"{head.kind}/kernel", (0,))[-1]
    if head.labels and len(head.labels) != outputs:
        raise UserError(
            f"{source}: config.json names {len(head.labels)} labels in id2label, but the head "
            f"has {outputs} outputs."
        )
    if head.kind == "classifier" and head.problem_type is None:
        problem_type = "regression" if outputs == 1 else "single_label"
        return dataclasses.replace(head, problem_type=problem_type)
    return head
