"""DeBERTa-v2 and v3: each query and each key is also scored against a vector for their distance."""

import math
from typing import Any

from bert.families.bert import BERT
from bert.families.family import ACTIVATION_NAMES, COMMON_DEFAULTS, Family, require

_DEFAULTS = COMMON_DEFAULTS | {
    "vocab_size": 128100,
    "hidden_size": 1536,
    "num_hidden_layers": 24,
    "num_attention_heads": 24,
    "intermediate_size": 6144,
    "type_vocab_size": 0,
    "layer_norm_eps": 1e-7,
    "classifier_dropout": None,
    "pooler_dropout": 0.0,
    "position_biased_input": True,
    "position_buckets": -1,
    "max_relative_positions": -1,
    "conv_kernel_size": 0,
}
_AS_PUBLISHED = {"relative_attention": True, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
_TERMS = ["c2p", "p2c"]  # content to position, and position to content
_TENSORS = {
    "embeddings/distances/table": "{base}.encoder.rel_embeddings.weight",
    "embeddings/distances/norm/": "{base}.encoder.LayerNorm.",
    "blocks/{n}/attention/qkv/": "{base}.encoder.layer.{n}.attention.self.*_proj.",
    "blocks/0/convolution/": "{base}.encoder.conv.conv.",
    "blocks/0/convolution/norm/": "{base}.encoder.conv.LayerNorm.",
    "pooler/dense/": "pooler.dense.",
}


def _distance_rows(config: Any) -> list[int]:
    """The nearest distances have a row each. The others share rows, evenly in their logarithm."""
    farthest = config.max_relative_positions or config.max_position_embeddings
    span, exact = config.position_buckets or farthest, config.position_buckets // 2

    def row(distance: int) -> int:
        size = abs(distance)
        if 0 < exact < size:
            share = math.log(size / exact) / math.log((farthest - 1) / exact)
            size = exact + math.ceil(share * (exact - 1))
        return max(span - size, 0) if distance > 0 else min(span + size, 2 * span - 1)

    return list(map(row, range(-farthest, farthest + 1)))


def _read_extra(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    for key, value in _AS_PUBLISHED.items():
        require(keys.get(key) == value, keys, key)
    terms = keys.get("pos_att_type") or []
    terms = terms.lower().replace("|", " ").split() if isinstance(terms, str) else terms
    require(sorted(terms) == _TERMS, keys, "pos_att_type")
    width = fields["hidden_size"]
    for key in "embedding_size", "pooler_hidden_size":
        require(keys.get(key, width) == width, keys, key)
    if depth := keys.get("attention_head_size"):
        require(depth * fields["num_attention_heads"] == width, keys, "attention_head_size")
    require(keys.get("pooler_hidden_act", "gelu") == "gelu", keys, "pooler_hidden_act")
    if keys.get("architectures") == ["DebertaV2ForMaskedLM"]:
        require(keys.get("legacy", True), keys, "legacy")
    if fields["conv_kernel_size"]:
        require(keys.get("conv_groups", 1) == 1, keys, "conv_groups")
        activation = ACTIVATION_NAMES.get(keys.get("conv_act", "tanh"))
        require(activation == fields["hidden_act"], keys, "conv_act")
    return {name: max(fields[name], 0) for name in ("position_buckets", "max_relative_positions")}


def _write_extra(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    convolution = {"conv_act": keys["hidden_act"]} if keys["conv_kernel_size"] else {}
    return {**_AS_PUBLISHED, "pos_att_type": _TERMS, **convolution}


DEBERTA = Family(
    "deberta-v2",
    "DebertaV2",
    _DEFAULTS,
    renamed={"classifier_dropout": "cls_dropout"},
    read_extra=_read_extra,
    write_extra=_write_extra,
    base="deberta",
    tensors=BERT.tensors | _TENSORS,
    distances="vectors",
    distance_rows=_distance_rows,
    pooler_activation="gelu_erf",
    dropout_before_pooler=True,
    head_dropouts={"span": None, "tagger": "hidden_dropout_prob", "pooler": "pooler_dropout"},
)
