"""The one attention layer: over a sequence itself or over a source, at once or step by step."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from bert.batch import Tokens
from bert.errors import UserError
from bert.nn.distances import Relative
from bert.nn.dropout import derive, fresh_noise
from bert.nn.grid import from_heads, from_vectors, select, to_heads, to_padded, to_rows
from bert.nn.heads import Cells, Pattern, attend, attention_map, mix
from bert.nn.layers import Dense, Layer, Style


class Memory(NamedTuple):
    """An encoder's output. Each sequence lies in the same row as the one that attends to it."""

    hidden: tf.Tensor  # [T, width]
    tokens: Tokens


class Cached(NamedTuple):
    """What step-by-step decoding keeps of the tokens that one layer looks at."""

    key: tf.Tensor  # [R, N, K, D]
    value: tf.Tensor  # [R, N, K, D]
    sequence: tf.Tensor  # [R, K]


class Scene(NamedTuple):
    """What all the layers of a pass share."""

    tokens: Tokens
    memory: Memory | None = None
    cache: dict[str, Cached] | None = None  # by layer; each step brings one token for each row
    maps: list[tf.Tensor] | None = None  # gets each layer's weights, in order
    bias: tf.Tensor | None = None  # [N, L, L] in float32, for the scores of every row
    distances: tf.Tensor | None = None  # [2L, width], which each layer projects as it does tokens
    distance_rows: tf.Tensor | None = None  # [2L] to read, if `distances` is their whole table


@keras.saving.register_keras_serializable("bert")
class MultiHeadAttention(Layer):
    """`cross` attends to a memory rather than to the inputs. `causal` hides later tokens."""

    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float = 0.0,
        *,
        causal: bool = False,
        cross: bool = False,
        window: int | None = None,
        rotary_base: float = 0.0,
        style: Style | None = None,
        trainable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if width % heads:
            raise UserError(f"width ({width}) must be a multiple of heads ({heads}).")
        if cross and (causal or window or rotary_base):
            raise UserError("causal, window and rotary_base are for self-attention only.")
        style = style or Style()
        self.pattern, self.cross = Pattern(heads, dropout, window, rotary_base, causal), cross
        self.depth = width // heads
        if cross:
            self.query, self.key_value = Dense(width, width, style), Dense(width, 2 * width, style)
        else:
            self.qkv = Dense(width, 3 * width, style)
        self.output_ = Dense(width, width, style)  # Keras reserves `output`
        self.trainable = trainable  # reaches the layers, which now exist

    def call(
        self,
        inputs: Any,  # [batch, length, width]
        input_mask: Any = None,  # [batch, length]; 1 for a token and 0 for padding
        memory: Any = None,  # [batch, memory length, width]
        source_mask: Any = None,  # [batch, memory length]
        training: bool = False,
        return_weights: bool = False,  # also [batch, heads, length, memory length or length]
    ) -> Any:  # [batch, length, width]; zeros at padding
        if self.cross != (memory is not None):
            raise UserError("A layer made with cross=True takes a memory, and no other does.")
        hidden, tokens = from_vectors(inputs, input_mask)
        source = Memory(*from_vectors(memory, source_mask)) if self.cross else None
        maps: list[tf.Tensor] | None = [] if return_weights else None
        update = self.attend(
            hidden, Scene(tokens, source, maps=maps), fresh_noise(tokens, training)
        )
        output = to_padded(update, tokens)
        return (output, maps[0]) if maps else output

    def attend(
        self,
        hidden: tf.Tensor,
        scene: Scene,
        noise: tf.Tensor | None,
        slots: tf.Tensor | None = None,
    ) -> tf.Tensor:  # [T, width] -> [T, width], or only the given slots
        tokens = scene.tokens
        if scene.cache is not None:
            return self.output_(self._step(hidden, tokens, scene.cache))
        queries = keys = _rows(tokens, noise)
        relative = Relative(scene.bias)
        if self.cross:
            assert scene.memory is not None
            source = scene.memory.tokens
            qkv = self._project(self.query, hidden, tokens)
            qkv += self._project(self.key_value, *scene.memory)
            places = None if noise is None else tf.cast(source.positions, tf.uint32)
            keys = _rows(source, derive(places, 0))
        elif scene.distances is not None:
            qkv, relative = self._project_with_distances(hidden, scene)
        else:
            qkv = self._project(self.qkv, hidden, tokens)
        if scene.maps is not None:
            scene.maps.append(attention_map(qkv, queries, keys, relative, self.pattern))
        context = from_heads(attend(qkv, queries, keys, relative, self.pattern), tokens)
        return self.output_(select(context, slots))

    def remember(self, memory: Memory) -> Cached:
        """A cache to start decoding with: the memory's keys and values, or none yet."""
        sequence = to_rows(memory.tokens.sequence, memory.tokens)
        if self.cross:
            key, value = self._project(self.key_value, *memory)
            return Cached(key, value, sequence)
        shape = [tf.shape(sequence)[0], self.pattern.heads, 0, self.depth]
        nothing = tf.zeros(shape, memory.hidden.dtype)
        return Cached(nothing, nothing, sequence[:, :0])

    def _step(self, hidden: tf.Tensor, tokens: Tokens, cache: dict[str, Cached]) -> tf.Tensor:
        seen = cache[self.name]
        # A sentence's hypotheses share one row of the memory, and have a row each of their own.
        tokens = tokens._replace(grid=tf.reshape(tokens.grid, [tf.shape(seen.key)[0], -1]))
        queries = _rows(tokens, None)
        query, *new = self._project(self.query if self.cross else self.qkv, hidden, tokens)
        if new:
            key, value = new
            seen = cache[self.name] = Cached(
                tf.concat([seen.key, key], axis=2),
                tf.concat([seen.value, value], axis=2),
                tf.concat([seen.sequence, queries.sequence], axis=1),
            )
        keys = Cells(seen.sequence, tf.zeros_like(seen.sequence), None)  # no key is masked as later
        context = mix(query, seen.key, seen.value, queries, keys, Relative(), pattern=self.pattern)
        return from_heads(context, tokens)

    def _project(self, dense: Dense, hidden: tf.Tensor, tokens: Tokens) -> list[tf.Tensor]:
        return to_heads(dense(hidden), tokens, self.pattern.heads, self.depth)

    def _project_with_distances(
        self, hidden: tf.Tensor, scene: Scene
    ) -> tuple[list[tf.Tensor], Relative]:
        heads, tokens, rows = self.pattern.heads, scene.tokens, scene.distance_rows
        if rows is None:  # one product, so that the weights are cast, packed or quantized only once
            both = self.qkv(tf.concat([scene.distances, hidden], 0))
            sizes = [tf.shape(scene.distances)[0], tf.size(tokens.ids)]
            of_distances, of_tokens = tf.split(both, sizes)
        else:
            of_distances, of_tokens = self.qkv(scene.distances), self.qkv(hidden)
        of_distances = tf.reshape(of_distances, [-1, 3, heads, self.depth])
        query, key, _ = tf.unstack(tf.transpose(of_distances, [1, 2, 0, 3]))
        if rows is not None:
            query, key = (tf.gather(each, rows, axis=1) for each in (query, key))
        return to_heads(of_tokens, tokens, heads, self.depth), Relative(None, query, key)


def _rows(tokens: Tokens, noise: tf.Tensor | None) -> Cells:
    return Cells(*(to_rows(each, tokens) for each in (tokens.sequence, tokens.positions, noise)))
