"""`run_squad`: reads and checks both files first, then trains, answers and scores."""

import dataclasses
import functools
import json
import logging
from typing import Any

import numpy as np
from tqdm import tqdm

from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files import writing
from bert.files.squad import Squad, read_squad
from bert.jobs.options import SquadOptions
from bert.report.inputs import Facts, describe
from bert.report.run import Report
from bert.report.spans import answer_findings
from bert.tasks.spans import metrics as span_metrics
from bert.tasks.spans.decoding import Prediction, Rules
from bert.tasks.spans.labels import label_windows
from bert.tasks.spans.task import SpanFinder, answer
from bert.tasks.spans.windows import DEFAULT_SETTINGS, Windows, make_windows
from bert.text.sequences import special_count
from bert.text.tokenizer import warn_if_many_unknown
from bert.training.job import Job
from bert.training.recipe import original_recipe
from bert.training.trainer import Evaluation

logger = logging.getLogger(__name__)

PREDICTIONS, N_BEST, NULL_ODDS = "predictions.json", "nbest_predictions.json", "null_odds.json"


def run_squad(options: SquadOptions) -> None:
    job = Job(options, "span", [options.train_file, options.predict_file])
    train, test = _read_files(options)
    for name in (PREDICTIONS, N_BEST, NULL_ODDS) if options.do_predict else ():
        writing.check_output(job.run.path(name))
    settings = _settings(options, job, train)
    facts: list[Facts] = []
    if train:
        windows = _windows(job, train, settings)
        facts += _describe("train", train, windows, settings)
        windows = label_windows(windows, train, settings["abstains"], options.verbose_logging)
        recipe = original_recipe(options, len(windows))
    if test:
        test_windows, rules = _windows(job, test, settings), _rules(options, settings, test)
        facts += _describe("predict", test, test_windows, settings)

    task = job.build(SpanFinder, Head("span", settings=settings))
    batch_size = options.predict_batch_size or options.eval_batch_size
    forward = functools.cache(lambda: job.forward(task, batch_size))

    def predict(test: Squad) -> list[Prediction]:
        answers, total = answer(forward(), test_windows, rules), len(test.questions)
        return list(tqdm(answers, "Answering", total, leave=False, unit="question", disable=None))

    with Report(job, "Question answering", facts) as report:
        if train:
            evaluation = None
            if test:
                fingerprint = test_windows.fingerprint
                evaluation = Evaluation(
                    lambda: _metrics(test, predict(test), rules), "f1", fingerprint
                )
            job.train(task, windows, recipe, evaluation)
        if test and (options.do_predict or test.is_labelled):
            predictions = predict(test)
            if options.do_predict:
                _write_predictions(job, test, predictions, rules)
            if test.is_labelled:
                report.add(_metrics(test, predictions, rules), answer_findings(test, predictions))
                job.write_results(report.metrics)


def _read_files(options: SquadOptions) -> tuple[Squad | None, Squad | None]:
    scoring = ["do_eval"] + ["eval_steps", "early_stopping_patience"] * options.do_train
    needs = {"do_train": "train_file", **dict.fromkeys(["do_predict", *scoring], "predict_file")}
    for flag, file in needs.items():
        if getattr(options, flag) and not getattr(options, file):
            raise UserError(f"--{flag} needs --{file}.")
    train, test = (
        read_squad(path, options.encoding) if path else None
        for path in (options.train_file if options.do_train else None, options.predict_file)
    )
    for flag, squad in {"do_train": train, **dict.fromkeys(scoring, test)}.items():
        if getattr(options, flag) and squad and not squad.is_labelled:
            raise UserError(f'--{flag} needs "answers", and {squad.path} has none.')
    if test and test.is_labelled and (count := sum(q.answers is None for q in test.questions)):
        logger.warning(f"{test.path}: {count:,} questions have no answer given, so are not scored.")
    return train, test


def _settings(options: SquadOptions, job: Job, train: Squad | None) -> dict[str, Any]:
    """Each comes from its flag, else from the trained model, else from the data or the default."""
    stored = job.trained_head.settings if job.trained_head else {}
    settings = {
        name: getattr(options, name) or stored.get(name, default)
        for name, default in DEFAULT_SETTINGS.items()
    }
    settings["max_seq_length"] = job.max_length(DEFAULT_SETTINGS["max_seq_length"])
    abstains = options.version_2_with_negative
    if abstains is None:
        abstains = train.is_version_2 if train else stored.get("abstains", False)
    return settings | {"abstains": abstains}


def _rules(options: SquadOptions, settings: dict[str, Any], test: Squad) -> Rules:
    rules = Rules(options.n_best_size, options.max_answer_length)
    from_data = test.is_version_2 and options.version_2_with_negative is None
    if not (settings["abstains"] or from_data):
        return rules
    logger.info("A question may get no answer, as in SQuAD 2.0 (--version_2_with_negative).")
    return dataclasses.replace(rules, null_threshold=options.null_score_diff_threshold)


def _windows(job: Job, squad: Squad, settings: dict[str, Any]) -> Windows:
    _, questions, contexts, _ = zip(*squad.questions, strict=True)
    windows = make_windows(job.start.tokenizer, questions, contexts, settings)
    logger.info(f"{squad.path}: {len(questions):,} questions in {len(windows):,} windows.")
    warn_if_many_unknown(job.start.tokenizer, windows.context_ids, squad.path)
    if cut := np.count_nonzero(windows.question_ids.lengths > windows.question_lengths):
        logger.warning(
            f"{squad.path}: {cut:,} questions are cut to "
            f"--max_query_length={settings['max_query_length']} tokens."
        )
    return windows


def _describe(name: str, squad: Squad, windows: Windows, settings: dict[str, Any]) -> list[Facts]:
    """A context's length counts its longest question, with which it shares each window."""
    tokenizer, questions = windows.tokenizer, windows.question_ids
    contexts, limit = windows.context_ids, settings["max_seq_length"]
    asked = np.zeros(len(contexts), int)
    np.maximum.at(asked, windows.context_of, windows.question_lengths)
    lengths = contexts.lengths + asked + special_count(tokenizer, pair=True)
    own = questions.lengths, settings["max_query_length"]
    return [
        describe(f"{name} questions", squad.path, tokenizer, [questions], *own),
        describe(f"{name} contexts", squad.path, tokenizer, [contexts], lengths, limit, True),
    ]


def _metrics(test: Squad, predictions: list[Prediction], rules: Rules) -> dict[str, float]:
    pairs = zip(test.questions, predictions, strict=True)
    questions, scored = zip(*((q, p) for q, p in pairs if q.answers is not None), strict=True)
    metrics = span_metrics.measure(questions, [each.answer.text for each in scored])
    if rules.null_threshold is not None:
        spans, odds = [each.best_span for each in scored], [each.null_odds for each in scored]
        metrics |= span_metrics.best_thresholds(questions, spans, odds)
    return metrics


def _write_predictions(job: Job, test: Squad, predictions: list[Prediction], rules: Rules) -> None:
    def write(name: str, values: list[Any]) -> None:
        by_id = {question.id: value for question, value in zip(test.questions, values, strict=True)}
        writing.write_bytes(job.run.path(name), (json.dumps(by_id, indent=4) + "\n").encode())

    write(PREDICTIONS, [each.answer.text for each in predictions])
    write(N_BEST, [[candidate._asdict() for candidate in each.candidates] for each in predictions])
    if rules.null_threshold is None:
        writing.remove(job.run.path(NULL_ODDS))  # an earlier run's would not match
    else:
        write(NULL_ODDS, [each.null_odds for each in predictions])
    logger.info(f"Wrote {len(predictions):,} answers to {job.run.path(PREDICTIONS)}.")
