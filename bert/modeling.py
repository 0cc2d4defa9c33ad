"""`BertModel`: embeddings, a stack of blocks and a pooler, as a Keras 3 model.

`call` takes padded rows, as users have them. The trainer and the forward loop call `encode` on
tokens that are already laid out. Both run the same layers on the real tokens only.
"""

import contextlib
import functools
import os
from collections.abc import Container, Iterable
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from bert.batch import Tokens
from bert.checkpoints.declarations import declared_files
from bert.checkpoints.hugging_face import model_files
from bert.checkpoints.layout import save_model
from bert.checkpoints.loading import Checkpoint, open_checkpoint
from bert.checkpoints.matching import match_weights
from bert.checkpoints.options import ModelOptions
from bert.checkpoints.start import find_start
from bert.config import BertConfig
from bert.errors import UserError
from bert.keywords import as_path
from bert.nn.attention import MultiHeadAttention, Scene
from bert.nn.block import Block, run_blocks
from bert.nn.convolution import Convolution, ConvolvedBlock
from bert.nn.dropout import derive, fresh_noise
from bert.nn.embeddings import Embeddings
from bert.nn.frozen import frozen, is_frozen
from bert.nn.grid import first_of_rows, from_padded, padding_mask, select, to_padded
from bert.nn.kernels import accept_lists
from bert.nn.layers import Dense, FeedForward, Layer, Norm, Style, named_weights
from bert.text.loading import load_tokenizer

__all__ = ["BertConfig", "BertModel", "BertOutput"]

HEAD_DEVIATION = 0.02  # whatever the config says, as in the original
_WIDEST_COPIED = 1024
_TASK_HEADS = ("classifier/", "span/", "tagger/")


class BertOutput(NamedTuple):
    pooled_output: tf.Tensor  # [batch, width]
    sequence_output: tf.Tensor  # [batch, length, width]; zeros at padding
    all_encoder_layers: tuple[tf.Tensor, ...]  # each [batch, length, width]
    embedding_output: tf.Tensor  # [batch, length, width]


class Transform(Layer):
    """A dense layer, an activation and perhaps a norm: the pooler, and the start of most heads."""

    def __init__(
        self, width: int, activation: str, normed: bool, style: Style, outputs: int = 0
    ) -> None:
        super().__init__()
        self.dense, self.activation = Dense(width, outputs or width, style), activation
        self.norm = Norm(outputs or width, style) if normed else None

    def call(self, hidden: tf.Tensor) -> tf.Tensor:  # [tokens, width] -> [tokens, width]
        hidden = self.dense(hidden, activation=self.activation)
        return self.norm(hidden) if self.norm else hidden


class Model(keras.Model):
    """`precision` is the type of the products in `call`. `blank` skips the random start."""

    has_decoder = False
    _text_files: tuple[tuple[str, bytes], ...] = ()  # the pretrained tokenizer's, and the like

    def __init__(
        self, config: BertConfig, precision: str = "float32", blank: bool = False, **kwargs: Any
    ) -> None:
        trainable = kwargs.pop("trainable", True)  # Keras would skip setting it a second time
        super().__init__(**{**kwargs, "dtype": "float32", "autocast": False})
        config.check()
        self.check_kind(config)
        if precision == "int8":
            raise UserError("A Keras model has no int8. Predictors such as bert.Embedder do.")
        self.config, self.precision = BertConfig.from_dict(config.to_dict()), precision
        zeros = functools.cache(tf.zeros)  # blank weights of one shape share their memory

        def initializer(shape: tuple[int, ...]) -> tf.Tensor:
            if blank:  # Keras would take a seed from Python's global generator
                return zeros(shape)
            return keras.initializers.TruncatedNormal(stddev=config.initializer_range)(shape)

        self.style = Style(initializer, config.family.use_bias, config.layer_norm_eps)
        self.embeddings = Embeddings(config, self.style)
        self.add_layers(config, self.style)
        zeros.cache_clear()
        accept_lists(self)
        self.trainable = trainable  # reaches the layers, which now exist
        self.built = True

    @classmethod
    def check_kind(cls, config: BertConfig) -> None:
        if cls.has_decoder and not config.is_encoder_decoder:
            raise UserError(
                "This needs an encoder-decoder, such as transformer-tiny, not an encoder."
            )
        if config.is_encoder_decoder and not cls.has_decoder:
            raise UserError("This needs an encoder, such as BERT, not a translation model.")

    def add_layers(self, config: BertConfig, style: Style) -> None:
        raise NotImplementedError

    @classmethod
    def from_pretrained(cls, source: str, precision: str = "float32") -> Self:
        """A Keras model with a checkpoint's weights, and without its head.

        Args:
            source: A Google checkpoint, a Hugging Face folder, a hub id or an `output_dir`.
            precision: The type of the matrix products. Weights and outputs are float32.
        """
        checkpoint = open_checkpoint(str(source))
        model = cls(checkpoint.config, precision, blank=True)
        with contextlib.suppress(UserError):  # only saving needs a vocabulary
            start = find_start(ModelOptions(init_checkpoint=str(source)))
            model._text_files = (
                *(start.tokenizer.files() | declared_files(checkpoint.folder)).items(),
            )
        fill_weights(dict(named_weights(model)), checkpoint, model.config.initializer_range, seed=0)
        return model

    def save_pretrained(
        self, folder: str | os.PathLike[str], vocab_file: str | os.PathLike[str] | None = None
    ) -> None:
        """Writes a model folder, for every command and predictor, and for transformers.

        Args:
            folder: A model that was saved there is replaced. No other file is touched.
            vocab_file: The vocabulary, or its folder. By default, that of the pretrained model.
        """
        if vocab_file:
            files = load_tokenizer(os.fspath(vocab_file)).files()
        elif not (files := dict(self._text_files)):
            raise UserError("This model came with no vocabulary. Name one with vocab_file.")
        weights = {name: np.asarray(weight) for name, weight in named_weights(self)}
        save_model(as_path(folder, "The folder"), model_files(self.config, weights, None, files))

    @property
    def embedding_table(self) -> keras.Variable:  # [vocabulary, width]
        return self.embeddings.words

    def _lay_out(
        self, ids: Any, mask: Any, types: Any = None, name: str = "input_ids"
    ) -> tuple[Tokens, tf.Tensor]:
        """The tokens of padded rows, and for each row a 1, or a NaN if it holds an unknown id.

        XLA cannot raise, and would read the nearest row of a table without a word.
        """
        ids = tf.cast(ids, tf.int32)
        if ids.shape.rank != 2 or (ids.shape[1] or 0) > self.config.length_limit:
            limit = f"[batch, length], with length at most {self.config.length_limit}"
            raise UserError(f"{name} has shape {ids.shape}, but must be {limit}.")
        mask = padding_mask(mask, ids)
        types = tf.zeros_like(ids) if types is None else tf.cast(types, tf.int32)
        if not ids.shape.is_compatible_with(types.shape):
            raise UserError(f"token_type_ids must have the shape {ids.shape} too.")
        known = self._check_range(ids, mask, name, "vocab_size")
        if self.config.type_vocab_size:
            known &= self._check_range(types, mask, "token_type_ids", "type_vocab_size")
        known &= tf.shape(ids)[1] <= self.config.length_limit
        return from_padded(ids, mask, types), tf.where(known, 1.0, np.nan)[:, None, None]

    def _check_range(self, ids: tf.Tensor, mask: tf.Tensor, name: str, setting: str) -> tf.Tensor:
        """Which rows hold only ids that their table has. An eager call refuses any other."""
        size = getattr(self.config, setting)
        outside = mask & ((ids < 0) | (ids >= size))
        if tf.executing_eagerly() and tf.reduce_any(outside):
            raise UserError(f"{name} holds {ids[outside][0]}, but the model's {setting} is {size}.")
        return ~tf.reduce_any(outside, 1)

    def get_config(self) -> dict[str, Any]:
        own = {"config": self.config.to_dict(), "precision": self.precision}
        return {**own, "name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "config": BertConfig.from_dict(config["config"])})


@keras.saving.register_keras_serializable("bert")
class BertModel(Model):
    """The encoder as a Keras 3 model: `BertModel(config)`, or `from_pretrained`.

    Call it with `input_ids`, and perhaps `input_mask` and `token_type_ids`, each [batch, length].
    It gives `pooled_output`, `sequence_output`, `all_encoder_layers` and `embedding_output`.
    """

    frozen_layers: int | None = None  # `fit` trains neither these nor, unless None, the embeddings

    def add_layers(self, config: BertConfig, style: Style) -> None:
        family, width = config.family, config.hidden_size
        self.blocks = [self._block(index) for index in range(config.block_count)]
        self.final_norm = Norm(width, style) if family.pre_norm else None
        activation = family.pooler_activation or config.hidden_act
        self.pooler = Transform(width, activation, family.heads_share_pooler, style)

    def _block(self, index: int) -> Block:
        config, family, style = self.config, self.config.family, self.style
        width, window, base = config.hidden_size, None, 0.0
        if family.local_layers and index % config.global_attn_every_n_layers:
            window = config.local_attention // 2
        if family.positions == "rotary":
            base = config.global_rope_theta if window is None else config.local_rope_theta
        heads, rate = config.num_attention_heads, config.attention_probs_dropout_prob
        is_normed = family.pre_norm and index == 0  # the embeddings end in a norm
        parts: Any = (
            MultiHeadAttention(width, heads, rate, window=window, rotary_base=base, style=style),
            None if is_normed else Norm(width, style),
            FeedForward(width, config.intermediate_size, config.hidden_act, family.gated, style),
            Norm(width, style),
            config.hidden_dropout_prob,
            family.pre_norm,
        )
        if index == 0 and config.setting("conv_kernel_size"):
            return ConvolvedBlock(Convolution(config, style), *parts)
        return Block(*parts)

    def _stack(self) -> list[Block]:
        """Each layer's block."""
        return [block for block in self.blocks for _ in range(self.config.layers_per_block)]

    def _scene(self, tokens: Tokens, precision: str) -> Scene:
        distances = self.embeddings.distances
        shared: Any = distances.of_row(tokens, precision) if distances else {}
        return Scene(tokens, **shared)

    def encode(
        self,
        tokens: Tokens,
        precision: str,
        noise: tf.Tensor | None = None,
        slots: tf.Tensor | None = None,
    ) -> list[tf.Tensor]:
        """The embeddings, then each layer, as [T, width]. The last is computed at `slots` only.

        Training with frozen layers starts the list at their output.
        """
        first = None if noise is None else self.frozen_layers
        if first is None:
            hidden = self.embeddings(tokens, derive(noise, 0), precision=precision)
        else:
            hidden = (
                self.frozen_states(tokens, precision) if tokens.states is None else tokens.states
            )
        if not (blocks := self._stack()[first:]):
            hidden = select(hidden, slots)
        scene = self._scene(tokens, precision)
        with self._packing():
            return [hidden, *run_blocks(blocks, self.final_norm, hidden, scene, noise, slots)]

    def frozen_states(self, tokens: Tokens, precision: str) -> tf.Tensor:  # [T, width]
        """Without dropout, so that they are the same in every epoch."""
        hidden = self.embeddings(tokens, None, precision=precision)
        blocks = self._stack()[: self.frozen_layers]
        with self._packing():
            return run_blocks(blocks, None, hidden, self._scene(tokens, precision))[-1]

    def _packing(self) -> contextlib.AbstractContextManager[None]:
        """oneDNN packs a shared block again for each layer: 10 GB for the widest ALBERT."""
        fits = self.config.layers_per_block == 1 or self.config.hidden_size <= _WIDEST_COPIED
        return frozen(is_frozen() and fits)

    def call(
        self,
        input_ids: Any,  # [batch, length], or all three inputs as a list or a dict
        input_mask: Any = None,
        token_type_ids: Any = None,
        training: bool = False,
    ) -> BertOutput:
        if isinstance(input_ids, dict):
            return self.call(**input_ids, training=training)
        if isinstance(input_ids, list | tuple) and np.ndim(input_ids[0]) == 2:
            return self.call(*input_ids, training=training)  # type: ignore[misc]
        tokens, soundness = self._lay_out(input_ids, input_mask, token_type_ids)
        embedded, *layers = (
            to_padded(states, tokens) * soundness
            for states in self.encode(tokens, self.precision, fresh_noise(tokens, training))
        )
        mask = padding_mask(input_mask, tokens.grid)
        summary = first_of_rows(layers[-1], mask)
        if self.config.classifier_pooling == "mean":
            counts = tf.reduce_sum(tf.cast(mask, tf.float32), 1, keepdims=True)
            summary = tf.math.divide_no_nan(tf.reduce_sum(layers[-1], 1), counts)
        return BertOutput(self.pooler(summary), layers[-1], tuple(layers), embedded)

    def first_states(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> tf.Tensor:
        """[batch, width], of each row's first real token. The last layer computes no other."""
        tokens, soundness = self._lay_out(input_ids, input_mask, token_type_ids)
        slots = first_of_rows(tokens.grid, padding_mask(input_mask, tokens.grid))
        states = self.encode(tokens, self.precision, slots=slots)[-1]
        return tf.cast(states, tf.float32) * soundness[:, 0]

    def attention_weights(
        self, input_ids: Any, input_mask: Any = None, token_type_ids: Any = None
    ) -> tuple[tf.Tensor, ...]:
        """For each layer, [batch, heads, length, length]: a query's row sums to 1 over the keys."""
        tokens, _ = self._lay_out(input_ids, input_mask, token_type_ids)
        hidden = self.embeddings(tokens, None, precision=self.precision)
        maps: list[tf.Tensor] = []
        scene = self._scene(tokens, self.precision)._replace(maps=maps)
        run_blocks(self._stack(), None, hidden, scene)
        return tuple(maps)


def fill_weights(
    weights: dict[str, keras.Variable],
    checkpoint: Checkpoint | None,
    deviation: float,
    seed: int,
    fresh: Iterable[str] = (),
    unread: Container[str] = (),  # are checked, but the caller reads them
) -> None:
    """Loads the weights of a blank model, and gives a random start to matrices that are new."""
    shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
    stored = match_weights(checkpoint, shapes, tuple(fresh)) if checkpoint else ()
    for index, (name, weight) in enumerate(weights.items()):
        if name in unread:
            continue
        if checkpoint and name in stored:
            weight.assign(checkpoint.read(name))
        elif weight.ndim > 1:
            spread = HEAD_DEVIATION if name.startswith(_TASK_HEADS) else deviation
            weight.assign(
                tf.random.stateless_truncated_normal(weight.shape, [seed, index], 0, spread)
            )
