"""`run_pretraining`: on raw text by today's recipe, or on the original's records by its own."""

import collections
import logging

import numpy as np

from bert.corpus.permutation import permute
from bert.report.inputs import Facts, describe_counts
from bert.runtime.forward import Forward
from bert.tasks.job import Job
from bert.tasks.masked_lm.corpus_plan import plan_for_corpus
from bert.tasks.masked_lm.documents import DocumentData
from bert.tasks.masked_lm.head_start import guess_by_frequency, look_at_neighbours
from bert.tasks.masked_lm.network import MaskedLM
from bert.tasks.masked_lm.options import PretrainingOptions
from bert.tasks.masked_lm.records_plan import plan_for_records
from bert.tasks.stages import Plan
from bert.training.feed import Data
from bert.training.trainer import Evaluation, Scores

logger = logging.getLogger(__name__)

ORIGINAL_EVAL_STEPS, ORIGINAL_EVAL_BATCH_SIZE = 100, 8
_EVALUATED_AT_ONCE = 4096


def plan_pretraining(job: Job, options: PretrainingOptions) -> Plan:
    plan = plan_for_records if _reads_records(job, options) else plan_for_corpus
    head, train, held_out, recipe = plan(job, options)
    task = job.build(MaskedLM, head)
    evaluation = _evaluation(job, options, task, train, held_out)
    before = {}
    if options.do_train and isinstance(train, DocumentData):
        if not job.start.head("pretraining"):
            guess_by_frequency(task, train.cache.token_counts)
        if options.init_checkpoint and options.do_eval is not False:
            before["masked_lm_loss_before"] = loss = evaluation.score().metrics["masked_lm_loss"]
            logger.info(f"The held-out loss before training is {loss:.4f}.")
        if not options.init_checkpoint and task.model.config.family.positions == "rotary":
            look_at_neighbours(task.model)
    scored = evaluation if options.do_eval or recipe.eval_steps or before else None
    inputs = _describe(options, train, held_out)
    return Plan(task, "Pretraining", inputs, lambda: (train, recipe), scored, baseline=before)


def _reads_records(job: Job, options: PretrainingOptions) -> bool:
    """An --eval_file alone is of the kind that the model was trained on."""
    if job.trained_head and not (options.corpus or options.input_file):
        return job.trained_head.settings.next_sentence
    return bool(options.input_file)


def _describe(options: PretrainingOptions, train: Data, held_out: Data | None) -> list[Facts]:
    inputs = {"held out": (options.eval_file, held_out)}
    if options.do_train or not options.eval_file:
        inputs = {"train": (options.corpus or options.input_file, train), **inputs}
    return [
        describe_counts(name, str(path), data.tokenizer, data.cache.token_counts)
        if isinstance(data, DocumentData)
        else {"Input": f"{path} ({name})", "Size": f"{len(data):,} records, already tokenized"}
        for name, (path, data) in inputs.items()
        if path and data
    ]


def _evaluation(
    job: Job, options: PretrainingOptions, task: MaskedLM, train: Data, held_out: Data | None
) -> Evaluation:
    data, forward = held_out or train, job.forward(task, options.eval_batch_size)
    batches = options.max_eval_steps or (None if held_out else ORIGINAL_EVAL_STEPS)
    limit = batches and batches * (options.eval_batch_size or ORIGINAL_EVAL_BATCH_SIZE)

    def score() -> Scores:
        metrics = _measure(forward, data, limit)
        if not held_out:
            logger.warning("These scores are on --input_file. --eval_file takes held-out records.")
            metrics["eval_on_training_records"] = 1
        return Scores(metrics)

    return Evaluation(score, "loss", data.fingerprint, lower_is_better=True)


def _measure(forward: Forward, data: Data, limit: int | None) -> dict[str, float]:
    """On a fixed sample of `limit` examples, or on all, with fixed masks."""
    indices = permute(np.arange(min(limit or len(data), len(data))), len(data), seed=0)
    totals: dict[tuple[str, str], float] = collections.defaultdict(float)
    weights: dict[str, float] = collections.defaultdict(float)
    for start in range(0, len(indices), _EVALUATED_AT_ONCE):
        part = indices[start : start + _EVALUATED_AT_ONCE]
        examples = data.draw(part, keys=part)
        for term, outputs in forward(examples, "Evaluating").items():
            own = examples.targets[term].weights.values.astype(float)
            weights[term] += own.sum()
            for name, rows in outputs.items():
                totals[term, name] += own @ rows.values
    metrics = {f"{term}_{name}": total / weights[term] for (term, name), total in totals.items()}
    return {"loss": sum(metrics[f"{term}_loss"] for term in weights), **metrics}
