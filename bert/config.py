"""`BertConfig`: every architecture is one setting of these fields. No TensorFlow is needed.

The first eleven fields are Google's `bert_config.json`. The rest are written only when they
differ from their defaults, so a classic model's file is one that the original reads.
"""

import copy
import dataclasses
import difflib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from bert.errors import UserError
from bert.families import FAMILIES, Family
from bert.files.json_files import read_settings

_PACKAGE = Path(__file__).parent
# A wheel holds the folder inside the package, and a checkout beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

MAX_PARAMETERS = 4_000_000_000  # 12 times BERT-Large
MAX_LAYERS = 1000
MAX_WHOLE_NUMBER = 2**31 - 1  # sizes and positions are int32

_CHOICES = {
    "hidden_act": ("gelu", "gelu_erf", "relu", "tanh", "linear"),
    "model_type": tuple(FAMILIES),
    "classifier_pooling": ("cls", "mean"),
}
HEAD_DROPOUTS = ("classifier_dropout", "qa_dropout")
DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "pooler_dropout", *HEAD_DROPOUTS)


@dataclasses.dataclass
class BertConfig:
    """A model's sizes and settings. Unknown keys of a file are kept, as attributes."""

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"  # the tanh form; "gelu_erf" is the exact one
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 16  # 0: no segment table
    initializer_range: float = 0.02

    _: dataclasses.KW_ONLY
    model_type: str = "bert"  # one of `bert.families`
    layer_norm_eps: float = 1e-12
    position_offset: int = 0  # position p reads row p + offset
    classifier_dropout: float | None = None  # None: as hidden_dropout_prob
    qa_dropout: float | None = None  # likewise; DistilBERT's, for question answering
    global_attn_every_n_layers: int = 3  # this and the next four are ModernBERT's
    local_attention: int = 128  # the whole window: half on either side
    global_rope_theta: float = 160000.0
    local_rope_theta: float = 10000.0
    classifier_pooling: str = "cls"
    embedding_size: int = 0  # ELECTRA's and ALBERT's, before a projection; 0: there is none
    num_hidden_groups: int = 0  # ALBERT's: how many blocks the layers share; 0: one each
    position_biased_input: bool = True  # this and the next four are DeBERTa's; False: no positions
    max_relative_positions: int = 0  # farther keys count as this far; 0: max_position_embeddings
    position_buckets: int = 0  # rows for the distances on each side; 0: one each
    conv_kernel_size: int = 0  # of a convolution beside the first layer
    pooler_dropout: float = 0.0
    num_decoder_layers: int = 0  # this and the rest are for "transformer", the encoder-decoder
    norm_first: bool = False  # a norm before each part and after each stack, not after each part
    tie_embeddings: bool = True  # one word table for the source, the target and the output

    def __post_init__(self) -> None:
        self.check()

    @classmethod
    def transformer(cls, vocab_size: int, **changes: Any) -> Self:
        """An encoder-decoder: the base model of "Attention Is All You Need", with any changes."""
        settings = {
            "hidden_size": 512,
            "num_hidden_layers": 6,
            "num_decoder_layers": changes.get("num_hidden_layers", 6),
            "num_attention_heads": 8,
            "intermediate_size": 2048,
            "hidden_act": "relu",
            "attention_probs_dropout_prob": 0.0,
            "type_vocab_size": 0,
            "initializer_range": changes.get("hidden_size", 512) ** -0.5,
            "layer_norm_eps": 1e-6,
        }
        return cls(vocab_size, **{**settings, "model_type": "transformer", **changes})

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def is_encoder_decoder(self) -> bool:
        return self.family.has_decoder

    @property
    def layer_count(self) -> int:
        return self.num_hidden_layers + self.num_decoder_layers

    @property
    def max_length(self) -> int:
        """The longest sequence that the model was made for, special tokens included."""
        return self.max_position_embeddings - self.position_offset

    @property
    def length_limit(self) -> int:
        """The longest that it takes. A model that knows only distances has no last position."""
        return self.max_length if self.setting("position_biased_input") else MAX_WHOLE_NUMBER

    @property
    def embedding_width(self) -> int:
        return self.setting("embedding_size") or self.hidden_size

    @property
    def block_count(self) -> int:
        return self.setting("num_hidden_groups") or self.num_hidden_layers

    @property
    def layers_per_block(self) -> int:
        """How many layers in a row share their weights, and so train or are frozen together."""
        return self.num_hidden_layers // self.block_count

    def setting(self, name: str) -> Any:
        """A field that only some families have. For the others it has its default."""
        return getattr(self if name in self.family.defaults else BertConfig, name)

    def head_dropout(self, kind: str) -> float:
        """The rate before a head's output layer, as in transformers' class for that head."""
        field = self.family.head_dropouts.get(kind, "classifier_dropout")
        rate = getattr(self, field) if field else 0.0
        return self.hidden_dropout_prob if rate is None else rate

    def check(self) -> None:
        """Refuses impossible values. Call it again after assigning attributes."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if rule := _broken_rule(field, value):
                raise UserError(f"{field.name} is {value!r}, but must be {rule}.")
        width, heads = self.hidden_size, self.num_attention_heads
        if width % heads:
            raise UserError(
                f"hidden_size ({width}) must be a multiple of num_attention_heads ({heads})."
            )
        if self.family.positions == "rotary" and width // heads % 2:
            raise UserError(f"Rotary positions need an even head size, not {width // heads}.")
        if self.num_hidden_layers % self.block_count:
            raise UserError(
                f"num_hidden_layers ({self.num_hidden_layers}) must be a multiple of "
                f"num_hidden_groups ({self.block_count})."
            )
        if (size := self.setting("conv_kernel_size")) and not size % 2:
            raise UserError(f"conv_kernel_size is {size}, but must be odd.")
        most = 2 * (self.max_relative_positions or self.max_position_embeddings) - 4
        if (buckets := self.setting("position_buckets")) and buckets not in range(4, most + 1, 2):
            raise UserError(f"position_buckets is {buckets}, but must be even, from 4 to {most}.")
        if self.is_encoder_decoder != bool(self.num_decoder_layers):
            raise UserError(
                'model_type "transformer" needs num_decoder_layers, and no other has it.'
            )
        if not self.is_encoder_decoder and (self.norm_first or not self.tie_embeddings):
            raise UserError('norm_first and tie_embeddings are for model_type "transformer" only.')
        if self.max_length < 1:
            raise UserError("position_offset must be less than max_position_embeddings.")
        rows = self.vocab_size + self.max_position_embeddings + self.type_vocab_size
        rows += 2 * self.max_relative_positions + self.conv_kernel_size * width
        rows = rows * max(self.embedding_width, width) // width
        blocks = self.block_count + self.num_decoder_layers
        rows += blocks * (4 * width + 2 * self.intermediate_size)
        if rows * width > MAX_PARAMETERS or self.layer_count > MAX_LAYERS:
            raise UserError(
                f"{self.layer_count:,} layers with about {rows * width:,} parameters are "
                f"past the limit of {MAX_LAYERS:,} layers and {MAX_PARAMETERS:,} parameters."
            )

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> Self:
        if not isinstance(json_object, Mapping):
            raise UserError("A config must be a JSON object.")
        if is_hugging_face(json_object):
            raise UserError(
                "This is a Hugging Face config: read it with bert.checkpoints.configs.load_config."
            )
        fields = dataclasses.fields(cls)
        names = [field.name for field in fields]
        absent = [f.name for f in fields if not f.kw_only and f.name not in json_object]
        extra = {key: value for key, value in json_object.items() if key not in names}
        for key in extra:  # is it a misspelling? Match loosely against the absent fields
            if callable(getattr(cls, key, None)):
                raise UserError(f'"{key}" is not a setting, and would hide a method. Remove it.')
            meant = difflib.get_close_matches(key.lower(), absent, 1, 0.7)
            if meant := meant or difflib.get_close_matches(key.lower(), names, 1, 0.87):
                raise UserError(f'"{key}" is not a setting. Did you mean "{meant[0]}"?')
        if "vocab_size" in absent:
            raise UserError('"vocab_size" is missing.')
        config = cls(**{name: json_object[name] for name in names if name in json_object})
        vars(config).update(extra)
        return config

    @classmethod
    def from_json_file(cls, json_file: str | os.PathLike[str]) -> Self:
        values = read_settings(os.fspath(json_file))
        try:
            return cls.from_dict(values)
        except UserError as error:
            raise UserError(f"{json_file}: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        values = copy.deepcopy(vars(self))
        for field in dataclasses.fields(self):
            if field.kw_only and values[field.name] == field.default:
                del values[field.name]
        return values

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"


def is_hugging_face(values: Any) -> bool:
    """Whether a config is in transformers' format, where the same keys can mean something else."""
    marks = {"architectures", "transformers_version", "n_layers", "hidden_activation"}
    return isinstance(values, Mapping) and not marks.isdisjoint(values)


def _broken_rule(field: dataclasses.Field[Any], value: Any) -> str | None:
    if value is None and field.default is None:
        return None
    if choices := _CHOICES.get(field.name):
        return None if value in choices else f"one of {', '.join(choices)}"
    if field.type is bool:
        return None if type(value) is bool else "true or false"
    whole = field.type is int
    if type(value) is bool or not isinstance(value, int if whole else int | float):
        return "a whole number" if whole else "a number"
    if whole and value > MAX_WHOLE_NUMBER:
        return f"within the limit of {MAX_WHOLE_NUMBER:,}"
    if field.name in DROPOUTS:
        return None if 0 <= value < 1 else "at least 0 and less than 1"
    if field.default == 0 or field.name == "type_vocab_size":
        return None if value >= 0 else "at least 0"
    return None if 0 < value < math.inf else "above 0"
