"""DistilBERT: BERT's blocks under other names, with no segments and a ReLU pooler."""

from bert.families.family import COMMON_DEFAULTS, Family

DISTILBERT = Family(
    "distilbert",
    "DistilBert",
    COMMON_DEFAULTS | {"num_hidden_layers": 6, "classifier_dropout": 0.2, "qa_dropout": 0.1},
    renamed={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    },
    base="distilbert",
    tensors={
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
    },
    qkv=("q", "k", "v"),
    pooler_activation="relu",
    head_dropouts={"span": "qa_dropout", "tagger": "hidden_dropout_prob"},
)
