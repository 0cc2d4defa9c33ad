"""ModernBERT: rotary positions, local layers, pre-norm, GeGLU and no biases."""

from typing import Any

from bert.families.family import ACTIVATION_NAMES, COMMON_DEFAULTS, TOKEN_IDS, Family, require

_DEFAULTS = COMMON_DEFAULTS | {
    "vocab_size": 50368,
    "num_hidden_layers": 22,
    "intermediate_size": 1152,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "max_position_embeddings": 8192,
    "layer_norm_eps": 1e-5,
    "global_attn_every_n_layers": 3,
    "local_attention": 128,
    "global_rope_theta": 160000.0,
    "local_rope_theta": 10000.0,
    "classifier_pooling": "cls",
    "classifier_dropout": 0.0,
}
_POOLER = {"pooler/dense/": "head.dense.", "pooler/norm/": "head.norm."}
_HEADS = {kind: _POOLER | {f"{kind}/": "classifier."} for kind in ("classifier", "tagger", "span")}
_HEADS["pretraining"] = {
    "masked_lm/dense/": "head.dense.",
    "masked_lm/norm/": "head.norm.",
    "masked_lm/bias": "decoder.bias",
}


def _read_extra(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Checks the heads' keys, and reads those that transformers 5 spells in a new way."""
    if keys.get("architectures") != ["ModernBertModel"]:  # which has no head for them to affect
        activation = ACTIVATION_NAMES.get(keys.get("classifier_activation", "gelu"))
        require(activation == fields["hidden_act"], keys, "classifier_activation")
        require(not keys.get("classifier_bias"), keys, "classifier_bias")
    changes = {}
    for kind, field in ("full", "global_rope_theta"), ("sliding", "local_rope_theta"):
        rope = (keys.get("rope_parameters") or {}).get(f"{kind}_attention") or {}
        require(rope.get("rope_type", "default") == "default", keys, "rope_parameters")
        changes[field] = rope.get("rope_theta", fields[field])
    if layer_types := keys.get("layer_types"):
        is_global = [kind == "full_attention" for kind in layer_types]
        periods = [fields["global_attn_every_n_layers"], [*is_global, True].index(True, 1)]
        layers = range(len(is_global))
        fits = [p for p in periods if p and is_global == [n % p == 0 for n in layers]]
        require(bool(fits), keys, "layer_types")
        changes["global_attn_every_n_layers"] = fits[0]
    return changes


def _write_extra(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    return {
        **{key: keys.get(key) for key in TOKEN_IDS},  # their defaults may lie past our vocabulary
        "classifier_activation": keys["hidden_activation"],
        "embedding_dropout": fields["hidden_dropout_prob"],
    }


MODERNBERT = Family(
    "modernbert",
    "ModernBert",
    _DEFAULTS,
    renamed={
        "hidden_act": "hidden_activation",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "layer_norm_eps": "norm_eps",
    },
    read_extra=_read_extra,
    write_extra=_write_extra,
    base="model",
    tensors={
        "embeddings/words": "{base}.embeddings.tok_embeddings.weight",
        "embeddings/norm/": "{base}.embeddings.norm.",
        "blocks/{n}/attention/qkv/": "{base}.layers.{n}.attn.Wqkv.",
        "blocks/{n}/attention/output/": "{base}.layers.{n}.attn.Wo.",
        "blocks/{n}/attention_norm/": "{base}.layers.{n}.attn_norm.",
        "blocks/{n}/feed_forward/widen/": "{base}.layers.{n}.mlp.Wi.",
        "blocks/{n}/feed_forward/narrow/": "{base}.layers.{n}.mlp.Wo.",
        "blocks/{n}/feed_forward_norm/": "{base}.layers.{n}.mlp_norm.",
        "final_norm/": "{base}.final_norm.",
    },
    head_tensors=_HEADS,
    positions="rotary",
    local_layers=True,
    pre_norm=True,
    gated=True,
    use_bias=False,
    pooler_activation=None,
    heads_share_pooler=True,
    head_dropouts={},
)
