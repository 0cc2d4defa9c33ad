"""Questions and their contexts as windows: `[CLS] question [SEP] part of the context [SEP]`.

Each distinct context is tokenized and stored once, and a window is a few numbers that point into
it. Token ids are copied out only for the windows of a batch.
"""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np

from bert.batch import Examples, Labels
from bert.checkpoints.head import Count, Settings
from bert.errors import UserError
from bert.ragged import Ragged, ranges
from bert.text.sequences import join, second_start, special_count, windows
from bert.text.tokenizer import Tokenizer

LENGTH, STRIDE, QUERY_LENGTH = 384, 128, 64


class SpanSettings(Settings, frozen=True):
    doc_stride: Count = 0
    max_query_length: Count = 0
    abstains: bool = False  # whether a question may get no answer
    tuning_share: float = 0.0  # of the training questions, held out to tune the null threshold


@dataclasses.dataclass(frozen=True)
class Windows:
    """Sizes: Q questions, C distinct contexts, W windows in the order of their questions."""

    tokenizer: Tokenizer
    contexts: Sequence[str]  # [Q]
    question_ids: Ragged  # [Q]; whole
    question_lengths: np.ndarray  # [Q]; how many of them are read
    context_of: np.ndarray  # [Q] -> C
    context_ids: Ragged  # [C]
    offsets: Ragged  # [C]; each token's [start, end) in characters

    question: np.ndarray  # [W] -> Q
    starts: np.ndarray  # [W]; the first token of the context that is in the window
    lengths: np.ndarray  # [W]; how many are
    labels: np.ndarray  # [W, 2]; the positions of the answer's ends, or those of [CLS]

    def __len__(self) -> int:
        return len(self.question)

    @property
    def context_position(self) -> np.ndarray:
        """Where in each window its part of the context starts."""
        return second_start(self.tokenizer, self.question_lengths[self.question])

    def part_of(self, by_context: Ragged) -> Ragged:
        """Each window's share of `context_ids` or of `offsets`."""
        return by_context.slices(self.context_of[self.question], self.starts, self.lengths)

    def take(self, chosen: np.ndarray | slice) -> "Windows":
        names = "question", "starts", "lengths", "labels"
        return dataclasses.replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def examples(self) -> Examples:
        """The head reads every token, and a window's one loss is weighted at its first."""
        kept = self.question_lengths[self.question]
        questions = self.question_ids.slices(self.question, 0, kept)
        sequences = join(self.tokenizer, questions, self.part_of(self.context_ids))
        ids = sequences.ids
        positions = ranges(0, ids.lengths)
        is_label = np.zeros((len(positions), 2), np.float32)
        is_label[ids.bounds[:-1, None] + self.labels, [0, 1]] = 1
        target = Labels.at(ids.with_values(positions), is_label, np.float32(positions == 0))
        return Examples(ids, sequences.segments, {"span": target})

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        return self.take(indices).examples()

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.context_position + self.lengths + 1))

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for text in self.question_ids, self.context_ids:
            digest.update(text.values.tobytes() + text.bounds.tobytes())
        for array in self.context_of, self.question, self.starts, self.lengths, self.labels:
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]


def make_windows(
    tokenizer: Tokenizer,
    questions: Sequence[str],
    contexts: Sequence[str],
    settings: SpanSettings,
) -> Windows:
    """`contexts` has one for each question."""
    length, query_length = settings.max_seq_length, settings.max_query_length or QUERY_LENGTH
    room = length - special_count(tokenizer, pair=True)
    if room <= query_length:
        raise UserError(
            f"--max_seq_length={length} leaves no room for a context beside "
            f"--max_query_length={query_length}. Raise the first or lower the second."
        )
    numbers = {context: number for number, context in enumerate(dict.fromkeys(contexts))}
    context_of = np.array([numbers[context] for context in contexts], np.int64)
    context_ids, offsets = tokenizer.encode_with_offsets(numbers)
    question_ids = tokenizer.encode(map(str.strip, questions))
    kept = np.minimum(question_ids.lengths, query_length)
    parts = windows(context_ids.lengths[context_of], room - kept, settings.doc_stride or STRIDE)
    labels = np.zeros((len(parts[0]), 2), np.int64)
    return Windows(
        tokenizer, contexts, question_ids, kept, context_of, context_ids, offsets, *parts, labels
    )
