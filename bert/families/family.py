"""What sets a family of models apart: its config keys, its tensor names and its traits."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from bert.errors import UserError

# transformers' name -> ours. The first of their names for a function is the one that we write.
ACTIVATION_NAMES = {
    **dict.fromkeys(["gelu", "gelu_python"], "gelu_erf"),
    **dict.fromkeys(["gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu_accurate"], "gelu"),
    **{name: name for name in ["relu", "tanh", "linear"]},
}
TOKEN_IDS = [f"{token}_token_id" for token in ("pad", "bos", "eos", "cls", "sep")]
COMMON_DEFAULTS = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "max_position_embeddings": 512,
    "initializer_range": 0.02,
}
HEAD_TENSORS = {
    "classifier": {"classifier/": "classifier."},
    "tagger": {"tagger/": "classifier."},
    "span": {"span/": "qa_outputs."},
}


@dataclass(frozen=True)
class Family:
    model_type: str
    class_name: str  # as in transformers' BertForMaskedLM

    # transformers' config.json. "Fields" are those of `BertConfig`, and "keys" are the file's.
    defaults: dict[str, Any]  # each field that has a key -> its value if the key is absent
    renamed: dict[str, str] = field(default_factory=dict)  # field -> key, where they differ
    read_extra: Callable[..., dict[str, Any]] = lambda keys, fields: {}  # -> more fields
    write_extra: Callable[..., dict[str, Any]] = lambda keys, fields: {}  # -> more keys

    # Our tensor names -> transformers', in the notation of `bert.checkpoints.names`.
    base: str = ""  # what the encoder's names start with, under a head
    tensors: dict[str, str] = field(default_factory=dict)
    head_tensors: dict[str, dict[str, str]] = field(default_factory=HEAD_TENSORS.copy)  # by kind
    qkv: tuple[str, str, str] = ("query", "key", "value")

    # Traits, which the layers and the tasks read.
    positions: Literal["learned", "rotary", "sinusoidal"] = "learned"
    distances: Literal["bias", "vectors"] | None = None  # what a key's distance adds to its score
    # A config -> the table's row for each key, from the farthest behind to as far ahead. Keys that
    # are farther still read the row at that end.
    distance_rows: Callable[[Any], list[int]] = lambda config: []
    local_layers: bool = False  # between the global layers, a token sees only a window
    pre_norm: bool = False  # a norm before each part of a block, and one after the last block
    gated: bool = False  # the feed-forward layer multiplies its activation by a gate
    use_bias: bool = True
    has_decoder: bool = False
    pooler_activation: str | None = "tanh"  # None: the config's hidden_act
    masked_lm_activation: str | None = None  # likewise
    heads_share_pooler: bool = False  # every head starts with the pooler, which ends in a norm
    dropout_before_pooler: bool = False  # in a classifier, besides the dropout after it
    # A head's kind -> the field with its rate, if not classifier_dropout. None: no dropout.
    head_dropouts: dict[str, str | None] = field(default_factory=lambda: {"span": None})
    has_next_sentence: bool = False  # a second head in pretraining
    fits_google_layout: bool = False  # google-research/bert can run it
    onnx_segments: bool = True  # an ONNX export takes token_type_ids, even where all are 0

    def key(self, name: str) -> str:
        return self.renamed.get(name, name)


def require(condition: bool, keys: dict[str, Any], key: str) -> None:
    """Refuses a config.json for a setting that would change what the model computes."""
    if not condition:
        setting = f'"{key}": {json.dumps(keys.get(key))[:200]}'
        raise UserError(f"{setting} is not supported. Choose a model without this setting.")
