"""Pretraining on the original's records, by the original's recipe."""

import logging

import numpy as np

from bert.checkpoints.head import Head
from bert.corpus.records import Records
from bert.errors import UserError
from bert.files import storage
from bert.tasks.job import Job
from bert.tasks.masked_lm.network import PretrainingSettings
from bert.tasks.masked_lm.options import PretrainingOptions
from bert.tasks.masked_lm.records import RecordData
from bert.tasks.recipes import ORIGINAL_BATCH_SIZE, ORIGINAL_RATE, asked_steps, plain_recipe
from bert.training.recipe import Recipe

logger = logging.getLogger(__name__)

ORIGINAL_STEPS = 100_000


def plan_for_records(
    job: Job, options: PretrainingOptions
) -> tuple[Head, RecordData, RecordData | None, Recipe]:
    """The head, the data to train on, any data that is held out, and the recipe."""
    if not job.start.optional_tokenizer:
        options.refuse("do_lower_case", "needs --vocab_file. Records are already tokenized.")
    train = _open_records(job, options, str(options.input_file or options.eval_file))
    held_out = _open_records(job, options, str(options.eval_file)) if options.eval_file else None
    if options.do_train and held_out:
        for path in held_out.records.paths:
            if storage.among(path, train.records.paths):
                raise UserError(f"{path} is in both --input_file and --eval_file. Keep it in one.")
    length = max(data.records.max_seq_length for data in (train, held_out or train))
    size = options.train_batch_size or ORIGINAL_BATCH_SIZE
    steps = asked_steps(options, len(train), size) or ORIGINAL_STEPS
    head = Head("pretraining", settings=PretrainingSettings(length, next_sentence=True))
    return head, train, held_out, plain_recipe(options, steps, size, ORIGINAL_RATE)


def _open_records(job: Job, options: PretrainingOptions, patterns: str) -> RecordData:
    records, limit = Records(patterns), job.start.config.length_limit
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
