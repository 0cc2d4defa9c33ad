"""A tagger's scores: by the entities as the file gives them, and not as tokens can show them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert.errors import counted
from bert.report.blocks import Panel
from bert.tasks.caveats import choice_notes, headline, overlap_notes
from bert.tasks.classification.metrics import class_scores
from bert.tasks.intervals import ratio_interval
from bert.tasks.job import Job
from bert.tasks.seen_texts import read_seen, seen_before, text_hashes
from bert.tasks.stages import as_eval_results
from bert.tasks.tagging.data import Encoded, Sentences
from bert.tasks.tagging.entities import entity_scores
from bert.tasks.tagging.network import Tagged, TaggerNetwork
from bert.tasks.tagging.report import tagger_findings
from bert.training.trainer import Evaluation, Scores


def tagger_evaluation(
    job: Job, task: TaggerNetwork, splits: Mapping[str, Sentences], dev: Encoded
) -> Evaluation:
    """Rows that also occur in training are left out of the scores, unless all do."""
    scheme, split = task.scheme, splits["dev"]
    examples = task.encode(dev.units.tokens, dev.tags())
    goal = "f1" if scheme.has_entities else "accuracy"
    forward = job.forward(task, job.options.eval_batch_size)
    seen = None if job.options.do_train else read_seen(job)
    checks = dev.unit or task.head.settings.teacher  # a run that began without this goes on so
    if job.options.do_train and checks:
        trained = splits["train"].texts if "train" in splits else ()
        seen = np.r_[text_hashes(trained), seen_before(job, task.head)]
    is_seen = np.isin(text_hashes(split.texts), text_hashes(()) if seen is None else seen)
    every = np.ones(len(split), bool)
    scored = every if is_seen.all() else ~is_seen

    def measured() -> tuple[list[Tagged], dict[str, float], dict[str, dict[str, Any]]]:
        outputs = forward(examples, "Evaluating")
        results = task.decode(dev.texts, dev.units, outputs)
        metrics, by_class = _measure(task, dev, results, scored)
        weights = examples.targets["tag"].weights.values
        metrics["loss"] = float(outputs["tag"]["loss"].values @ weights / max(weights.sum(), 1))
        return results, metrics, by_class

    def in_training() -> Scores:
        varying = {name: value for name, value in measured()[1].items() if isinstance(value, float)}
        return Scores(as_eval_results(varying))

    def score() -> Scores:
        results, metrics, by_class = measured()
        if is_seen.any():
            metrics |= {"new_rows": int(np.sum(~is_seen)), "seen_rows": int(is_seen.sum())}
        if not scored.all():
            metrics[f"{goal}_all_rows"] = _measure(task, dev, results, every)[0][goal]
        lines = [(row.lines or [0])[0] for row in dev.rows]
        notes = overlap_notes(split.path, lines, None if seen is None else is_seen)
        notes += choice_notes(job, examples.fingerprint)
        title = f"Scores on {counted(scored.sum(), 'row')} of {split.path}"
        summary = headline(title, metrics, goal, notes, is_misleading=bool(is_seen.all()))

        def explain() -> list[Panel]:
            job.run.write_json("class_scores.json", by_class)
            rows, own = _among(dev.rows, scored), _among(results, scored)
            return [summary, *tagger_findings(split.path, rows, own, by_class, scheme)]

        return Scores(as_eval_results(metrics), explain)

    return Evaluation(score, f"eval_{goal}", examples.fingerprint, in_training=in_training)


def _measure(
    task: TaggerNetwork, dev: Encoded, results: Sequence[Tagged], chosen: np.ndarray
) -> tuple[dict[str, float], dict[str, dict[str, Any]]]:
    """The chosen rows' scores: over all, and for each type or plain tag."""
    scheme, results = task.scheme, _among(results, chosen)
    metrics: dict[str, float] = {}
    if scheme.has_entities:
        truth = _among(dev.entities, chosen)
        found = [scheme.entities(result.tags, result.offsets) for result in results]
        metrics, by_class = entity_scores(truth, found)
        pairs = zip(truth, found, strict=True)
        counts = [(2 * len({*a} & {*b}), len(a) + len(b)) for a, b in pairs]
        metrics |= ratio_interval(*np.transpose(counts)).named("f1")
    if dev.rows[0].text is not None:
        for name in "overlapping", "cut":
            alignments = _among(dev.alignments, chosen)
            metrics[f"{name}_spans"] = sum(len(getattr(each, name)) for each in alignments)
        return metrics, by_class
    tags, sizes = _among(dev.word_tags, chosen), [len(result.tags) for result in results]
    true, given = task.indices(tags), task.indices(result.tags for result in results)
    metrics["accuracy"] = float(np.sum(true == given) / max(len(true), 1))
    if not scheme.has_entities:
        right = np.bincount(np.repeat(np.arange(len(sizes)), sizes), true == given, len(sizes))
        metrics |= ratio_interval(right, sizes).named("accuracy")
        by_class = class_scores(task.head, true, given)
    return metrics, by_class


def _among(rows: Sequence[Any], chosen: np.ndarray) -> list[Any]:
    return list(itertools.compress(rows, chosen))
