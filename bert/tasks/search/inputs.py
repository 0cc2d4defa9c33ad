"""How much of the queries and documents a model reads, judged by a sample of them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bert.batch import LONG_ROW
from bert.report.inputs import Facts, describe
from bert.tasks.job import Job
from bert.text.fitting import Texts, covering_length, report_cut

_SAMPLE_SIZE = 2000


class Sample(NamedTuple):
    path: str
    name: str
    texts: Texts
    total: int  # of which these are some


def spaced(count: int) -> np.ndarray:
    """The indices of a sample of so many."""
    return np.arange(0, count, count // _SAMPLE_SIZE + 1)


def described(samples: Iterable[Sample], length: int) -> list[Facts]:
    facts = []
    for path, name, texts, total in samples:
        name += f", a sample of the {total:,}" * (len(texts.first) < total)
        report_cut(f"{path} ({name})", texts.lengths, length, "--max_seq_length sets the length.")
        parts = texts.first, texts.second
        facts.append(describe(name, path, texts.tokenizer, parts, texts.lengths, length))
    return facts


def training_length(job: Job, sample: Sample, length: int) -> int:
    """A few long texts would set the memory of every step, so by default training cuts them."""
    covering = min(covering_length(sample.texts.lengths), LONG_ROW)
    return length if job.options.max_seq_length else min(length, covering)


def example_length(length: int, *parts: tuple[Sample, int]) -> tuple[float, float]:
    """The mean and the deviation of the tokens in an example with so many texts of each sample."""
    cut = [(np.minimum(sample.texts.lengths, length), count) for sample, count in parts]
    return sum(n * own.mean() for own, n in cut), sum(n * own.var() for own, n in cut) ** 0.5
