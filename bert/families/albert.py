"""ALBERT: narrow embeddings, and layers that share one block."""

from typing import Any

from bert.families.bert import BERT, ENCODER_TENSORS
from bert.families.family import Family, require

_DEFAULTS = BERT.defaults | {
    "vocab_size": 30000,
    "embedding_size": 128,
    "hidden_size": 4096,
    "num_hidden_groups": 1,
    "num_attention_heads": 64,
    "intermediate_size": 16384,
    "hidden_act": "gelu_new",
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "classifier_dropout": 0.1,
}
_BLOCK = "{base}.encoder.albert_layer_groups.{n}.albert_layers.0."
_TENSORS = {
    "embeddings/projection/": "{base}.encoder.embedding_hidden_mapping_in.",
    "blocks/{n}/attention/qkv/": _BLOCK + "attention.*.",
    "blocks/{n}/attention/output/": _BLOCK + "attention.dense.",
    "blocks/{n}/attention_norm/": _BLOCK + "attention.LayerNorm.",
    "blocks/{n}/feed_forward/widen/": _BLOCK + "ffn.",
    "blocks/{n}/feed_forward/narrow/": _BLOCK + "ffn_output.",
    "blocks/{n}/feed_forward_norm/": _BLOCK + "full_layer_layer_norm.",
    "pooler/dense/": "{base}.pooler.",
    "masked_lm/dense/": "predictions.dense.",
    "masked_lm/norm/": "predictions.LayerNorm.",
    "masked_lm/bias": "predictions.bias",
}


def _read_extra(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    require(keys.get("inner_group_num", 1) == 1, keys, "inner_group_num")
    return {}


def _write_extra(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    return {
        "embedding_size": keys["embedding_size"] or keys["hidden_size"],
        "num_hidden_groups": keys["num_hidden_groups"] or keys["num_hidden_layers"],
    }


ALBERT = Family(
    "albert",
    "Albert",
    _DEFAULTS,
    renamed={"classifier_dropout": "classifier_dropout_prob"},
    read_extra=_read_extra,
    write_extra=_write_extra,
    base="albert",
    tensors=ENCODER_TENSORS | _TENSORS,
)
