"""`run_tagger`: reads and checks every file first, then trains, evaluates and predicts."""

import dataclasses
import functools
import logging
from collections.abc import Collection
from typing import Any

import numpy as np

from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.errors import UserError, listed, quoted
from bert.files.conll import Sentence, read_sentences
from bert.jobs.options import TaggerOptions
from bert.jobs.own_data import read_own_data
from bert.jobs.stages import as_eval_results, run_stages
from bert.report.blocks import Block
from bert.report.inputs import describe
from bert.report.spans import tagger_findings
from bert.tasks.classification.metrics import class_scores
from bert.tasks.holding_out import Split
from bert.tasks.tagging.entities import complete_tags, entity_scores, has_scheme, mentions
from bert.tasks.tagging.task import Tagged, Tagger
from bert.text.words import Words
from bert.training.job import Job
from bert.training.recipe import Recipe, suited_recipe
from bert.training.trainer import Evaluation, Scores

logger = logging.getLogger(__name__)

Sentences = Split[Sentence]  # a sentence's label is the tags that it has


def run_tagger(options: TaggerOptions) -> None:
    job = Job(options, "tagger", [options.train_file, options.eval_file, options.predict_file])
    splits, settings = read_own_data(job, options, functools.partial(_read, options.encoding))
    head = job.trained_head or Head("tagger", _labels(job, splits["train"]), settings=settings)
    _check_against(head, splits)
    tokenizer = job.start.tokenizer
    words = {n: Words.encode(tokenizer, [s.words for s in own.rows]) for n, own in splits.items()}
    length = job.suited_length({name: own.lengths for name, own in words.items()})
    inputs = [
        describe(name, splits[name].path, tokenizer, [own.ids], own.lengths, length, True)
        for name, own in words.items()
    ]
    head = dataclasses.replace(head, settings=head.settings | {"max_seq_length": length})
    task = job.build(Tagger, head)

    def training() -> tuple[Examples, Recipe]:
        examples = task.encode(words["train"], _tags(splits["train"]))
        return examples, suited_recipe(options, len(examples), job.start.config, "dev" in splits)

    def predict() -> None:
        forward = job.forward(task, options.predict_batch_size)
        results = task.decode(words["test"], forward(task.encode(words["test"]), "Predicting"))
        record = functools.partial(_record, with_entities=has_scheme(head.labels))
        job.run.write_predictions(map(record, splits["test"].rows, results))

    dev = _evaluation(job, task, splits["dev"], words["dev"]) if "dev" in splits else None
    run_stages(job, task, "Tagger", inputs, training=training, evaluation=dev, predict=predict)


def _read(encoding: str, path: str, name: str) -> Sentences:
    sentences = read_sentences(path, encoding, labelled=name != "test")
    texts = [" ".join(sentence.words) for sentence in sentences]
    labels = [tuple(sorted(set(sentence.tags or ()))) for sentence in sentences]
    split = Split(path, sentences, texts, labels)
    if name == "train":
        if len(seen := _seen_tags(split)) < 2:
            raise UserError(f"{path}: every word has the same tag, so there is nothing to learn.")
        problem = "is neither O nor of the form B-TYPE, as the other tags are."
        _check_tags(split, set(complete_tags(seen)), problem)
    return split


def _tags(split: Sentences) -> list[list[str]]:
    return [sentence.tags or [] for sentence in split.rows]


def _seen_tags(split: Sentences) -> set[str]:
    return set().union(*split.labels)


def _check_tags(split: Sentences, known: Collection[str], problem: str) -> None:
    for sentence in split.rows:
        for line, tag in zip(sentence.lines, sentence.tags or (), strict=True):
            if tag not in known:
                raise UserError(f"{split.path}, line {line}: tag {quoted(tag)} {problem}")


def _labels(job: Job, train: Sentences) -> tuple[str, ...]:
    """Those of the checkpoint's head if it is for the same tags, so that it trains further."""
    seen, old = _seen_tags(train), job.start.head("tagger")
    labels = complete_tags(seen)
    if old and seen <= set(old.labels) <= set(labels):
        labels = old.labels
    score = "entity F1" if has_scheme(labels) else "word accuracy, as they have no B- or I-"
    logger.info(f"The tags are {listed(labels)}. They are scored by {score}.")
    return labels


def _check_against(head: Head, splits: dict[str, Sentences]) -> None:
    if "dev" in splits:
        known = {*head.labels, *complete_tags(head.labels)}
        _check_tags(splits["dev"], known, f"is not among the model's tags ({listed(head.labels)}).")
    # Running text looks like columns, of which only the first word would be read.
    last_cells = _seen_tags(splits["test"]) if "test" in splits else set()
    if last_cells and last_cells.isdisjoint({*head.labels, "O", "_"}):
        raise UserError(
            f"{splits['test'].path}: its lines hold several words, and end in none of the model's "
            "tags. Put one word on each line, with a blank line after each sentence."
        )


def _evaluation(job: Job, task: Tagger, split: Sentences, words: Words) -> Evaluation:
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

        def explain() -> list[Block]:
            job.run.write_json("class_scores.json", by_class)
            return tagger_findings(split.path, split.rows, results, by_class, has_entities)

        return Scores(as_eval_results(metrics), explain)

    return Evaluation(score, "eval_f1" if has_entities else "eval_accuracy", examples.fingerprint)


def _record(sentence: Sentence, result: Tagged, with_entities: bool) -> dict[str, Any]:
    entities = mentions(sentence.words, result.tags, result.scores) if with_entities else []
    return {"words": sentence.words, "tags": result.tags, "entities": entities}
