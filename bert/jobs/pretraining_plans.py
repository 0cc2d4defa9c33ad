"""The data and the recipe of a pretraining run. `docs/pretraining.md` gives the recipe's reasons."""

import dataclasses
import functools
import hashlib
import logging
import math
import posixpath
from typing import Any

import numpy as np

from bert.checkpoints.head import Head
from bert.corpus.cache import open_cache
from bert.corpus.documents import Corpus
from bert.corpus.masking import mask_tokens
from bert.corpus.records import Records
from bert.corpus.vocabulary import train_tokenizer
from bert.errors import UserError
from bert.files import storage
from bert.jobs.options import PretrainingOptions
from bert.tasks.documents import DocumentData, choose_held_out
from bert.tasks.records import RecordData
from bert.text.loading import load_tokenizer
from bert.text.tokenizer import Tokenizer
from bert.training.feed import Data
from bert.training.job import Job
from bert.training.recipe import (
    ORIGINAL_BATCH_SIZE,
    ORIGINAL_RATE,
    Recipe,
    learning_rate,
    size_beside_base,
)

logger = logging.getLogger(__name__)

ORIGINAL_STEPS, ORIGINAL_WARMUP_STEPS, ORIGINAL_EVAL_STEPS = 100_000, 10_000, 100
ORIGINAL_LENGTH, ORIGINAL_MASKED_SHARE = 128, 0.15


@dataclasses.dataclass(frozen=True)
class Plan:
    head: Head
    train: Data
    held_out: Data | None
    recipe: Recipe
    token_counts: Any = None  # how often the corpus has each id


def plan_for_records(options: PretrainingOptions, job: Job) -> Plan:
    for name in ("train_batch_tokens", "masked_lm_prob", "do_whole_word_mask", "vocab_size"):
        if getattr(options, name):
            raise UserError(f"--{name} works with --corpus. Records are already masked, in rows.")
    train = _open_records(str(options.input_file), options, job)
    held_out = _open_records(options.eval_file, options, job) if options.eval_file else None
    length = max(data.records.max_seq_length for data in (train, held_out or train))
    size = options.train_batch_size or ORIGINAL_BATCH_SIZE
    steps = _steps(options, len(train), size) or ORIGINAL_STEPS
    head = Head("pretraining", settings={"max_seq_length": length, "next_sentence": True})
    return Plan(head, train, held_out, _recipe(options, steps, size, ORIGINAL_RATE))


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


def plan_for_corpus(options: PretrainingOptions, job: Job) -> Plan:
    if options.train_batch_size and options.train_batch_tokens:
        raise UserError("Give --train_batch_tokens or --train_batch_size, not both.")
    cache_dir = options.cache_dir or job.run.path("cache")
    if storage.is_remote(cache_dir):
        raise UserError("The tokenized corpus is read at random. Give a local --cache_dir.")
    corpus = Corpus(str(options.corpus), options)
    eval_corpus = Corpus(options.eval_file, options) if options.eval_file else None
    length = job.max_length(ORIGINAL_LENGTH)
    if not (job.start.optional_tokenizer or job.start.checkpoint):
        learned = _learn_vocabulary(options, corpus, cache_dir, job.start.config.vocab_size)
        job.start.config.vocab_size = learned.size
        job.start = dataclasses.replace(job.start, optional_tokenizer=learned)
    elif options.vocab_size and options.vocab_size != job.start.tokenizer.size:
        raise UserError(
            "--vocab_size is for a new vocabulary. `bert train_vocab` extends a model's."
        )
    tokenizer = job.start.tokenizer
    tokenizer.require_mask_id()

    def documents(text: Corpus, share: float, **masking: Any) -> DocumentData:
        mask = functools.partial(mask_tokens, tokenizer=tokenizer, probability=share, **masking)
        return DocumentData(open_cache(text, tokenizer, cache_dir), tokenizer, length, mask)

    is_gentle = job.start.checkpoint is not None
    share = options.masked_lm_prob or (ORIGINAL_MASKED_SHARE if is_gentle else 0.3)
    masking = {
        "whole_words": options.do_whole_word_mask,
        "max_predictions": options.max_predictions_per_seq,
    }
    train = documents(corpus, share, **masking)
    held_out = documents(eval_corpus or corpus, ORIGINAL_MASKED_SHARE)
    if not eval_corpus:
        train = dataclasses.replace(train, held_out=choose_held_out(train.cache))
        held_out = dataclasses.replace(held_out, held_out=train.held_out, only_held_out=True)
        logger.info(f"Holding out {len(train.held_out):,} documents for evaluation.")
    recipe = _corpus_recipe(options, job, train, is_gentle)
    settings = {"max_seq_length": length, "masked_lm_prob": share, **masking}
    return Plan(
        Head("pretraining", settings=settings), train, held_out, recipe, train.cache.token_counts
    )


def _learn_vocabulary(
    options: PretrainingOptions, corpus: Corpus, cache_dir: str, size: int
) -> Tokenizer:
    size, lower_case = options.vocab_size or size, bool(options.do_lower_case)
    settings = f"{corpus.fingerprint} {size} {options.vocab_type} {lower_case}"
    folder = posixpath.join(
        cache_dir, f"vocab-{hashlib.sha256(settings.encode()).hexdigest()[:16]}"
    )
    if not storage.exists(folder):
        learned = train_tokenizer(
            corpus, size, vocab_type=options.vocab_type, lower_case=lower_case
        )
        storage.write_folder(folder, learned.files())
    return load_tokenizer(folder)


def _corpus_recipe(
    options: PretrainingOptions, job: Job, data: DocumentData, is_gentle: bool
) -> Recipe:
    config, length = job.start.config, data.mean_length
    tokens = data.cache.num_tokens * (options.num_train_epochs or 1)
    batch_tokens = options.train_batch_tokens or 4096
    size = options.train_batch_size or max(batch_tokens // length, 1)
    steps = _steps(options, len(data), size) or max(len(data) // size, 1)
    rate = 1e-4 if is_gentle else 1.5e-3
    recipe = _recipe(options, steps, size, rate)
    if options.do_train:
        logger.info(
            f"The corpus has {data.cache.num_tokens:,} tokens. This run sees "
            f"{steps * size * length:,}, in {steps * size / len(data):.3g} passes."
        )
    return dataclasses.replace(recipe, bias_correction=True, beta_2=0.98)


def _steps(options: PretrainingOptions, examples: int, batch_size: int) -> int | None:
    if options.num_train_epochs is None:
        return options.num_train_steps
    if options.num_train_steps:
        raise UserError("Give --num_train_steps or --num_train_epochs, not both.")
    return max(math.ceil(options.num_train_epochs * examples / batch_size), 1)


def _recipe(options: PretrainingOptions, steps: int, batch_size: int, rate: float) -> Recipe:
    warmup = options.num_warmup_steps
    return Recipe(
        num_train_steps=steps,
        num_warmup_steps=min(steps // 10, ORIGINAL_WARMUP_STEPS) if warmup is None else warmup,
        train_batch_size=batch_size,
        learning_rate=learning_rate(options, rate),
        eval_steps=options.eval_steps,
        early_stopping_patience=options.early_stopping_patience,
    )
