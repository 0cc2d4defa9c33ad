"""MPNet: RoBERTa's positions and heads, and a bias on attention's scores for each distance."""

import math
from typing import Any

from bert.families.bert import ENCODER_TENSORS
from bert.families.family import COMMON_DEFAULTS, Family, require
from bert.families.roberta import MASKED_LM_TENSORS, ROBERTA

_BUCKETS, _EXACT, _FARTHEST = 32, 8, 128  # transformers fixes these, whatever the config says
_TENSORS = {
    "embeddings/distances/table": "{base}.encoder.relative_attention_bias.weight",
    "blocks/{n}/attention/qkv/": "{base}.encoder.layer.{n}.attention.attn.*.",
    "blocks/{n}/attention/output/": "{base}.encoder.layer.{n}.attention.attn.o.",
    "blocks/{n}/attention_norm/": "{base}.encoder.layer.{n}.attention.LayerNorm.",
}


def _row(distance: int) -> int:
    """Half of the rows are for each side. Past the nearest keys, two rows cover a doubling."""
    size, half = abs(distance), _BUCKETS // 2
    if size > _EXACT:
        size = min(_EXACT + int(2 * math.log2(size / _EXACT)), half - 1)
    return size + half * (distance > 0)


def _read_extra(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    key = "relative_attention_num_buckets"
    require(keys.get(key, _BUCKETS) == _BUCKETS, keys, key)
    return {"position_offset": 2}


MPNET = Family(
    "mpnet",
    "MPNet",
    COMMON_DEFAULTS | {"vocab_size": 30527, "layer_norm_eps": 1e-12},
    read_extra=_read_extra,
    base="mpnet",
    tensors=ENCODER_TENSORS | MASKED_LM_TENSORS | _TENSORS,
    head_tensors=ROBERTA.head_tensors,
    qkv=("q", "k", "v"),
    distances="bias",
    distance_rows=lambda config: list(map(_row, range(-_FARTHEST, _FARTHEST + 1))),
    masked_lm_activation="gelu_erf",
    dropout_before_pooler=True,
)
