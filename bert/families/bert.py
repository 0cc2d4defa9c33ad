"""BERT, whose traits are the defaults of `Family`."""

from bert.families.family import COMMON_DEFAULTS, Family

ENCODER_TENSORS = {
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
_PRETRAINING_TENSORS = {
    "masked_lm/dense/": "cls.predictions.transform.dense.",
    "masked_lm/norm/": "cls.predictions.transform.LayerNorm.",
    "masked_lm/bias": "cls.predictions.bias",
    "next_sentence/": "cls.seq_relationship.",
}

BERT = Family(
    "bert",
    "Bert",
    COMMON_DEFAULTS | {"type_vocab_size": 2, "layer_norm_eps": 1e-12, "classifier_dropout": None},
    base="bert",
    tensors=ENCODER_TENSORS | _PRETRAINING_TENSORS,
    has_next_sentence=True,
    fits_google_layout=True,
)
