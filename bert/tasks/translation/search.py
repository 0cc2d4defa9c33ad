"""From lines of text to their translations. No part of a line is left out, however long it is."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from bert.batch import Labels
from bert.corpus.sentences import split_sentences
from bert.ragged import Ragged
from bert.tasks.translation.task import Search, source_examples
from bert.text.sequences import windows
from bert.text.tokenizer import Tokenizer
from bert.training.forward import Forward

_MOST_GROWTH, _SPARE_TOKENS = 2.0, 10


@dataclasses.dataclass(frozen=True)
class Translated:
    translation: str
    score: float  # log-probability / length ** length_penalty; the mean over a long line's parts


class Translate:
    """Call it with lines. A blank one stays blank, and a long one goes a sentence at a time."""

    def __init__(
        self,
        task: Search,
        make_forward: Callable[[Search], Forward],
        tokenizer: Tokenizer,
        beam_size: int,
        length_penalty: float,
    ) -> None:
        task.search = {
            "start_id": tokenizer.cls_id,
            "end_id": tokenizer.sep_id,
            "beam_size": beam_size,
            "length_penalty": length_penalty,
            "banned_ids": [
                *(index for index in tokenizer.special_ids.tolist() if index != tokenizer.sep_id),
                *range(tokenizer.size, task.model.config.vocab_size),
            ],
        }
        self.forward, self.tokenizer = make_forward(task), tokenizer
        settings = task.head.settings
        self.room = settings["max_seq_length"] - 1
        # A model drops most of a line that is much longer than those it learnt from.
        self.usual_length = min(settings.get("usual_length", self.room), self.room)
        self.growth = _MOST_GROWTH * max(settings.get("length_ratio", 1.0), 1.0)
        self.longest = task.model.config.max_length

    def __call__(self, lines: Sequence[str], progress: str | None = None) -> list[Translated]:
        parts, owners = self._parts(lines)
        by_line: list[list[Translated]] = [[] for _ in lines]
        for owner, result in zip(owners, self._search(parts, progress), strict=True):
            by_line[owner].append(result)
        return [
            Translated(
                " ".join(r.translation for r in own), sum(r.score for r in own) / max(len(own), 1)
            )
            for own in by_line
        ]

    def _parts(self, lines: Sequence[str]) -> tuple[Ragged, np.ndarray]:
        """Runs of ids that the model can read, none of them empty, and the line of each."""
        ids, owners = self.tokenizer.encode(lines), np.arange(len(lines))
        if (is_long := ids.lengths > self.usual_length).any():
            split = [
                split_sentences(t) if long else [t] for t, long in zip(lines, is_long, strict=True)
            ]
            ids = self.tokenizer.encode(sentence for sentences in split for sentence in sentences)
            owners = np.repeat(owners, list(map(len, split)))
        rows, starts, lengths = windows(ids.lengths, self.room, self.room)
        rows, starts, lengths = (field[lengths > 0] for field in (rows, starts, lengths))
        return ids.slices(rows, starts, lengths), owners[rows]

    def _search(self, sentences: Ragged, progress: str | None) -> list[Translated]:
        if not len(sentences):
            return []
        limits = (sentences.lengths * self.growth).astype(int) + _SPARE_TOKENS
        limits = np.minimum(limits, self.longest)
        entries = Labels.at(Ragged.from_lengths(np.zeros(limits.sum(), np.int32), limits))
        examples = source_examples(self.tokenizer, sentences)
        found = self.forward(dataclasses.replace(examples, targets={"words": entries}), progress)
        results = []
        for row in found["words"]:
            ids = row[:, 0].astype(int)
            text = self.tokenizer.decode(ids[ids != self.tokenizer.sep_id].tolist())
            results.append(Translated(" ".join(text.split()), float(row[0, 1])))  # on one line
        return results
