"""`bert.MaskFiller`: the likeliest words for each `[MASK]` in a text.

This is the one place where a special token that is typed in a text is not read as text.
"""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from bert.checkpoints.start import Start
from bert.inference.inputs import Input
from bert.inference.options import CandidateOptions
from bert.ragged import Ragged, decimals
from bert.tasks.masked_lm.mask_filling import MaskFilling
from bert.tasks.masked_lm.options import PretrainingOptions
from bert.tasks.masked_lm.plan import plan_pretraining
from bert.tasks.trainable import Trainable, sources
from bert.text.words import Words


@dataclass(frozen=True)
class Guess:
    word: str  # with WordPiece, the rest of a word starts with ##
    score: float  # its probability
    id: int


@dataclass(frozen=True)
class Mask:
    start: int  # of the mask, in characters
    end: int
    candidates: list[Guess]  # best first


@dataclass(frozen=True)
class Filling:
    words: list[str]  # the best for each mask
    masks: list[Mask]


class MaskFiller(Trainable[Filling]):
    """The likeliest words for each `[MASK]` in a text. Its command is `run_pretraining`.

    Several masks are guessed at once, each without knowing the others' words. Training data is
    files as for `--corpus`, a list of documents, or a table with the column `text`.
    """

    network, options_class = MaskFilling, CandidateOptions
    plan, training_options = plan_pretraining, PretrainingOptions
    hub_task, example = "fill-mask", '"Ann lives in [MASK]."'
    task: MaskFilling

    def __init__(self, start: Start, options: CandidateOptions) -> None:
        super().__init__(start, options)
        head, size = self.trained_head(), self.tokenizer.size
        self.mask_id = self.tokenizer.require_mask_id()
        self._mask = re.compile(rf"\[MASK\]|{re.escape(self.tokenizer.pieces[self.mask_id])}")
        head = head.with_settings(next_sentence=False, top_k=min(options.top_k, size))
        self.task = self.build(MaskFilling, head)

    @classmethod
    def data_flags(cls, data: Any, eval_data: Any) -> dict[str, Any]:
        if (
            isinstance(data, list | tuple)
            and data
            and all(isinstance(d, os.PathLike) for d in data)
        ):
            data = ",".join(map(os.path.expanduser, data))
        train, dev = sources(data, eval_data)
        return {"corpus": train or dev, "eval_file": dev, "do_eval": True}

    def problem(self, item: Input) -> str | None:
        if isinstance(item, str) and item.strip() and not self._mask.search(item):
            return "has no [MASK] to fill. For a vector instead, use --pooling or bert.Embedder."
        return super().problem(item)

    def run(self, chunk: list[Any]) -> list[Filling]:
        masks = self._encode(chunk)
        if not len(masks.firsts.values):
            return [Filling([], []) for _ in chunk]
        best = self.forward(self.task.encode(masks))["masked_lm"]
        ids, scores = best["mask_ids"].values, best["mask_scores"].values
        words = {index: self.tokenizer.decode([index]).strip() for index in np.unique(ids).tolist()}
        guesses = (
            [Guess(words[index], score, index) for index, score in zip(*row, strict=True)]
            for row in zip(ids.tolist(), decimals(scores), strict=True)
        )
        found = ([Mask(*m.span(), next(guesses)) for m in self._mask.finditer(t)] for t in chunk)
        return [Filling([mask.candidates[0].word for mask in own], own) for own in found]

    def _encode(self, texts: list[str]) -> Words:
        """The masks are the words to read. Each takes the space before it, as a word would."""
        split = [self._mask.split(text) for text in texts]
        parts = self.tokenizer.encode(part.rstrip() for own in split for part in own)
        ends = np.cumsum(list(map(len, split)))  # of each text, in parts
        places = np.delete(parts.bounds[1:], ends - 1)
        masks = Ragged(places + np.arange(len(places)), np.r_[0, ends - 1 - np.arange(len(ends))])
        values = np.insert(parts.values, places, self.mask_id)
        ids = Ragged(values, parts.bounds[np.r_[0, ends]] + masks.bounds)
        return Words(self.tokenizer, ids, masks)
