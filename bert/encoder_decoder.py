"""`EncoderDecoder`: the whole Transformer, from the same embeddings and blocks as BERT.

Masks are [batch, length], with 1 for a token and 0 for padding; by default there is no padding.
The decoder hides later tokens by itself. The methods that take `Tokens` are the trainer's.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert.batch import Tokens
from bert.config import BertConfig
from bert.errors import UserError
from bert.modeling import Model
from bert.nn.attention import Memory, Scene
from bert.nn.beam_search import Found, beam_search
from bert.nn.dropout import derive, fresh_noise
from bert.nn.embeddings import Embeddings
from bert.nn.grid import from_vectors, to_padded
from bert.nn.layers import Style
from bert.nn.stacks import Decoder, Encoder, Generator


@keras.saving.register_keras_serializable("bert")
class EncoderDecoder(Model):
    """The whole Transformer as a Keras 3 model, built from `BertConfig.transformer(...)`.

    Call it with source and target ids, for the log-probabilities of the token after each target.
    """

    has_decoder = True

    def add_layers(self, config: BertConfig, style: Style) -> None:
        width, tied = config.hidden_size, config.tie_embeddings
        sizes = width, config.num_attention_heads, config.intermediate_size
        settings: dict[str, Any] = {
            "dropout": config.hidden_dropout_prob,
            "attention_dropout": config.attention_probs_dropout_prob,
            "norm_first": config.norm_first,
            "activation": config.hidden_act,
            "style": style,
        }
        self.target_embeddings = None if tied else Embeddings(config, style)
        self.encoder = Encoder(config.num_hidden_layers, *sizes, **settings)
        self.decoder = Decoder(config.num_decoder_layers, *sizes, **settings)
        table = self.embedding_table if tied else None
        self.generator = Generator(width, config.vocab_size, table, style)

    def call(
        self,
        source_ids: Any,  # [batch, source length], or all four inputs as a list or a dict
        target_ids: Any = None,  # [batch, length], which start with a start id
        source_mask: Any = None,
        target_mask: Any = None,
        training: bool = False,
    ) -> tf.Tensor:  # [batch, length, vocabulary]: log-probabilities of the token after each
        if isinstance(source_ids, dict):
            return self.call(**source_ids, training=training)
        if target_ids is None:
            return self.call(*source_ids, training=training)  # type: ignore[misc]
        memory = self.encode(source_ids, source_mask, training)
        return self.generator(self.decode(memory, source_mask, target_ids, target_mask, training))

    def encode(self, source: Any, source_mask: Any = None, training: bool = False) -> tf.Tensor:
        """Ids [batch, source length] -> the memory [batch, source length, width]."""
        tokens, soundness = self._lay_out(source, source_mask, name="source")
        memory = self.read(tokens, self.precision, fresh_noise(tokens, training))
        return to_padded(memory.hidden, tokens) * soundness

    def decode(
        self,
        memory: Any,
        source_mask: Any,
        target: Any,
        target_mask: Any = None,
        training: bool = False,
    ) -> tf.Tensor:
        """Ids [batch, length] -> states [batch, length, width] for `generator`."""
        tokens, soundness = self._lay_out(target, target_mask, name="target")
        scene = Scene(tokens, self._memory(memory, source_mask))
        states = self.write(scene, self.precision, fresh_noise(tokens, training))
        return to_padded(states, tokens) * soundness

    def attention_weights(
        self, source: Any, target: Any, source_mask: Any = None, target_mask: Any = None
    ) -> dict[str, tf.Tensor]:
        """Each [batch, heads, queries, keys]. Block 1 reads the target, and block 2 the source."""
        maps: list[tf.Tensor] = []
        tokens, _ = self._lay_out(source, source_mask, name="source")
        memory = self.read(tokens, self.precision, maps=maps)
        tokens, _ = self._lay_out(target, target_mask, name="target")
        self.write(Scene(tokens, memory, maps=maps), self.precision)
        names = [f"encoder_layer{i + 1}" for i in range(self.config.num_hidden_layers)]
        for i in range(self.config.num_decoder_layers):
            names += [f"decoder_layer{i + 1}_block1", f"decoder_layer{i + 1}_block2"]
        return dict(zip(names, maps, strict=True))

    def search(
        self,
        memory: Any,
        source_mask: Any,
        *,
        start_id: int,
        end_id: int,
        max_length: Any,  # tokens after the start id: one number, or one for each row
        beam_size: int = 1,
        length_penalty: float = 1.0,
        banned_ids: Sequence[int] = (),
        precision: str | None = None,
    ) -> Found:
        """Each row's best ids and score. A beam of 1 is greedy. Call it inside `tf.function`."""
        if beam_size < 1 or length_penalty < 0:
            raise UserError("beam_size must be at least 1, and length_penalty at least 0.")
        precision = precision or self.precision
        caches = self.decoder.start_caches(self._memory(memory, source_mask, precision))
        ban = np.where(np.isin(np.arange(self.config.vocab_size), banned_ids), -np.inf, 0)

        def next_words(ids: tf.Tensor, position: tf.Tensor, own: Any, source: Any) -> Any:
            numbers = tf.reduce_max(next(iter(source.values())).sequence, axis=1)
            sequence, ids = tf.repeat(numbers, tf.shape(ids)[1]), tf.reshape(ids, [-1])
            zeros, grid = tf.zeros_like(ids), tf.range(tf.size(ids))[:, None]
            tokens, cache = Tokens(ids, zeros, zeros + position, sequence, grid, None), own | source
            logits = self.generator.logits(self.write(Scene(tokens, cache=cache), precision))
            logits = logits._replace(bias=logits.bias + tf.constant(ban, tf.float32))
            return tf.nn.log_softmax(logits.sum()), {name: cache[name] for name in own}

        limits = tf.clip_by_value(tf.cast(max_length, tf.int32), 1, self.config.max_length)
        return beam_search(
            next_words,
            *caches,
            tf.broadcast_to(limits, tf.shape(memory)[:1]),
            start_id=start_id,
            end_id=end_id,
            beam_size=beam_size,
            length_penalty=length_penalty,
        )

    def read(
        self,
        tokens: Tokens,
        precision: str,
        noise: tf.Tensor | None = None,
        maps: list[tf.Tensor] | None = None,
    ) -> Memory:
        hidden = self.embeddings(tokens, derive(noise, 0), precision=precision)
        return Memory(self.encoder.run(hidden, Scene(tokens, maps=maps), noise), tokens)

    def write(
        self,
        scene: Scene,
        precision: str,
        noise: tf.Tensor | None = None,
        slots: tf.Tensor | None = None,
    ) -> tf.Tensor:  # [T, width], or only the given slots
        embeddings = self.target_embeddings or self.embeddings
        hidden = embeddings(scene.tokens, derive(noise, 0), precision=precision)
        return self.decoder.run(hidden, scene, noise, slots)

    def _memory(self, memory: Any, mask: Any, precision: str | None = None) -> Memory:
        return Memory(*from_vectors(tf.cast(memory, precision or self.precision), mask))
