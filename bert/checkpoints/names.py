"""Expands a family's tensor names into one map that both reading and writing use.

A row is a layer, or a single tensor. Our kernels are [in, out]; theirs are too if they are called
`kernel`, and are [out, in] otherwise. A `*` stands for query, key and value, which we keep side by
side in one tensor. A weight that a layout has no row for is stored under our own name.
"""

from bert.config import BertConfig
from bert.families.bert import BERT
from bert.families.family import Family

SLOTS = ("/adam_m", "/adam_v")
BODY = (
    *("embeddings/", "blocks/", "final_norm/"),
    *("target_embeddings/", "encoder/", "decoder/", "generator/"),
)
HEADS = ("pooler/", "masked_lm/", "next_sentence/", "classifier/", "span/", "tagger/", "task/")

# Google's names are transformers' with slashes, except in the heads' last layers.
_GOOGLE = {
    ours: theirs.removesuffix(".weight").replace("layer.{n}", "layer_{n}").replace(".", "/")
    for ours, theirs in BERT.tensors.items()
} | {
    "masked_lm/bias": "cls/predictions/output_bias",
    "next_sentence/kernel": "cls/seq_relationship/output_weights",
    "next_sentence/bias": "cls/seq_relationship/output_bias",
    "classifier/kernel": "output_weights",
    "classifier/bias": "output_bias",
    "span/kernel": "cls/squad/output_weights",
    "span/bias": "cls/squad/output_bias",
}

NameMap = dict[str, tuple[str, ...]]  # our name -> theirs; several are joined along our last axis


def google_table(config: BertConfig) -> NameMap:
    table = _expand(_GOOGLE, {}, BERT, config.block_count)
    return {
        ours + slot: tuple(name + slot for name in theirs)
        for ours, theirs in table.items()
        for slot in ("", *SLOTS)
    }


def hugging_face_table(config: BertConfig, kind: str | None) -> NameMap:
    family = config.family
    rows = family.tensors | family.head_tensors.get(kind or "", {})
    leaves = {"kernel": "weight", "gamma": "weight", "beta": "bias"}
    return _expand(rows, leaves, family, config.block_count)


def _expand(rows: dict[str, str], leaves: dict[str, str], family: Family, layers: int) -> NameMap:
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
