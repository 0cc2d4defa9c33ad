"""A reranker is a classifier with one output. In training, a query chooses among its documents."""

import dataclasses
import re
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples
from bert.checkpoints.declarations import is_pooled
from bert.checkpoints.head import Head
from bert.checkpoints.start import SCORE, Start
from bert.checkpoints.tensors import Stored
from bert.errors import UserError, listed, quoted
from bert.runtime.forward import Forward
from bert.tasks.classification.network import ClassifierNetwork
from bert.tasks.groups import choice_losses, first_tokens, grouped, once_each
from bert.text.fitting import Texts

_KEPT_SETTINGS = "max_seq_length", "activation", "prompt"
_IRRELEVANT = re.compile(r"0(\.0)?|-1|false|no|neg(ative)?|no[nt][ _-]?.+|irrelevant|unrelated")


class RerankerNetwork(ClassifierNetwork):
    def pairs(self, queries: list[str], documents: list[str]) -> Texts:
        prompt = self.head.settings.prompt
        return Texts.encode(self.start.tokenizer, [prompt + each for each in queries], documents)

    def choices(self, texts: Texts, counts: np.ndarray) -> Examples:
        """Examples of `counts` pairs each, of which the first is the relevant one."""
        is_first = once_each(counts)
        target = first_tokens(is_first, is_first)
        return grouped(texts.cut(self.head.settings.train_length), counts, "label", target)

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        return {"label": self.classifier(self.vectors(batch, precision)).sum()}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        return {"label": choice_losses(logits["label"][:, 0], batch.targets["label"])}

    def relevance(self, forward: Forward, texts: Texts) -> np.ndarray:
        """Logits, which tell pairs apart where a sigmoid would give them all 1."""
        return forward(self.encode(texts))["label"].values[:, 0]


def as_reranker(start: Start, relevant_label: str | None) -> Start | None:
    """The model with one output, if its head can rank pairs.

    Of two classes, that output is the log-odds of the relevant one, so its sigmoid is that class's
    probability.
    """
    head, checkpoint = start.named_head("classifier"), start.checkpoint
    is_binary = head and head.problem_type == "single_label" and len(head.labels) == 2
    if relevant_label is not None and not (head and is_binary and relevant_label in head.labels):
        raise UserError(
            f"--relevant_label={quoted(relevant_label)} must be one of a classifier's two labels, "
            f"but this model has {listed(head.labels) if head else 'none'}."
        )
    if not (head and checkpoint and (is_binary or len(head.labels) == 1)) or is_pooled(head):
        return None
    if (columns := head.settings.get("columns")) and not columns.get("text_pair"):
        return None
    settings = {name: value for name, value in head.settings.items() if name in _KEPT_SETTINGS}
    if is_binary:
        signs = np.where(np.array(head.labels) == (relevant_label or _relevant(head)), 1, -1)
        names = "classifier/kernel", "classifier/bias"
        folded = {name: checkpoint.read(name) @ signs[:, None] for name in names}
        shapes = {name: values.shape for name, values in folded.items()}
        checkpoint = checkpoint.with_weights(Stored(shapes, folded.__getitem__))
    if head.problem_type != "regression":
        settings["activation"] = "sigmoid"
    own = Head("classifier", SCORE, "regression", settings)
    return dataclasses.replace(start, checkpoint=dataclasses.replace(checkpoint, head=own))


def _relevant(head: Head) -> str:
    others = [label for label in head.labels if not _IRRELEVANT.fullmatch(label.casefold())]
    if len(others) != 1:
        raise UserError(
            f"Which of the model's labels, {listed(head.labels)}, means relevant? Name it with "
            "--relevant_label."
        )
    return others[0]
