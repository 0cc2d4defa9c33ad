"""A classifier's scores, with what it takes to trust them: intervals, baselines and caveats."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert.checkpoints.head import Head
from bert.errors import counted
from bert.ragged import blocks, decimals
from bert.report.blocks import Cards, Cell, Estimate, Listing, Panel
from bert.report.charts import spelt
from bert.tables.rows import Rows
from bert.tasks.caveats import overlap_notes
from bert.tasks.classification import metrics
from bert.tasks.classification.report import classifier_findings, highest, least_probabilities
from bert.tasks.classification.score_file import ScoreFile, ScoreTable
from bert.tasks.intervals import figure
from bert.tasks.seen_texts import text_hashes
from bert.training.run.folder import Run
from bert.training.trainer import Scores

logger = logging.getLogger(__name__)

_PARTS = 100  # of the rows, for the jackknife
_FAR = 5  # times the median error: about 3.4 deviations, if errors are normal


@dataclasses.dataclass(frozen=True)
class Scored:
    rows: Rows
    scores: ScoreTable  # probabilities [N, C], or a regression's [N, 1]
    loss: float
    train: Rows | None = None  # what the scored model trained on; with `folds`, all rows
    chose_model: bool = False  # these rows also picked the step, or the probe over fine-tuning
    tuned: bool = False  # these rows also set the temperature or thresholds
    folds: np.ndarray | None = None  # each row's fold, if the scores are out-of-fold
    before_refit: bool = False  # the model was then trained again on all rows
    seen: np.ndarray | None = None  # hashes of the texts that it trained on besides `train`


@dataclasses.dataclass(frozen=True)
class _Contender:
    key: str  # what follows a metric's name in eval_results.txt
    title: str
    compared: metrics.Comparison


def measured(head: Head, names: Sequence[str], scored: Scored) -> dict[str, float]:
    """For each evaluation in training. Rows that also occur in training are left out."""
    new = _without(scored, _is_seen(scored))
    return metrics.measure_all(names, head, _labels(head, new.rows), new.scores) | {
        "loss": scored.loss
    }


def assessed(run: Run, head: Head, names: Sequence[str], scored: Scored) -> Scores:
    """The final scores, which it logs. `names[0]` is the headline."""
    is_seen = _is_seen(scored)
    new, goal = _without(scored, is_seen), names[0]
    is_ordered = metrics.label_values(head) is not None
    names = list(dict.fromkeys([*names, *["mae"] * is_ordered]))
    model = _compared(head, new.rows, metrics.decide_all(head, new.scores))
    contenders, notes = [_Contender("", "This model", model)], _caveats(scored, is_seen)
    if new is not scored:
        compared = _compared(head, scored.rows, metrics.decide_all(head, scored.scores))
        contenders.append(_Contender("_all_rows", "With the rows seen in training", compared))
    if scored.train and not is_seen.all():
        contenders += _baselines(head, goal, new, notes)
    if is_ordered:
        notes.append(
            "If the labels are steps of a scale, MAE is the mean distance from the true one, and "
            "--problem_type=regression on their numbers trains the model to miss by little."
        )

    results, table = {}, []
    for each in contenders:
        row: dict[str, Cell] = {"Model": each.title}
        for name in names:
            row[spelt(name)] = score = each.compared.score(name)
            if name == goal or not each.key:
                results[name + each.key] = score
            if len(new.rows) > 1 and not is_seen.all() and each.key != "_all_rows":
                interval = each.compared.interval(name)
                row[spelt(name)] = Estimate(score, str(interval))
                results |= {} if each.key else interval.named(name)
        table.append(row)
    if head.problem_type != "regression":
        results["ece"] = metrics.calibration(head, model.truth, new.scores).error
    results["loss"] = scored.loss
    if is_seen.any():
        counts = {"new_rows": int(np.sum(~is_seen)), "seen_rows": int(is_seen.sum())}
        results = counts | results if is_seen.all() else results | counts

    kind = "training" if is_seen.all() else "evaluation" if scored.folds is None else "out-of-fold"
    title = f"Scores on {counted(len(new.rows), f'{kind} row')}"
    if is_seen.all():
        logger.warning(notes[0])
    lines = [f"{row['Model']}: {spelt(goal)} {_spoken(row[spelt(goal)])}" for row in table]
    logger.info("\n  ".join([f"{title} of {new.rows.path}:", *lines, *notes[int(is_seen.all()) :]]))

    def explain() -> list[Panel]:
        if head.problem_type != "regression":
            run.write_json("class_scores.json", metrics.outcome_scores(head, model.outcomes))
        ranges = ["The ranges are 95% intervals."] * (f"{goal}_low" in results)
        panels: list[Panel] = [Listing(title, table, notes + ranges)]
        panels += classifier_findings(head, new.rows, new.scores)
        if scored.folds is not None:
            cards = map(_card, suspects(head, scored))
            panels.append(Cards("Labels that are probably wrong", cards, scored.rows.path))
        return panels

    return Scores(results, explain)


def suspects(head: Head, scored: Scored) -> list[dict[str, Any]]:
    """Rows whose labels the out-of-fold scores contradict, the least believable first.

    `probability` is that of the suggested label, and `label_probability` that of the row's own.
    Thresholds are ignored, since they favour rare labels that are not the likeliest.
    """
    rows, scores, truth = scored.rows, scored.scores, _labels(head, scored.rows)
    plain: Head = Head(head.kind, head.labels, head.problem_type)
    predicted = metrics.decide_all(plain, scores)
    if head.problem_type == "regression":
        errors = np.abs(predicted - truth)
        order, chances = highest(errors, errors > _FAR * np.median(errors)), {}
    else:
        own = least_probabilities(truth, scores)
        order = highest(-own, metrics.Comparison(plain, truth, predicted).is_wrong)
        chances = {"probability": least_probabilities(predicted, scores), "label_probability": own}
    return [
        {
            "line": rows.lines[row],
            "text": rows.first[row],
            **({"text_pair": rows.second[row]} if rows.second else {}),
            "label": (rows.labels or [])[row],
            "suggested_label": metrics.classifications(plain, scores[row : row + 1])[0].label,
            **{name: decimals(values[row]) for name, values in chances.items()},
        }
        for row in order.tolist()
    ]


def _labels(head: Head, rows: Rows) -> Any:
    return metrics.label_array(head, rows.labels, len(rows))


def _compared(head: Head, rows: Rows, predicted: Any) -> metrics.Comparison:
    return metrics.Comparison(head, _labels(head, rows), predicted, _PARTS)


def _is_seen(scored: Scored) -> np.ndarray:
    """Whether each row's text is among those that its model trained on."""
    hashes, folds = text_hashes(scored.rows.texts), scored.folds
    seen = [hashes[:0] if scored.seen is None else scored.seen]
    if folds is not None:
        texts, places = np.unique(hashes, return_inverse=True)
        one_fold = np.zeros(len(texts), int)
        one_fold[places] = folds
        seen.append(hashes[folds != one_fold[places]])
    elif scored.train:
        seen.append(text_hashes(scored.train.texts))
    return np.isin(hashes, np.concatenate(seen))


def _without(scored: Scored, is_seen: np.ndarray) -> Scored:
    """The same object, if no row or every row would go."""
    if is_seen.all() or not is_seen.any():
        return scored
    scores = ScoreFile(scored.scores.shape[1])
    for rows in blocks(scored.scores.shape):
        scores.append(scored.scores[rows][~is_seen[rows]].astype(np.float32))
    kept = scored.rows.take(np.flatnonzero(~is_seen).tolist())
    folds = None if scored.folds is None else scored.folds[~is_seen]
    return dataclasses.replace(scored, rows=kept, scores=scores, folds=folds)


def _baselines(head: Head, goal: str, scored: Scored, notes: list[str]) -> list[_Contender]:
    """Each learns from the rows that the model did. Adds to `notes` what was left out."""
    from bert.tasks.classification import baselines

    rows, folds, is_score = scored.rows, scored.folds, head.problem_type == "regression"
    splits = [(scored.train or rows, np.arange(len(rows)))]
    if folds is not None and folds.min() < folds.max():
        masks = (folds == fold for fold in np.unique(folds))
        splits = [(rows.take(np.flatnonzero(~own).tolist()), np.flatnonzero(own)) for own in masks]
    is_balanced = goal.endswith(("f1", "balanced_accuracy", "matthews"))
    constant: dict[int, Any] = {}
    linear: dict[int, Any] = {}
    for train, places in splits:
        own = rows.take(places.tolist())
        constant |= dict.fromkeys(places, baselines.constant(head, train))
        answers = baselines.tfidf(head, train, own, is_balanced)
        linear |= dict(zip(places, answers.labels, strict=True))
    if answers.limits:
        notes.append(f"To save time, TF-IDF learned from {answers.limits}.")

    def contender(key: str, title: str, by_row: dict[int, Any]) -> _Contender:
        labels = [by_row[row] for row in range(len(rows))]
        return _Contender(key, title, _compared(head, rows, metrics.label_array(head, labels, 0)))

    plain = ("_mean", "Mean score") if is_score else ("_majority", "Majority class")
    method = "ridge" if is_score else "balanced logistic" if is_balanced else "logistic"
    return [
        contender(*plain, constant),
        contender("_tfidf", f"TF-IDF with {method} regression", linear),
    ]


def _caveats(scored: Scored, is_seen: np.ndarray) -> list[str]:
    is_checked = scored.train is not None or scored.seen is not None
    notes = overlap_notes(scored.rows.path, scored.rows.lines, is_seen if is_checked else None)
    uses = {"chose the model": scored.chose_model, "tuned its probabilities": scored.tuned}
    if used := " and ".join(filter(uses.get, uses)):
        notes.append(f"The same rows {used}, so new rows may score a little lower.")
    if scored.before_refit:
        notes.append("The scores are from before the model was trained again on all rows.")
    return notes


def _spoken(cell: Any) -> str:
    if isinstance(cell, Estimate):
        return f"{figure(cell.value)} (95% interval {cell.interval})"
    return figure(cell)


def _card(suspect: dict[str, Any]) -> dict[str, Cell]:
    def shown(label: Any, probability: float | None) -> Cell:
        label = (", ".join(label) or "(none)") if isinstance(label, list | tuple) else label
        return label if probability is None else f"{label} ({probability:.1%})"

    return {
        f"Line {suspect['line']}": suspect["text"],
        **({"Second text": suspect["text_pair"]} if "text_pair" in suspect else {}),
        "Label": shown(suspect["label"], suspect.get("label_probability")),
        "Suggested": shown(suspect["suggested_label"], suspect.get("probability")),
    }
