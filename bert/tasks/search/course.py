"""Scores the starting model and mines with it, and goes back to it if training does not help."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bert.checkpoints.layout import RUN_FILE
from bert.files import storage
from bert.files.json_files import json_line, read_json
from bert.report.blocks import Panel
from bert.report.charts import spelt
from bert.report.inputs import Facts
from bert.runtime.task import Task
from bert.tasks.caveats import headline, overlap_notes
from bert.tasks.intervals import ENDS, figure
from bert.tasks.job import Job
from bert.tasks.search.collection import Collection
from bert.tasks.search.data import DEV, HELD_OUT, SearchData, fingerprint, sized
from bert.tasks.search.matches import Matches
from bert.tasks.search.options import RANKINGS_FILE, START_FILE
from bert.tasks.search.results import Compared, Ranked
from bert.tasks.seen_texts import read_seen, seen_before, text_hashes, write_seen
from bert.tasks.stages import Plan
from bert.training.feed import Data
from bert.training.recipe import Recipe
from bert.training.trainer import Evaluation, Scores

logger = logging.getLogger(__name__)


class Judge(Protocol):
    """Runs the model. It may keep what it computes, so it serves for one set of weights."""

    def result(self, data: Any) -> Ranked | Compared: ...

    def mine(self, matches: Matches) -> np.ndarray:
        """A row of documents for each query that wants negatives."""


class SearchCourse:
    """Only held-out training queries decide. `has_start` says if the start can answer at all."""

    def __init__(
        self,
        job: Job,
        task: Task,
        splits: Mapping[str, SearchData],
        new_judge: Callable[[], Judge],
        matches: Matches | None,
        has_start: bool,
    ) -> None:
        self.job, self.task, self.splits, self.matches = job, task, splits, matches
        self.new_judge, self.has_start = new_judge, has_start
        self.scored = [name for name in (HELD_OUT, DEV) if name in splits]
        self.seen = read_seen(job)
        self.trained = list(splits["train"].texts if "train" in splits else ())
        if job.options.do_train:
            self.seen = np.r_[seen_before(job, None), text_hashes(self.trained)]
        self.before: dict[str, dict[str, float]] = {}
        self._verdict: list[str] = []
        self._judges: dict[int, Judge] = {}  # by `_state`, as the results are
        self._results: dict[tuple[int, str], Ranked | Compared] = {}
        self._start_state: int | None = None

    def plan(
        self, title: str, inputs: Sequence[Facts], training: Callable[[], tuple[Data, Recipe]]
    ) -> Plan:
        evaluation = None
        if self.scored:
            evaluation = Evaluation(self._final, self._goal(self.scored[0]), "", False, self._held)
        return Plan(
            self.task,
            title,
            inputs,
            training,
            evaluation,
            prepare=self._prepare,
            finish=self._finish,
        )

    def _prepare(self, _: object) -> None:
        """A run records what its start gave, to resume at once and with the same negatives."""
        run, record, key = self.job.run, None, ""
        self._start_state = self._state()
        write_seen(self.job, None, self.trained)
        if run.is_chief:
            key, path = storage.digest(run.path(RUN_FILE)), run.path(START_FILE)
            record = read_json(path) if run.resumed() and storage.exists(path) else None
        record = run.workers.chiefs_json(record if record and record.get("run") == key else {})
        scores, matches = record.get("scores", {}), self.matches
        for name in self.scored if self.has_start else ():
            own, goal = fingerprint(self.splits[name]), self._goal(name)
            if own not in scores:
                scores[own] = run.workers.chiefs_json(self._metrics(name))
            self.before[name] = scores[own]
            logger.info(f"Before training ({name}): {spelt(goal)} {figure(scores[own][goal])}")
        if matches and len(matches.wanting):
            if "negatives" not in record:
                logger.info("Mining hard negatives.")
                record["negatives"] = run.workers.chiefs_array(self._judge().mine(matches))
            matches.keep_mined(np.array(record["negatives"]))
        run.write(START_FILE, json_line(record | {"run": key, "scores": scores}))
        self._judges.clear()  # training needs no vectors

    def _finish(self) -> bool:
        if HELD_OUT not in self.before:
            return False
        goal, data = self._goal(HELD_OUT), self.splits[HELD_OUT].take(self._chosen(HELD_OUT))
        both = self.before[HELD_OUT], self.job.run.workers.chiefs_json(self._metrics(HELD_OUT))
        names = [name for name in both[0] if name == goal or name.startswith(f"{goal}_first_")]
        before, after = (np.mean([metrics[name] for name in names]) for metrics in both)
        subject = f"{spelt(goal)}, as a mean over the sizes," if names[1:] else spelt(goal)
        change = f"{subject} on the {sized(data)} held out went from {before:.4f} to {after:.4f}."
        if after > before:
            self._verdict = [f"With training, {change}"]
            logger.info(self._verdict[0])
            return False
        self._verdict = [
            f"Training did not help, so the starting model is kept: {change} With --eval_share=0, "
            "the trained one always is."
        ]
        logger.warning(self._verdict[0])
        checkpoint = self.task.start.checkpoint
        assert checkpoint
        for name, weight in self.task.trained_weights().items():
            weight.assign(checkpoint.read(name))
        return True

    def _held(self) -> Scores:
        return Scores(self._metrics(HELD_OUT))

    def _final(self) -> Scores:
        name = self.scored[-1]
        data, result, is_seen = self.splits[name], self.result(name), self._is_seen(name)
        goal, chosen = self._goal(name), self._chosen(name)
        metrics = result.metrics(chosen)
        before = {
            n: v
            for n, v in self.before.get(name, {}).items()
            if not n.endswith((*ENDS, "_retriever"))
        }
        metrics |= {f"{metric}_before": value for metric, value in before.items()}
        if self.scored == [HELD_OUT, DEV]:
            own = self._goal(HELD_OUT)
            metrics[f"held_out_{own}"] = self._metrics(HELD_OUT)[own]
        if is_seen.any():
            metrics |= {"new_rows": int(np.sum(~is_seen)), "seen_rows": int(is_seen.sum())}
        if len(chosen) < len(data):
            metrics[f"{goal}_all_rows"] = result.metrics(np.arange(len(data)))[goal]
        notes = [f"Before training: {figure(before[goal])}."] if before else []
        if retrieved := metrics.get(f"{goal}_retriever"):
            notes.append(f"The retriever alone: {figure(retrieved)}.")
        notes += overlap_notes(data.path, data.lines, None if self.seen is None else is_seen)
        notes += self._verdict
        if name == HELD_OUT:
            notes.append("The same rows chose the model, so new rows may score a little lower.")
        title = f"Scores on {sized(data.take(chosen))} of {data.path}"
        summary = headline(title, metrics, goal, notes, is_misleading=bool(is_seen.all()))

        def explain() -> list[Panel]:
            if isinstance(result, Ranked) and result.data.ids:
                self.job.run.write_predictions(result.records(), RANKINGS_FILE)
            return [summary, result.worst(chosen)]

        return Scores({f"eval_{metric}": value for metric, value in metrics.items()}, explain)

    def _is_seen(self, name: str) -> np.ndarray:
        seen = text_hashes(()) if self.seen is None else self.seen
        return np.isin(text_hashes(self.splits[name].texts), seen)

    def _chosen(self, name: str) -> np.ndarray:
        """The rows that count: those that were not trained on, unless all were."""
        is_seen = self._is_seen(name)
        return np.flatnonzero(~is_seen | is_seen.all())

    def _metrics(self, name: str) -> dict[str, float]:
        return self.result(name).metrics(self._chosen(name))

    def _goal(self, name: str) -> str:
        return Ranked.goal if isinstance(self.splits[name], Collection) else Compared.goal

    def result(self, name: str) -> Ranked | Compared:
        """For the weights as they are now. Those of the start stay, in case it is the one kept."""
        wanted = (state := self._state()), self._start_state
        self._results = {key: own for key, own in self._results.items() if key[0] in wanted}
        if (state, name) not in self._results:
            self._results[state, name] = self._judge().result(self.splits[name])
        return self._results[state, name]

    def _judge(self) -> Judge:
        if (state := self._state()) not in self._judges:
            self._judges = {state: self.new_judge()}
        return self._judges[state]

    def _state(self) -> int:
        """Tells one set of weights from another. Every step changes the norms and biases."""
        small = (weight for weight in self.task.trained_weights().values() if weight.ndim == 1)
        return hash(b"".join(np.asarray(weight).tobytes() for weight in small))
