"""`run_pretraining`."""

import collections
import logging
from typing import Any

import numpy as np

from bert.checkpoints.head import Head
from bert.corpus.permutation import permute
from bert.corpus.records import Records
from bert.errors import UserError
from bert.jobs.options import PretrainingOptions
from bert.tasks.masked_lm import MaskedLM
from bert.tasks.records import RecordData
from bert.training import recipe
from bert.training.feed import Data
from bert.training.forward import Forward
from bert.training.job import Job
from bert.training.trainer import Evaluation

logger = logging.getLogger(__name__)

ORIGINAL_STEPS, ORIGINAL_WARMUP_STEPS = 100_000, 10_000
ORIGINAL_EVAL_STEPS, ORIGINAL_EVAL_BATCH_SIZE = 100, 8
_EVALUATED_AT_ONCE = 4096


def run_pretraining(options: PretrainingOptions) -> None:
    job = Job(options, "pretraining")
    if not (patterns := options.input_file or (not options.do_train and options.eval_file)):
        raise UserError("Give --input_file: records from `bert create_pretraining_data`.")
    train = _open_records(patterns, options, job)
    held_out = _open_records(options.eval_file, options, job) if options.eval_file else None
    length = max(data.records.max_seq_length for data in (train, held_out or train))
    head = Head("pretraining", settings={"max_seq_length": length, "next_sentence": True})
    task = job.build(MaskedLM, head)
    forward = job.forward(task, options.eval_batch_size)

    def metrics() -> dict[str, float]:
        batches = options.max_eval_steps or (None if held_out else ORIGINAL_EVAL_STEPS)
        limit = batches and batches * (options.eval_batch_size or ORIGINAL_EVAL_BATCH_SIZE)
        measured = evaluate(task, forward, held_out or train, limit)
        if held_out:
            return measured
        logger.warning("These scores are on --input_file. --eval_file takes held-out records.")
        return measured | {"eval_on_training_records": 1}

    if options.do_train:
        steps = options.num_train_steps or ORIGINAL_STEPS
        warmup = options.num_warmup_steps
        plan = recipe.Recipe(
            num_train_steps=steps,
            num_warmup_steps=min(steps // 10, ORIGINAL_WARMUP_STEPS) if warmup is None else warmup,
            train_batch_size=options.train_batch_size or recipe.ORIGINAL_BATCH_SIZE,
            learning_rate=recipe.learning_rate(options, recipe.ORIGINAL_RATE),
            eval_steps=options.eval_steps,
            early_stopping_patience=options.early_stopping_patience,
        )
        job.train(task, train, plan, Evaluation(metrics, "loss") if held_out else None)
    if options.do_eval:
        job.write_results(metrics())


def evaluate(task: MaskedLM, forward: Forward, data: Data, limit: int | None) -> dict[str, float]:
    """On a fixed sample of `limit` examples, or on all."""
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


def _open_records(patterns: str, options: PretrainingOptions, job: Job) -> RecordData:
    records, limit = Records(patterns), job.start.config.max_length
    for name in ("max_seq_length", "max_predictions_per_seq"):
        given, actual = getattr(options, name), getattr(records, name)
        if given not in (None, actual):
            logger.warning(f"{patterns} was made with --{name}={actual}, so {given} is not used.")
    if records.max_seq_length > limit:
        raise UserError(
            f"{patterns} has records of {records.max_seq_length} tokens, but the model's "
            f"max_position_embeddings allows {limit}."
        )
    data = RecordData(records, job.start.config)
    sample = np.linspace(0, len(records) - 1, min(len(records), 256), dtype=np.int64)
    data.draw(sample, keys=sample)  # records for another vocabulary fail now, not during training
    return data
