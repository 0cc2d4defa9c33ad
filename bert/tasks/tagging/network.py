"""A tag for each unit of a text, read at the unit's first token.

A long text becomes several examples, its windows. Each unit is a target in exactly one of them, so
the targets of all examples, end to end, are the units in their order.
"""

import bisect
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.nn.layers import Affine
from bert.nn.losses import class_losses
from bert.runtime.task import Task
from bert.tasks.own_data import OwnDataSettings
from bert.tasks.tagging.entities import Entity, Mention, find_entities, mentions
from bert.tasks.tagging.scheme import Scheme
from bert.tasks.tagging.units import Text, Unit, Units
from bert.text.tokenizer import without_surrogates
from bert.text.words import Span, Words


class TaggerSettings(OwnDataSettings, frozen=True):
    reading: dict[str, str] = msgspec.field(default_factory=dict)  # flags such as tag_column
    unit: Unit = ""


class Tagged(NamedTuple):
    """A text's result, word by word."""

    tags: list[str]
    scores: np.ndarray  # the probability of each tag
    offsets: list[Span]  # in characters of a text, or in words of a list


@dataclass(frozen=True)
class Tagging:
    words: list[str]
    tags: list[str]
    offsets: list[Span]  # of each word
    entities: list[Mention]  # none if the tags have no B- or I-


def tagging(text: Text, result: Tagged, scheme: Scheme) -> Tagging:
    tags, scores, offsets = result
    words = list(text)
    if isinstance(text, str):
        words = [without_surrogates(text[start:end]) for start, end in offsets]
    entities = mentions(text, tags, scores, offsets) if scheme.has_entities else []
    return Tagging(words, tags, offsets, entities)


class TaggerNetwork(Task):
    kind, settings_class = "tagger", TaggerSettings

    def add_layers(self) -> None:
        self.uses_pooler = self.model.config.family.heads_share_pooler
        self.tagger = self.output_layer(len(self.head.labels))
        self.scheme = Scheme(self.head.labels)
        # Only where we spelt the training tags is it known that each entity began with B-.
        self.finds_paths = self.scheme.has_entities and bool(self.head.settings.unit)

    def encode(self, words: Words, tags: Sequence[Sequence[str]] | None = None) -> Examples:
        """A tag that the head lacks adds no loss."""
        sequences, positions = words.in_windows(self.head.settings.max_seq_length)
        if tags is None:
            return Examples(sequences.ids, sequences.segments, {"tag": Labels.at(positions)})
        labels = self.indices(tags)
        target = Labels.at(positions, labels, (labels >= 0).astype(np.float32))
        return Examples(sequences.ids, sequences.segments, {"tag": target})

    def indices(self, tags: Iterable[Sequence[str]]) -> np.ndarray:
        """Of every tag among the head's labels, or -1."""
        index = dict(zip(self.head.labels, itertools.count()))
        return np.fromiter(map(index.get, itertools.chain(*tags), itertools.repeat(-1)), np.int32)

    def start_at_priors(self, examples: Examples) -> None:
        """Biases hardly move in fine-tuning, so the encoder would have to learn these."""
        labels = examples.targets["tag"].labels.values
        if labels.ndim == 1:
            counts = np.bincount(labels[labels >= 0], minlength=len(self.head.labels)) + 1
        else:  # a teacher's probabilities
            counts = labels.sum(0, float) + 1
        assert self.tagger.bias is not None
        self.tagger.bias.assign(np.float32(np.log(counts / counts.sum())))

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, Affine]:
        hidden = tf.cast(states["tag"], tf.float32)
        if self.uses_pooler:
            hidden = self.model.pooler(hidden)
        return {"tag": self.tagger(self.dropped(hidden, batch, "tag"))}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        return {"tag": class_losses(logits["tag"], batch.targets["tag"].labels)}

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, Any]:
        """If it will do, only each unit's best tag, since plain tags may be thousands."""
        values, loss = logits["tag"].sum(), self.losses(logits, batch)["tag"]
        if self.finds_paths:
            return {"tag": {"all": tf.nn.log_softmax(values), "loss": loss}}
        score = tf.reduce_max(tf.nn.softmax(values), axis=1)
        return {"tag": {"best": tf.argmax(values, 1, tf.int32), "score": score, "loss": loss}}

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        logits = self.padded_logits("tag", input_ids, input_mask, token_type_ids)
        return {"logits": logits, "scores": tf.nn.softmax(logits)}

    def decode(self, texts: Sequence[Text], units: Units, outputs: dict[str, Any]) -> list[Tagged]:
        rows = {n: units.places.with_values(own.values) for n, own in outputs["tag"].items()}
        if self.finds_paths:
            best = np.concatenate(list(map(self.scheme.best_path, rows["all"])))
            scores = np.exp(rows["all"].values[np.arange(len(best)), best])
        else:
            best, scores = rows["best"].values, rows["score"].values
        tags = units.places.with_values(np.array(self.head.labels, object)[best])
        by_unit = map(np.ndarray.tolist, tags), tags.with_values(scores), units.places
        return list(map(self._by_word, texts, *by_unit, units.is_inner))

    def _by_word(
        self, text: Text, tags: list[str], scores: np.ndarray, places: np.ndarray, inner: np.ndarray
    ) -> Tagged:
        """A list's word has the tag of its first unit. In a text, units that touch are one word if
        they are one entity, or have the same plain tag, or are one part outside any entity."""
        if not (self.head.settings.unit and tags):
            return Tagged(tags, scores, list(map(tuple, places.tolist())))
        entities = find_entities(tags) if self.scheme.has_entities else []
        if isinstance(text, str):
            owner = np.full(len(tags), -1) if self.scheme.has_entities else self.indices([tags])
            for number, (_, start, end) in enumerate(entities):
                owner[start:end] = number
            joins = (places[1:, 0] == places[:-1, 1]) & (owner[1:] == owner[:-1])
            joins &= inner[1:] | (owner[1:] >= 0)
        else:
            joins = places[1:, 0] == places[:-1, 0]
        bounds = np.flatnonzero(np.r_[True, ~joins, True])
        firsts, word_at = bounds[:-1], functools.partial(bisect.bisect_left, bounds)
        if self.scheme.has_entities:
            found = (Entity(name, word_at(start), word_at(end)) for name, start, end in entities)
            tags = self.scheme.tags((each for each in found if each.start < each.end), len(firsts))
        else:
            tags = [tags[first] for first in firsts]
        offsets = zip(places[firsts, 0].tolist(), places[bounds[1:] - 1, 1].tolist(), strict=True)
        return Tagged(tags, np.add.reduceat(scores, firsts) / np.diff(bounds), list(offsets))
