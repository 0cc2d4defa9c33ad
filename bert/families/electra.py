"""ELECTRA: BERT's blocks, perhaps over narrower embeddings. Only generators guess masked words."""

from typing import Any

from bert.families.bert import BERT, ENCODER_TENSORS
from bert.families.family import Family
from bert.families.roberta import ROBERTA

_SMALL = {
    "embedding_size": 128,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "intermediate_size": 1024,
}
_TENSORS = {
    "embeddings/projection/": "{base}.embeddings_project.",
    "masked_lm/dense/": "generator_predictions.dense.",
    "masked_lm/norm/": "generator_predictions.LayerNorm.",
    "masked_lm/bias": "generator_lm_head.bias",
}


def _read_extra(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Embeddings that are as wide as the layers have no projection."""
    return {"embedding_size": 0} if fields["embedding_size"] == fields["hidden_size"] else {}


ELECTRA = Family(
    "electra",
    "Electra",
    BERT.defaults | _SMALL,
    read_extra=_read_extra,
    write_extra=lambda keys, _: {"embedding_size": keys["embedding_size"] or keys["hidden_size"]},
    base="electra",
    tensors=ENCODER_TENSORS | _TENSORS,
    head_tensors=ROBERTA.head_tensors,
    pooler_activation="gelu_erf",
    masked_lm_activation="gelu_erf",
    dropout_before_pooler=True,
)
