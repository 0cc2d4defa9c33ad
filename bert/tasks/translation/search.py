"""From lines of text to their translations. No part of a line is left out, however long it is."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import FILLER, Batch, Labels
from bert.corpus.sentences import split_sentences
from bert.encoder_decoder import EncoderDecoder
from bert.ragged import Ragged
from bert.runtime.forward import Forward
from bert.runtime.task import Task
from bert.tasks.translation.network import TranslationSettings, source_examples
from bert.text.sequences import windows

_MOST_GROWTH, _SPARE_TOKENS = 2.0, 10


@dataclasses.dataclass(frozen=True)
class Translated:
    translation: str
    score: float  # log-probability / length ** length_penalty; the mean over a long line's parts


class SearchSettings(TranslationSettings, frozen=True):
    beam_size: int = 0
    length_penalty: float = 0.0


class Search(Task):
    """Decodes the sources in a batch. Each has an entry for every token that it may come to."""

    kind, settings_class, architecture = "translation", SearchSettings, EncoderDecoder
    compiles = False

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        tokens, target = batch.tokens, batch.targets["words"]
        is_real = tokens.sequence != FILLER
        cells = tf.boolean_mask(tf.stack([tokens.sequence, tokens.positions], 1), is_real)
        # A row for each sentence, which its hypotheses share. A device with no sentence gets one.
        grid = tf.maximum(tf.reduce_max(cells, 0), 0) + 1
        hidden = tf.boolean_mask(self.model.read(tokens, precision).hidden, is_real)
        memory = tf.scatter_nd(cells, hidden, [grid[0], grid[1], hidden.shape[-1]])
        mask = tf.scatter_nd(cells, tf.ones_like(cells[:, 0]), grid)

        sentence = tf.maximum(tf.gather(tokens.sequence, target.slots), 0)
        limits = tf.math.unsorted_segment_sum(target.weights, sentence, grid[0])
        tokenizer, settings = self.start.tokenizer, self.head.settings
        special = [index for index in tokenizer.special_ids.tolist() if index != tokenizer.sep_id]
        found = self.model.search(
            memory,
            mask,
            start_id=tokenizer.cls_id,
            end_id=tokenizer.sep_id,
            max_length=limits,
            beam_size=settings.beam_size,
            length_penalty=settings.length_penalty,
            banned_ids=[*special, *range(tokenizer.size, self.model.config.vocab_size)],
            precision=precision,
        )
        places = tf.stack([sentence, tf.range(tf.size(sentence)) - target.leaders], 1)
        ids, scores = tf.gather_nd(found.ids, places), tf.gather(found.scores, sentence)
        return {"words": {"id": ids, "score": scores}}


class Translate:
    """Call it with lines. A blank one stays blank, and a long one goes a sentence at a time."""

    def __init__(self, task: Search, forward: Forward) -> None:
        self.forward, self.tokenizer = forward, task.start.tokenizer
        settings = task.head.settings
        self.room = settings.max_seq_length - 1
        # A model drops most of a line that is much longer than those it learnt from.
        self.usual_length = min(settings.usual_length or self.room, self.room)
        self.growth = _MOST_GROWTH * max(settings.length_ratio, 1.0)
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
        for ids, scores in zip(found["words"]["id"], found["words"]["score"], strict=True):
            text = self.tokenizer.decode(ids[ids != self.tokenizer.sep_id].tolist())
            results.append(Translated(" ".join(text.split()), float(scores[0])))  # on one line
        return results
