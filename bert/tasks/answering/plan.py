"""`run_squad`: reads and checks both files first, then trains, answers and scores."""

import dataclasses
import json
import logging
from typing import Any

import numpy as np
from tqdm import tqdm

from bert.checkpoints.head import Head
from bert.errors import UserError, counted
from bert.files.squad import Question, Squad
from bert.report.blocks import Panel
from bert.report.inputs import Facts, describe
from bert.tables.holding_out import folded
from bert.tables.questions import read_questions
from bert.tasks.answering import metrics as span_metrics
from bert.tasks.answering.decoding import Prediction, Rules
from bert.tasks.answering.labels import check_answers, label_windows
from bert.tasks.answering.network import SpanFinder, answer
from bert.tasks.answering.options import SquadOptions
from bert.tasks.answering.report import answer_findings
from bert.tasks.answering.rules import (
    THRESHOLD,
    as_asked,
    hold_out_questions,
    rules_of,
    tuned_threshold,
    tuning_share,
)
from bert.tasks.answering.windows import (
    LENGTH,
    QUERY_LENGTH,
    STRIDE,
    SpanSettings,
    Windows,
    make_windows,
)
from bert.tasks.caveats import choice_notes, headline
from bert.tasks.job import Job
from bert.tasks.recipes import original_recipe
from bert.tasks.stages import Plan
from bert.text.sequences import special_count
from bert.training.recipe import Recipe
from bert.training.trainer import Evaluation, Scores

logger = logging.getLogger(__name__)

PREDICTIONS, N_BEST, NULL_ODDS = "predictions.json", "nbest_predictions.json", "null_odds.json"


def plan_squad(job: Job, options: SquadOptions) -> Plan:
    files = _read_files(options)
    train, test, held = files.get("train"), files.get("predict"), None
    settings = _settings(job, options, train)
    if train and settings.tuning_share:
        files["train"], held = hold_out_questions(train, settings.tuning_share, options.random_seed)
    windows = {name: _windows(job, squad, settings) for name, squad in files.items()}
    inputs = [facts for n in files for facts in _describe(n, files[n], windows[n], settings)]
    if train := files.get("train"):
        verbose = options.verbose_logging
        windows["train"] = label_windows(windows["train"], train, settings.abstains, verbose)
    abstains = settings.abstains or bool(test and test.is_version_2)
    asked = as_asked(settings, options, abstains)
    rules = rules_of(asked, options, options.n_best_size) if test or held else Rules()
    if rules.null_threshold is not None:
        logger.info("A question may get no answer, as in SQuAD 2.0 (--version_2_with_negative).")
    task = job.build(SpanFinder, Head("span", settings=settings))
    forward = job.forward(task, options.predict_batch_size or options.eval_batch_size)
    latest: list[Prediction] = []  # the last scoring is of the final model, so its answers serve

    def answers(own: Windows) -> list[Prediction]:
        each, total = answer(forward, own, rules), len(own.contexts)
        return list(tqdm(each, "Answering", total, leave=False, unit="question", disable=None))

    def answer_all() -> list[Prediction]:
        latest[:] = answers(windows["predict"])
        return latest

    def finish() -> None:
        nonlocal rules
        reported = set(map(_wording, test.questions)) if test else ()
        questions = [each for each in held or () if _wording(each) not in reported]
        decoding = dict(asked.decoding)
        if questions and THRESHOLD not in decoding:
            _, texts, contexts, _ = zip(*questions, strict=True)
            own = make_windows(job.start.tokenizer, texts, contexts, settings)
            decoding[THRESHOLD] = tuned_threshold(questions, answers(own))
            rules = dataclasses.replace(rules, null_threshold=decoding[THRESHOLD])
        task.head = task.head.with_settings(decoding=decoding)

    def training() -> tuple[Windows, Recipe]:
        return windows["train"], original_recipe(options, len(windows["train"]))

    def predict() -> None:
        is_scored = latest and options.do_eval is not False
        _write_predictions(job, files["predict"], latest if is_scored else answer_all(), rules)

    evaluation = None
    if test and test.is_labelled:
        fingerprint = windows["predict"].fingerprint
        overlap = _overlap_notes(train, test) if train else []
        evaluation = Evaluation(
            lambda: _scores(job, test, fingerprint, answer_all(), rules, overlap), "f1", fingerprint
        )
    return Plan(task, "Question answering", inputs, training, evaluation, predict, finish=finish)


def _read_files(options: SquadOptions) -> dict[str, Squad]:
    answers = options.do_predict or options.scoring_flags
    sources = {
        "train": options.train_file if options.do_train else None,
        "predict": options.predict_file if answers else None,
    }
    files = {name: read_questions(each, options.encoding) for name, each in sources.items() if each}
    needs = {"do_train": "train", **dict.fromkeys(options.scoring_flags, "predict")}
    for flag, name in needs.items():
        if name in files and not files[name].is_labelled:
            raise UserError(f'--{flag} needs "answers", and {files[name].path} has none.')
    for name, squad in files.items():
        if name == "train" or options.scoring_flags or options.do_eval is not False:
            check_answers(squad)
    test = files.get("predict")
    if test and test.is_labelled and (count := sum(q.answers is None for q in test.questions)):
        logger.warning(f"{test.path}: {count:,} questions have no answer given, so are not scored.")
    return files


def _settings(job: Job, options: SquadOptions, train: Squad | None) -> SpanSettings:
    """Each comes from its flag, else from the trained model, else from the data or the default."""
    stored = job.trained_head.settings if job.trained_head else SpanSettings()
    abstains, share = options.version_2_with_negative, 0.0
    if abstains is None:
        abstains = train.is_version_2 if train else stored.abstains
    if train and (run := job.run.resumed()):  # it goes on as it began
        share = run["head"]["settings"].get("tuning_share", 0.0)
    elif train and abstains and options.null_score_diff_threshold is None:
        share = tuning_share(train)
    return SpanSettings(
        max_seq_length=job.max_length(LENGTH),
        decoding=stored.decoding,
        doc_stride=options.doc_stride or stored.doc_stride or STRIDE,
        max_query_length=options.max_query_length or stored.max_query_length or QUERY_LENGTH,
        abstains=abstains,
        tuning_share=share,
    )


def _windows(job: Job, squad: Squad, settings: SpanSettings) -> Windows:
    _, questions, contexts, _ = zip(*squad.questions, strict=True)
    windows = make_windows(job.start.tokenizer, questions, contexts, settings)
    logger.info(f"{squad.path}: {len(questions):,} questions in {len(windows):,} windows.")
    if cut := np.count_nonzero(windows.question_ids.lengths > windows.question_lengths):
        logger.warning(
            f"{squad.path}: {cut:,} questions are cut to "
            f"--max_query_length={settings.max_query_length} tokens."
        )
    return windows


def _describe(name: str, squad: Squad, windows: Windows, settings: SpanSettings) -> list[Facts]:
    """A context's length counts its longest question, with which it shares each window."""
    tokenizer, questions = windows.tokenizer, windows.question_ids
    contexts, limit = windows.context_ids, settings.max_seq_length
    asked = np.zeros(len(contexts), int)
    np.maximum.at(asked, windows.context_of, windows.question_lengths)
    lengths = contexts.lengths + asked + special_count(tokenizer, pair=True)
    own = questions.lengths, settings.max_query_length
    return [
        describe(f"{name} questions", squad.path, tokenizer, [questions], *own),
        describe(f"{name} contexts", squad.path, tokenizer, [contexts], lengths, limit, True),
    ]


def _overlap_notes(train: Squad, test: Squad) -> list[str]:
    """Such questions stay in the scores, which are those of the official scripts."""
    seen = set(map(_wording, train.questions))
    count = sum(_wording(question) in seen for question in test.questions)
    return [
        f"{count:,} of the {len(test.questions):,} questions also occur in training, with their "
        "contexts, so new ones will score lower."
    ] * bool(count)


def _wording(question: Question) -> tuple[str, str]:
    return folded(question.text), question.context


def _scores(
    job: Job,
    test: Squad,
    fingerprint: str,
    predictions: list[Prediction],
    rules: Rules,
    overlap: list[str],
) -> Scores:
    pairs = zip(test.questions, predictions, strict=True)
    questions, scored = zip(*((q, p) for q, p in pairs if q.answers is not None), strict=True)
    texts = [each.answer.text for each in scored]
    metrics = span_metrics.measure(questions, texts) | span_metrics.intervals(questions, texts)
    if rules.null_threshold is not None:
        spans, odds = [each.best_span for each in scored], [each.null_odds for each in scored]
        metrics |= span_metrics.best_thresholds(questions, spans, odds)
        metrics[THRESHOLD] = rules.null_threshold

    def explain() -> list[Panel]:
        title = f"Scores on {counted(len(questions), 'question')} of {test.path}"
        notes = overlap + choice_notes(job, fingerprint)
        summary = headline(title, metrics, "f1", notes, is_misleading=bool(overlap))
        return [summary, *answer_findings(test, predictions)]

    return Scores(metrics, explain)


def _write_predictions(job: Job, test: Squad, predictions: list[Prediction], rules: Rules) -> None:
    def write(name: str, values: list[Any]) -> None:
        by_id = {question.id: value for question, value in zip(test.questions, values, strict=True)}
        job.run.write(name, f"{json.dumps(by_id, indent=4)}\n".encode())  # ASCII, as the original's

    write(PREDICTIONS, [each.answer.text for each in predictions])
    write(N_BEST, [[candidate._asdict() for candidate in each.candidates] for each in predictions])
    if rules.null_threshold is None:
        job.run.remove([NULL_ODDS])  # an earlier run's would not match
    else:
        write(NULL_ODDS, [each.null_odds for each in predictions])
    logger.info(f"Wrote {len(predictions):,} answers to {job.run.path(PREDICTIONS)}.")
