"""The config that `--bert_config_file` names, and whether it fits a checkpoint."""

import copy
import dataclasses
import re
from collections.abc import Iterable, Mapping

from bert.checkpoints.hugging_face_config import read_config
from bert.checkpoints.tensors import Shape
from bert.config import CONFIGS, DROPOUTS, BertConfig, is_hugging_face
from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import read_settings

_BLOCK = re.compile(r"(?:\blayer(?:_|s?\.)|layer_groups\.|^encoder/blocks/)(\d+)[./]")


def load_config(path_or_size: str) -> BertConfig:
    """A file in Google's or Hugging Face's format, or the name of a size in `configs/`."""
    path = path_or_size
    if not storage.exists(path) or storage.is_dir(path):
        sizes = {file.stem: str(file) for file in CONFIGS.glob("*.json")}
        if path not in sizes:
            raise UserError(
                f"{path} is neither a config file nor a size ({', '.join(sorted(sizes))})."
            )
        path = sizes[path]
    if is_hugging_face(read_settings(path)):
        return read_config(path)[0]
    return BertConfig.from_json_file(path)


def agreed_config(source: str, own: BertConfig, given: BertConfig | None) -> BertConfig:
    """A checkpoint's own config, with the dropout and initializer of the given one."""
    if given is None:
        return own
    config = copy.copy(own)
    for name in (*DROPOUTS, "initializer_range"):
        setattr(config, name, getattr(given, name))
    # Google's format can't say which GELU it is, or anything that `to_dict` leaves out.
    stated = given.to_dict() | {"model_type": given.model_type}
    if {given.hidden_act, own.hidden_act} == {"gelu", "gelu_erf"}:
        del stated["hidden_act"]
    fields = [field.name for field in dataclasses.fields(config) if field.name in stated]
    _check_equal(source, stated, {name: getattr(config, name) for name in fields})
    return config


def check_sizes(
    source: str, config: BertConfig, shapes: Mapping[str, Shape], their_names: Iterable[str]
) -> None:
    """Compares a config with the sizes that the tensors themselves show."""
    blocks = {match[1] for match in map(_BLOCK.search, their_names) if match}
    count = "num_hidden_groups" if config.setting("num_hidden_groups") else "num_hidden_layers"
    width = "embedding_size" if config.setting("embedding_size") else "hidden_size"
    sizes = {count: len(blocks)}
    decoder_layers = {name.split("/")[2] for name in shapes if name.startswith("decoder/blocks/")}
    sizes["num_decoder_layers"] = len(decoder_layers)
    for weight, axes in {
        "embeddings/words": ["vocab_size", width],
        "embeddings/positions": ["max_position_embeddings"],
        "embeddings/segments": ["type_vocab_size"],
        "blocks/0/feed_forward/narrow/kernel": ["intermediate_size"],
    }.items():
        sizes.update(zip(axes, shapes.get(weight, ()), strict=False))
    _check_equal(source, vars(config), sizes)


def _check_equal(source: str, stated: Mapping[str, object], actual: Mapping[str, object]) -> None:
    differences = [
        f"{name} is {stated[name]} in the config but {value} in the checkpoint"
        for name, value in actual.items()
        if stated[name] != value
    ]
    if differences:
        raise UserError(
            f"The config does not fit {source}: {'; '.join(differences)}. "
            "Use the config that the checkpoint was trained with."
        )
