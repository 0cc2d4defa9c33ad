"""Our encoder-decoder. transformers has no class for it, so its tensors keep our names."""

from bert.families.bert import BERT
from bert.families.family import Family

TRANSFORMER = Family(
    "transformer",
    "Transformer",
    BERT.defaults | {"num_decoder_layers": 6, "norm_first": False, "tie_embeddings": True},
    renamed={"tie_embeddings": "tie_word_embeddings"},
    head_tensors={},
    positions="sinusoidal",
    has_decoder=True,
)
