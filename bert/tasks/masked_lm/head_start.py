"""What a new model is given rather than left to find out: word frequencies, and where to look.

Without these it spends its first millions of tokens on a plateau, guessing by frequency alone.
Both are only starting values of ordinary weights.
"""

import numpy as np

from bert.modeling import BertModel
from bert.tasks.masked_lm.network import MaskedLM

_NEIGHBOURS = (1, -1, 2, -2)  # one for each of the first heads; the others stay random
_NEIGHBOUR_SCORE = 14.0
_SHARED_SIZE = 0.5  # beside the random part of an embedding
_SLOWEST_TURN = 0.05  # in radians a token: slower rotary frequencies can't tell neighbours apart


def guess_by_frequency(task: MaskedLM, counts: np.ndarray) -> None:
    counts = np.pad(counts, (0, task.model.config.vocab_size - len(counts))) + 0.5
    task.masked_lm.bias.assign(np.log(counts / counts.sum()).astype(np.float32))


def look_at_neighbours(model: BertModel) -> None:
    """For rotary positions. Every embedding gets a shared part, which makes a constant query and
    key. Turning that query by an offset makes its score highest at the token that far away.
    """
    config, words = model.config, model.embedding_table.numpy()
    width, heads = config.hidden_size, config.num_attention_heads
    shared = np.resize(np.array([1, -1], np.float32), width)  # its mean is zero, so norms keep it
    model.embedding_table.assign(words + _SHARED_SIZE * words.std() * shared)
    read_one = shared[:, None] * np.hypot(1, _SHARED_SIZE) / (_SHARED_SIZE * width)
    for block in model.blocks:
        depth = width // heads
        frequencies = block.attention.pattern.frequencies(depth)
        quick = frequencies > _SLOWEST_TURN
        constant = read_one * quick * np.sqrt(_NEIGHBOUR_SCORE * depth**0.5 / quick.sum())
        kernel = block.attention.qkv.kernel.numpy()
        query, key, _ = kernel.reshape(width, 3, heads, 2, depth // 2).swapaxes(0, 1)  # views
        for head, offset in zip(range(heads), _NEIGHBOURS, strict=False):
            query[:, head, 0] += constant * np.cos(frequencies * offset)
            query[:, head, 1] += constant * np.sin(frequencies * offset)
            key[:, head, 0] += constant
        block.attention.qkv.kernel.assign(kernel)
