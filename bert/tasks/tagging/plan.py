"""`run_tagger`: reads and checks every file first, then trains, evaluates and predicts."""

import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.errors import UserError, listed, quoted
from bert.files.frames import Source
from bert.report.blocks import Panel
from bert.report.inputs import describe
from bert.tables.conll import Sentence, read_sentences
from bert.tables.holding_out import Split
from bert.tasks.classification.metrics import class_scores
from bert.tasks.job import Job
from bert.tasks.own_data import read_own_data
from bert.tasks.recipes import suited_recipe
from bert.tasks.stages import Plan, as_eval_results
from bert.tasks.tagging.entities import (
    ambiguous,
    complete_tags,
    entity_scores,
    has_scheme,
    meaning,
    mentions,
    spellings,
)
from bert.tasks.tagging.network import Tagged, TaggerNetwork, TaggerSettings
from bert.tasks.tagging.options import TaggerOptions
from bert.tasks.tagging.report import tagger_findings
from bert.text.words import Words
from bert.training.recipe import Recipe
from bert.training.trainer import Evaluation, Scores

logger = logging.getLogger(__name__)

Sentences = Split[Sentence]  # a sentence's label is the tags that it has


def plan_tagger(job: Job, options: TaggerOptions) -> Plan:
    splits, held_out = read_own_data(job, options, functools.partial(_read, options))
    settings = TaggerSettings(held_out=held_out, reading=_reading(job, options))
    head = job.trained_head or Head("tagger", _labels(job, splits["train"]), settings=settings)
    splits = {name: _checked(name, split, head.labels) for name, split in splits.items()}
    tokenizer = job.start.tokenizer
    words = {n: Words.encode(tokenizer, [s.words for s in own.rows]) for n, own in splits.items()}
    length = job.suited_length({name: own.lengths for name, own in words.items()})
    inputs = [
        describe(name, splits[name].path, tokenizer, [own.ids], own.lengths, length, True)
        for name, own in words.items()
    ]
    task = job.build(TaggerNetwork, head.with_settings(max_seq_length=length))

    def training() -> tuple[Examples, Recipe]:
        examples = task.encode(words["train"], _tags(splits["train"]))
        return examples, suited_recipe(options, len(examples), job.start.config, "dev" in splits)

    def predict() -> None:
        forward = job.forward(task, options.predict_batch_size)
        results = task.decode(words["test"], forward(task.encode(words["test"]), "Predicting"))
        record = functools.partial(_record, with_entities=has_scheme(head.labels))
        job.run.write_predictions(map(record, splits["test"].rows, results))

    dev = _evaluation(job, task, splits["dev"], words["dev"]) if "dev" in splits else None
    return Plan(task, "Tagger", inputs, training, dev, predict)


def _reading(job: Job, options: TaggerOptions) -> dict[str, str]:
    if stored := job.run.resumed():
        return stored["head"]["settings"].get("reading", {})
    names = "word_column", "tag_column", "tag_names"
    return {name: value for name, value in options.given().items() if name in names}


def _read(options: TaggerOptions, source: Source, name: str) -> Sentences:
    sentences = read_sentences(
        source,
        options.encoding,
        labelled=name != "test",
        word_column=options.word_column,
        tag_column=options.tag_column,
        tag_names=options.listed_tags,
    )
    texts = [" ".join(sentence.words) for sentence in sentences]
    labels = [tuple(sorted(set(sentence.tags or ()))) for sentence in sentences]
    return Split(str(source), sentences, texts, labels)


def _tags(split: Sentences) -> list[list[str]]:
    return [sentence.tags or [] for sentence in split.rows]


def _labels(job: Job, train: Sentences) -> tuple[str, ...]:
    """Those of the checkpoint's head if it is for the same tags, so that it trains further."""
    seen, old = set().union(*train.labels), job.start.head("tagger")
    labels = complete_tags(seen)
    if len(set(map(meaning, seen))) < 2:
        raise UserError(f"{train.path}: every word has the same tag, so there is nothing to learn.")
    if has_scheme(labels):
        _refuse(train, ambiguous(seen), "has a prefix at either end. Write all as B-TYPE.")
    else:  # case tells tags apart in some such sets, so none are merged
        first = {label.casefold(): label for label in reversed(labels)}
        for twin in (label for label in labels if first[label.casefold()] != label):
            problem = f"differs only in case from {quoted(first[twin.casefold()])}."
            _refuse(train, {twin}, f"{problem} Spell them alike, or give them different names.")
    own = spellings([*seen, *labels], old.labels) if old else {}
    if old and set(map(own.get, seen)) <= set(old.labels) <= set(map(own.get, labels)):
        labels = old.labels
    score = "entity F1" if has_scheme(labels) else "word accuracy, as they have no B- or I-"
    logger.info(f"The tags are {listed(labels)}. They are scored by {score}.")
    return labels


def _checked(name: str, split: Sentences, labels: Sequence[str]) -> Sentences:
    """With its tags spelt as the model's `labels` are."""
    seen = set().union(*split.labels)
    own = spellings(seen, labels)
    if name == "test":  # running text looks like columns, of which only the first word is read
        if split.rows[0].is_guessed and seen.isdisjoint({*own, "O", "_"}):
            raise UserError(
                f"{split.path}: its lines hold several words, and end in none of the model's "
                "tags. Put one word on each line, with a blank line after each sentence."
            )
        return split
    problem = f"is not among the model's tags ({listed(labels)})."
    if name == "train":
        problem = "is neither O nor of the form B-TYPE, as the other tags are."
    _refuse(split, seen - set(own), problem)
    rows = [dataclasses.replace(s, tags=[own[tag] for tag in s.tags or ()]) for s in split.rows]
    if changed := [f"{tag} as {own[tag]}" for tag in sorted(seen) if own[tag] != tag]:
        logger.info(f"{split.path}: reading {listed(changed)}.")
    counts = Counter(tag for row in rows for tag in row.tags or ()).most_common()
    logger.info(f"Words by tag ({name}): {listed([f'{tag} {n:,}' for tag, n in counts])}.")
    return dataclasses.replace(split, rows=rows)


def _refuse(split: Sentences, tags: set[str], problem: str) -> None:
    for sentence in split.rows:
        for line, tag in zip(sentence.lines, sentence.tags or (), strict=True):
            if tag in tags:
                raise UserError(f"{split.path}, line {line}: tag {quoted(tag)} {problem}")


def _evaluation(job: Job, task: TaggerNetwork, split: Sentences, words: Words) -> Evaluation:
    gold, has_entities = _tags(split), has_scheme(task.head.labels)
    examples, truth = task.encode(words, gold), task.indices(gold)
    forward = job.forward(task, job.options.eval_batch_size)

    def score() -> Scores:
        results = task.decode(words, forward(examples, "Evaluating"))
        tags = [result.tags for result in results]
        predicted = task.indices(tags)
        if has_entities:
            metrics, by_class = entity_scores(gold, tags)
        else:
            metrics, by_class = {}, class_scores(task.head, truth, predicted)
        losses = np.concatenate([result.losses for result in results])
        weights = examples.targets["tag"].weights.values
        metrics["accuracy"] = float(np.mean(truth == predicted))
        metrics["loss"] = float(losses @ weights / max(weights.sum(), 1))

        def explain() -> list[Panel]:
            job.run.write_json("class_scores.json", by_class)
            return tagger_findings(split.path, split.rows, results, by_class, has_entities)

        return Scores(as_eval_results(metrics), explain)

    return Evaluation(score, "eval_f1" if has_entities else "eval_accuracy", examples.fingerprint)


def _record(sentence: Sentence, result: Tagged, with_entities: bool) -> dict[str, Any]:
    entities = mentions(sentence.words, result.tags, result.scores) if with_entities else []
    return {"words": sentence.words, "tags": result.tags, "entities": entities}
