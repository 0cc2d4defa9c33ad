"""Gives a model int8 layers, which learn from a built-in text which of their inputs run large."""

import numpy as np

from bert.checkpoints.start import Start
from bert.errors import UserError
from bert.modeling import Model
from bert.nn.int8 import Swap
from bert.text.fitting import Texts

# The same few channels are large in any text, above all at special tokens and punctuation.
_TEXTS = (
    "The harbour of Lisbon was rebuilt after the earthquake of 1 November 1755, and by 1800 it "
    "handled about 40% of Portugal's trade. Who paid for it? Merchants did, through a tax.",
    "honestly i didn't expect much , but this film is funny , warm and far too short !",
    'Dr. Maria Okafor (WHO) said on Tuesday: "The vaccine lowers the risk of infection in '
    'children; we still need more data."',
    "@sam my card was charged twice :( how do I get a refund of $12.50? see example.com/help",
    "A man is playing a guitar.",
    "Der Zug fährt um acht Uhr. ¿Dónde está la estación? 今天天气很好，我们去公园。",
    "def mean(values):\n    return sum(values) / len(values)",
)
_LONGEST = 64


def use_int8(model: Model, start: Start, trains: bool) -> Swap:
    """Unless it `trains`, each matrix goes from the checkpoint to int8 before the next is read."""
    if model.has_decoder:  # each step of a search has another size, which XLA would compile
        raise UserError("--precision=int8 is for encoders. For translation, choose bfloat16.")
    length = min(model.config.max_length, _LONGEST)
    if tokenizer := start.optional_tokenizer:
        rows = list(Texts.encode(tokenizer, _TEXTS).cut(length).ids)
    else:  # records of ids come with no vocabulary
        rows = [np.arange(length) % model.config.vocab_size]
    ids = np.array([np.pad(row, (0, length - len(row)), constant_values=-1) for row in rows])
    load = None if trains or not start.checkpoint else start.checkpoint.read
    swap = Swap(model, load, model.config.layers_per_block)
    model.call(ids, ids >= 0)
    return swap
