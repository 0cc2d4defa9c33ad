"""`run_pretraining`: on raw text by today's recipe, or on the original's records by its own."""

import collections
import logging
from typing import Any

import numpy as np

from bert.corpus.permutation import permute
from bert.errors import UserError
from bert.jobs.options import PretrainingOptions
from bert.jobs.pretraining_corpus import plan_for_corpus
from bert.jobs.pretraining_plan import Plan
from bert.jobs.pretraining_records import plan_for_records
from bert.report.inputs import Facts, describe_counts
from bert.report.run import Report
from bert.tasks.pretraining.documents import DocumentData
from bert.tasks.pretraining.head_start import guess_by_frequency, look_at_neighbours
from bert.tasks.pretraining.task import MaskedLM
from bert.training.feed import Data
from bert.training.forward import Forward
from bert.training.job import Job
from bert.training.trainer import Evaluation

logger = logging.getLogger(__name__)

ORIGINAL_EVAL_STEPS, ORIGINAL_EVAL_BATCH_SIZE = 100, 8
_EVALUATED_AT_ONCE = 4096


def run_pretraining(options: PretrainingOptions) -> None:
    job = Job(options, "pretraining", [options.corpus, options.input_file, options.eval_file])
    plan = (plan_for_records if _reads_records(options, job) else plan_for_corpus)(options, job)
    task = job.build(MaskedLM, plan.head)
    forward = job.forward(task, options.eval_batch_size)

    def metrics() -> dict[str, float]:
        batches = options.max_eval_steps or (None if plan.held_out else ORIGINAL_EVAL_STEPS)
        limit = batches and batches * (options.eval_batch_size or ORIGINAL_EVAL_BATCH_SIZE)
        measured = evaluate(task, forward, plan.held_out or plan.train, limit)
        if plan.held_out:
            return measured
        logger.warning("These scores are on --input_file. --eval_file takes held-out records.")
        return measured | {"eval_on_training_records": 1}

    before = {}
    if options.do_train and isinstance(plan.train, DocumentData):
        if not job.start.head("pretraining"):
            guess_by_frequency(task, plan.train.cache.token_counts)
        if options.init_checkpoint:
            before["masked_lm_loss_before"] = loss = metrics()["masked_lm_loss"]
            logger.info(f"The held-out loss before training is {loss:.4f}.")
        elif task.model.is_modern:
            look_at_neighbours(task.model)
    with Report(job, "Pretraining", _describe(options, plan)) as report:
        if options.do_train:
            evaluation = (
                Evaluation(metrics, "loss", plan.held_out.fingerprint) if plan.held_out else None
            )
            job.train(task, plan.train, plan.recipe, evaluation, **plan.identity)
        if options.do_eval or before:
            report.add(metrics() | before)
            job.write_results(report.metrics)


def _describe(options: PretrainingOptions, plan: Plan) -> list[Facts]:
    inputs = {"held out": (options.eval_file, plan.held_out)}
    if options.do_train or not options.eval_file:
        inputs = {"train": (options.corpus or options.input_file, plan.train), **inputs}
    return [
        describe_counts(name, path, data.tokenizer, data.cache.token_counts)
        if isinstance(data, DocumentData)
        else {"Input": f"{path} ({name})", "Size": f"{len(data):,} records, already tokenized"}
        for name, (path, data) in inputs.items()
        if path and data
    ]


def _reads_records(options: PretrainingOptions, job: Job) -> bool:
    if bool(options.corpus) != bool(options.input_file):
        return bool(options.input_file)
    if job.trained_head and options.eval_file and not options.corpus:  # of the kind it trained on
        return "next_sentence" in job.trained_head.settings
    raise UserError(
        "Give either --corpus, which is text, or --input_file, which is records from "
        "`bert create_pretraining_data`."
    )


def evaluate(task: MaskedLM, forward: Forward, data: Data, limit: int | None) -> dict[str, float]:
    """On a fixed sample of `limit` examples, or on all, with fixed masks."""
    indices = permute(np.arange(min(limit or len(data), len(data))), len(data), seed=0)
    totals: dict[str, Any] = collections.defaultdict(float)
    for start in range(0, len(indices), _EVALUATED_AT_ONCE):
        part = indices[start : start + _EVALUATED_AT_ONCE]
        examples = data.draw(part, keys=part)
        for name, sums in task.totals(examples, forward(examples, "Evaluating")).items():
            totals[name] += sums
    metrics = {"loss": 0.0}
    for name, (loss, right, weight) in totals.items():
        metrics |= {f"{name}_loss": loss / weight, f"{name}_accuracy": right / weight}
        metrics["loss"] += loss / weight
    return metrics
