"""`run_tagger`: reads and checks every file first, then trains, evaluates and predicts."""

import dataclasses
import functools
import logging
from collections.abc import Collection
from typing import Any

import numpy as np

from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files.conll import Sentence, read_sentences
from bert.jobs.options import TaggerOptions
from bert.jobs.own_data import held_out_settings, require_files, write_json, write_json_lines
from bert.report.inputs import describe
from bert.report.run import Report
from bert.report.spans import tagger_findings
from bert.tasks.classification.metrics import class_scores
from bert.tasks.rows import Rows, hold_out, listed, quoted
from bert.tasks.tagging.entities import complete_tags, entity_scores, has_scheme, mentions
from bert.tasks.tagging.task import Tagged, Tagger
from bert.text.fitting import covering_length
from bert.text.tokenizer import warn_if_many_unknown
from bert.text.words import Words
from bert.training.forward import Forward
from bert.training.job import Job
from bert.training.recipe import suited_recipe
from bert.training.trainer import Evaluation

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Split:
    path: str
    sentences: list[Sentence]

    @property
    def tags(self) -> list[list[str]]:
        return [sentence.tags or [] for sentence in self.sentences]

    def check_tags(self, known: Collection[str], problem: str) -> None:
        for sentence in self.sentences:
            for line, tag in zip(sentence.lines, sentence.tags or (), strict=True):
                if tag not in known:
                    raise UserError(f"{self.path}, line {line}: tag {quoted(tag)} {problem}")

    def hold_out(self, share: float, seed: int) -> list["_Split"]:
        """As rows with several labels, numbered by their place in `sentences`."""
        texts = [" ".join(sentence.words) for sentence in self.sentences]
        labels = [tuple(sorted(set(tags))) for tags in self.tags]
        rows = Rows(self.path, list(range(len(texts))), texts, labels=labels)
        return [
            _Split(self.path, [self.sentences[index] for index in part.lines])
            for part in hold_out(rows, share, seed)
        ]


def run_tagger(options: TaggerOptions) -> None:
    job = Job(options, "tagger", [options.train_file, options.eval_file, options.predict_file])
    head, splits = _read_splits(options, job)
    tokenizer, words = job.start.tokenizer, {}
    for name, split in splits.items():
        words[name] = Words.encode(tokenizer, [sentence.words for sentence in split.sentences])
        warn_if_many_unknown(tokenizer, words[name].ids, f"{split.path} ({name})")
    if options.do_train:
        default = covering_length(words["train"].lengths)
    else:  # so that no sentence's tags depend on the other sentences
        default = max(covering_length(each.lengths, share=1) for each in words.values())
    length = job.max_length(default)
    settings = {**head.settings, "max_seq_length": length}
    facts = [
        describe(name, splits[name].path, tokenizer, [own.ids], own.lengths, length, True)
        for name, own in words.items()
    ]
    task = job.build(Tagger, dataclasses.replace(head, settings=settings))
    evaluator = _Evaluator(job, task, words["dev"], splits["dev"]) if "dev" in splits else None

    with Report(job, "Tagger", facts) as report:
        if options.do_train:
            examples = task.encode(words["train"], splits["train"].tags)
            recipe = suited_recipe(options, len(examples), job.start.config, bool(evaluator))
            goal = "eval_f1" if has_scheme(head.labels) else "eval_accuracy"
            evaluation = None
            if evaluator:
                evaluation = Evaluation(evaluator.metrics, goal, evaluator.examples.fingerprint)
            job.train(task, examples, recipe, evaluation)
        if evaluator:
            report.add(evaluator.metrics(report))
        if options.do_eval:
            job.write_results(report.metrics)
        if options.do_predict:
            forward = job.forward(task, options.predict_batch_size)
            results = task.decode(words["test"], forward(task.encode(words["test"]), "Predicting"))
            record = functools.partial(_record, with_entities=has_scheme(head.labels))
            path = job.run.path("predictions.jsonl")
            write_json_lines(path, map(record, splits["test"].sentences, results))
            logger.info(f"Wrote the tags of {len(results):,} sentences to {path}.")


def _read_splits(options: TaggerOptions, job: Job) -> tuple[Head, dict[str, _Split]]:
    """Those of train, dev and test that the run needs, and the head for them."""

    def read(path: Any, labelled: bool = True) -> _Split:
        return _Split(path, read_sentences(path, options.encoding, labelled=labelled))

    require_files(options)
    held_out = held_out_settings(options, job.trained_head)
    splits = {"train": read(options.train_file)} if options.do_train or held_out else {}
    head = None if options.do_train else job.start.named_head("tagger")
    if not head:
        labels = _labels(splits["train"], job.start.head("tagger"))
        head = Head("tagger", labels, settings={"held_out": held_out})
    if held_out:
        parts = splits["train"].hold_out(held_out["share"], held_out["seed"])
        splits["train"], splits["dev"] = parts
        count = len(splits["dev"].sentences)
        logger.info(f"Holding out {count:,} sentences of {options.train_file} for evaluation.")
    elif options.eval_file and (options.do_train or options.do_eval):
        splits["dev"] = read(options.eval_file)
    if "dev" in splits:
        known = {*head.labels, *complete_tags(head.labels)}
        splits["dev"].check_tags(known, f"is not among the model's tags ({listed(head.labels)}).")
    if options.do_predict:
        splits["test"] = read(options.predict_file, labelled=False)
        _check_columns(splits["test"], head)
    return head, splits


def _check_columns(test: _Split, head: Head) -> None:
    """Running text looks like columns, of which only the first word would be read."""
    last_cells = {tag for sentence in test.sentences for tag in sentence.tags or ()}
    if last_cells and last_cells.isdisjoint({*head.labels, "O", "_"}):
        raise UserError(
            f"{test.path}: its lines hold several words, and end in none of the model's tags. Put "
            "one word on each line, with a blank line after each sentence."
        )


def _labels(train: _Split, old: Head | None) -> tuple[str, ...]:
    """Those of the checkpoint's head if it is for the same tags, so that it trains further."""
    seen = set[str]().union(*train.tags)
    if len(seen) < 2:
        raise UserError(f"{train.path}: every word has the same tag, so there is nothing to learn.")
    labels = complete_tags(seen)
    train.check_tags(set(labels), "is neither O nor of the form B-TYPE, as the other tags are.")
    if old and seen <= set(old.labels) <= set(labels):
        labels = old.labels
    score = "entity F1" if has_scheme(labels) else "word accuracy, as they have no B- or I-"
    logger.info(f"The tags are {listed(labels)}. They are scored by {score}.")
    return labels


class _Evaluator:
    def __init__(self, job: Job, task: Tagger, words: Words, split: _Split) -> None:
        self.job, self.task, self.words, self.split = job, task, words, split
        self.tags = split.tags
        self.examples = task.encode(words, self.tags)

    @functools.cached_property
    def forward(self) -> Forward:
        return self.job.forward(self.task, self.job.options.eval_batch_size)

    def metrics(self, report: Report | None = None) -> dict[str, float]:
        task, target = self.task, self.examples.targets["tag"]
        results = task.decode(self.words, self.forward(self.examples, "Evaluating"))
        tags = [result.tags for result in results]
        truth, predicted = task.indices(self.tags), task.indices(tags)
        if has_entities := has_scheme(task.head.labels):
            metrics, by_class = entity_scores(self.tags, tags)
        else:
            metrics, by_class = {}, class_scores(task.head, truth, predicted)
        if report:
            path, sentences = self.split.path, self.split.sentences
            report.add({}, tagger_findings(path, sentences, results, by_class, has_entities))
        if report and self.job.options.do_eval:
            write_json(self.job.run.path("class_scores.json"), by_class)
        losses, weights = np.concatenate([each.losses for each in results]), target.weights.values
        loss = float(losses @ weights / max(weights.sum(), 1))
        metrics |= {"accuracy": float(np.mean(truth == predicted)), "loss": loss}
        return {f"eval_{name}": value for name, value in metrics.items()} | {"loss": loss}


def _record(sentence: Sentence, result: Tagged, with_entities: bool) -> dict[str, Any]:
    entities = mentions(sentence.words, result.tags, result.scores) if with_entities else []
    return {"words": sentence.words, "tags": result.tags, "entities": entities}
