"""Each layout's tensor names, as one table that both reading and writing use.

A row is a layer, or a single tensor. Our kernels are [in, out]; theirs are too if they are called
`kernel`, and are [out, in] otherwise. A `*` stands for query, key and value, which we keep side by
side in one tensor. A weight that a layout has no row for is stored under our own name.
"""

import dataclasses

from bert.config import BertConfig

SLOTS = ("/adam_m", "/adam_v")
BODY = (
    *("embeddings/", "blocks/", "final_norm/"),
    *("target_embeddings/", "encoder/", "decoder/", "generator/"),
)
HEADS = ("pooler/", "masked_lm/", "next_sentence/", "classifier/", "span/", "tagger/", "task/")

_GOOGLE = {
    "embeddings/words": "bert/embeddings/word_embeddings",
    "embeddings/positions": "bert/embeddings/position_embeddings",
    "embeddings/segments": "bert/embeddings/token_type_embeddings",
    "embeddings/norm/": "bert/embeddings/LayerNorm/",
    "blocks/{n}/attention/qkv/": "bert/encoder/layer_{n}/attention/self/*/",
    "blocks/{n}/attention/output/": "bert/encoder/layer_{n}/attention/output/dense/",
    "blocks/{n}/attention_norm/": "bert/encoder/layer_{n}/attention/output/LayerNorm/",
    "blocks/{n}/feed_forward/widen/": "bert/encoder/layer_{n}/intermediate/dense/",
    "blocks/{n}/feed_forward/narrow/": "bert/encoder/layer_{n}/output/dense/",
    "blocks/{n}/feed_forward_norm/": "bert/encoder/layer_{n}/output/LayerNorm/",
    "pooler/dense/": "bert/pooler/dense/",
    "masked_lm/dense/": "cls/predictions/transform/dense/",
    "masked_lm/norm/": "cls/predictions/transform/LayerNorm/",
    "masked_lm/bias": "cls/predictions/output_bias",
    "next_sentence/kernel": "cls/seq_relationship/output_weights",
    "next_sentence/bias": "cls/seq_relationship/output_bias",
    "classifier/kernel": "output_weights",
    "classifier/bias": "output_bias",
    "span/kernel": "cls/squad/output_weights",
    "span/bias": "cls/squad/output_bias",
}

_BERT_ENCODER = {
    "embeddings/words": "{base}.embeddings.word_embeddings.weight",
    "embeddings/positions": "{base}.embeddings.position_embeddings.weight",
    "embeddings/segments": "{base}.embeddings.token_type_embeddings.weight",
    "embeddings/norm/": "{base}.embeddings.LayerNorm.",
    "blocks/{n}/attention/qkv/": "{base}.encoder.layer.{n}.attention.self.*.",
    "blocks/{n}/attention/output/": "{base}.encoder.layer.{n}.attention.output.dense.",
    "blocks/{n}/attention_norm/": "{base}.encoder.layer.{n}.attention.output.LayerNorm.",
    "blocks/{n}/feed_forward/widen/": "{base}.encoder.layer.{n}.intermediate.dense.",
    "blocks/{n}/feed_forward/narrow/": "{base}.encoder.layer.{n}.output.dense.",
    "blocks/{n}/feed_forward_norm/": "{base}.encoder.layer.{n}.output.LayerNorm.",
    "pooler/dense/": "{base}.pooler.dense.",
}
_BERT = _BERT_ENCODER | {
    "masked_lm/dense/": "cls.predictions.transform.dense.",
    "masked_lm/norm/": "cls.predictions.transform.LayerNorm.",
    "masked_lm/bias": "cls.predictions.bias",
    "next_sentence/": "cls.seq_relationship.",
}
_ROBERTA = _BERT_ENCODER | {
    "masked_lm/dense/": "lm_head.dense.",
    "masked_lm/norm/": "lm_head.layer_norm.",
    "masked_lm/bias": "lm_head.bias",
}
_DISTILBERT = {
    "embeddings/words": "{base}.embeddings.word_embeddings.weight",
    "embeddings/positions": "{base}.embeddings.position_embeddings.weight",
    "embeddings/norm/": "{base}.embeddings.LayerNorm.",
    "blocks/{n}/attention/qkv/": "{base}.transformer.layer.{n}.attention.*_lin.",
    "blocks/{n}/attention/output/": "{base}.transformer.layer.{n}.attention.out_lin.",
    "blocks/{n}/attention_norm/": "{base}.transformer.layer.{n}.sa_layer_norm.",
    "blocks/{n}/feed_forward/widen/": "{base}.transformer.layer.{n}.ffn.lin1.",
    "blocks/{n}/feed_forward/narrow/": "{base}.transformer.layer.{n}.ffn.lin2.",
    "blocks/{n}/feed_forward_norm/": "{base}.transformer.layer.{n}.output_layer_norm.",
    "pooler/dense/": "pre_classifier.",
    "masked_lm/dense/": "vocab_transform.",
    "masked_lm/norm/": "vocab_layer_norm.",
    "masked_lm/bias": "vocab_projector.bias",
}
_MODERNBERT = {
    "embeddings/words": "{base}.embeddings.tok_embeddings.weight",
    "embeddings/norm/": "{base}.embeddings.norm.",
    "blocks/{n}/attention/qkv/": "{base}.layers.{n}.attn.Wqkv.",
    "blocks/{n}/attention/output/": "{base}.layers.{n}.attn.Wo.",
    "blocks/{n}/attention_norm/": "{base}.layers.{n}.attn_norm.",
    "blocks/{n}/feed_forward/widen/": "{base}.layers.{n}.mlp.Wi.",
    "blocks/{n}/feed_forward/narrow/": "{base}.layers.{n}.mlp.Wo.",
    "blocks/{n}/feed_forward_norm/": "{base}.layers.{n}.mlp_norm.",
    "final_norm/": "{base}.final_norm.",
}

# Hugging Face uses the same names for different heads, so these rows depend on the head's kind.
_HEAD_ROWS = {
    "classifier": {"classifier/": "classifier."},
    "tagger": {"tagger/": "classifier."},
    "span": {"span/": "qa_outputs."},
}
_ROBERTA_HEAD_ROWS = _HEAD_ROWS | {
    "classifier": {"pooler/dense/": "classifier.dense.", "classifier/": "classifier.out_proj."}
}
_MODERNBERT_HEAD_ROWS = {
    kind: {"pooler/dense/": "head.dense.", "pooler/norm/": "head.norm.", f"{kind}/": "classifier."}
    for kind in _HEAD_ROWS
} | {
    "pretraining": {
        "masked_lm/dense/": "head.dense.",
        "masked_lm/norm/": "head.norm.",
        "masked_lm/bias": "decoder.bias",
    }
}


@dataclasses.dataclass(frozen=True)
class Family:
    """One `model_type` of Hugging Face's."""

    class_name: str  # as in BertForMaskedLM
    base: str  # what the encoder's names start with, under a head
    rows: dict[str, str]
    head_rows: dict[str, dict[str, str]]
    qkv: tuple[str, str, str] = ("query", "key", "value")


FAMILIES = {
    "bert": Family("Bert", "bert", _BERT, _HEAD_ROWS),
    "roberta": Family("Roberta", "roberta", _ROBERTA, _ROBERTA_HEAD_ROWS),
    "xlm-roberta": Family("XLMRoberta", "roberta", _ROBERTA, _ROBERTA_HEAD_ROWS),
    "distilbert": Family("DistilBert", "distilbert", _DISTILBERT, _HEAD_ROWS, ("q", "k", "v")),
    "modernbert": Family("ModernBert", "model", _MODERNBERT, _MODERNBERT_HEAD_ROWS),
    "transformer": Family("Transformer", "", {}, {}),  # ours alone, so it keeps our names
}

Table = dict[str, tuple[str, ...]]  # our name -> theirs; several are joined along our last axis


def google_table(config: BertConfig) -> Table:
    table = _expand(_GOOGLE, {}, FAMILIES["bert"], config.num_hidden_layers)
    return {
        ours + slot: tuple(name + slot for name in theirs)
        for ours, theirs in table.items()
        for slot in ("", *SLOTS)
    }


def hugging_face_table(config: BertConfig, kind: str | None) -> Table:
    family = FAMILIES[config.model_type]
    rows = family.rows | family.head_rows.get(kind or "", {})
    leaves = {"kernel": "weight", "gamma": "weight", "beta": "bias"}
    return _expand(rows, leaves, family, config.num_hidden_layers)


def _expand(rows: dict[str, str], leaves: dict[str, str], family: Family, layers: int) -> Table:
    table = {}
    for ours, theirs in rows.items():
        tensors = ("gamma", "beta") if ours.endswith("norm/") else ("kernel", "bias")
        parts = [theirs.replace("*", part) for part in family.qkv] if "*" in theirs else [theirs]
        for n in range(layers if "{n}" in ours else 1):
            for leaf in tensors if ours.endswith("/") else ("",):
                table[ours.format(n=n) + leaf] = tuple(
                    part.format(n=n, base=family.base) + leaves.get(leaf, leaf) for part in parts
                )
    return table
