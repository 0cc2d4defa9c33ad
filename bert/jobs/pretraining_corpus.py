"""Pretraining straight from text. `docs/pretraining.md` has the ablations behind the recipe."""

import dataclasses
import functools
import hashlib
import logging
import math
import posixpath
from typing import Any

import numpy as np

from bert.checkpoints.head import Head
from bert.config import BertConfig
from bert.corpus.cache import open_cache
from bert.corpus.documents import Corpus
from bert.corpus.masking import mask_tokens
from bert.corpus.vocabulary import train_tokenizer
from bert.errors import UserError
from bert.files import storage
from bert.jobs.options import PretrainingOptions
from bert.jobs.pretraining_plan import Plan, asked_steps, pretraining_recipe
from bert.tasks.documents import DocumentData
from bert.text.loading import load_tokenizer
from bert.text.tokenizer import Tokenizer
from bert.training.job import Job
from bert.training.recipe import Recipe, size_beside_base

logger = logging.getLogger(__name__)

LENGTH, ORIGINAL_MASKED_SHARE, MASKED_SHARE = 128, 0.15, 0.3
_LEAST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 1024, 131_072
_STEADY_SHARE = 0.7  # of a run from scratch, before the rate starts to fall


def plan_for_corpus(options: PretrainingOptions, job: Job) -> Plan:
    cache_dir = options.cache_dir or job.run.path("cache")
    _check(options, cache_dir)
    corpus, eval_corpus = _corpora(options, job, cache_dir)
    length = job.max_length(LENGTH)
    tokenizer = _tokenizer(options, job, corpus, cache_dir)
    tokenizer.require_mask_id()

    mask = functools.partial(mask_tokens, tokenizer=tokenizer, probability=ORIGINAL_MASKED_SHARE)
    share = ORIGINAL_MASKED_SHARE if job.start.checkpoint else MASKED_SHARE
    masking = {
        "probability": options.masked_lm_prob or share,
        "whole_words": options.do_whole_word_mask,
        "max_predictions": options.max_predictions_per_seq,
    }
    cache = open_cache(corpus, tokenizer, cache_dir)
    train = DocumentData(cache, tokenizer, length, functools.partial(mask, **masking))
    if eval_corpus:
        eval_cache = (
            cache if eval_corpus is corpus else open_cache(eval_corpus, tokenizer, cache_dir)
        )
        held_out = DocumentData(eval_cache, tokenizer, length, mask)
    else:
        train, held_out = train.split()
        held_out = dataclasses.replace(held_out, mask=mask)
        tokens = np.diff(train.held_out).sum()
        logger.info(f"Holding out {tokens:,} tokens ({tokens / cache.num_tokens:.1%}) to evaluate.")
    held_out_of = None if eval_corpus else corpus.fingerprint
    settings = {"max_seq_length": length, "masking": masking, "held_out_of": held_out_of}
    recipe = _recipe(options, job.start.config, train)
    head = Head("pretraining", settings=settings)
    return Plan(head, train, held_out, recipe, {"corpus": corpus.fingerprint})


def _corpora(options: PretrainingOptions, job: Job, cache_dir: str) -> tuple[Corpus, Corpus | None]:
    """The text to train on, which never includes the text to evaluate on, and that text."""
    eval_corpus = Corpus(options.eval_file, options) if options.eval_file else None
    if eval_corpus and not options.do_train:
        return eval_corpus, eval_corpus
    patterns, without = (
        str(options.corpus),
        [cache_dir, *(eval_corpus.paths if eval_corpus else ())],
    )
    if not any(storage.is_inside(part, options.output_dir) for part in patterns.split(",")):
        without.append(options.output_dir)
    corpus = Corpus(patterns, options, without=without)
    if options.do_train:
        job.run.check({"corpus": corpus.fingerprint})
    elif (
        job.trained_head
        and job.trained_head.settings.get("held_out_of", corpus.fingerprint) != corpus.fingerprint
    ):
        raise UserError("The model's run held nothing out of this very corpus. Give --eval_file.")
    return corpus, eval_corpus


def _check(options: PretrainingOptions, cache_dir: str) -> None:
    if options.train_batch_size and options.train_batch_tokens:
        raise UserError("Give --train_batch_tokens or --train_batch_size, not both.")
    asked_steps(options, examples=1, batch_size=1)
    if storage.is_remote(cache_dir):
        raise UserError("The tokenized corpus is read at random. Give a local --cache_dir.")


def _tokenizer(options: PretrainingOptions, job: Job, corpus: Corpus, cache_dir: str) -> Tokenizer:
    """The model's own, or else a new one, which the job's model is then sized for."""
    start = job.start
    if start.optional_tokenizer or start.checkpoint:
        if options.do_train and options.vocab_size not in (None, start.tokenizer.size):
            raise UserError("--vocab_size is for a new vocabulary. `bert train_vocab` extends one.")
        return start.tokenizer
    size = options.vocab_size or start.config.vocab_size
    settings: Any = {"vocab_type": options.vocab_type, "lower_case": bool(options.do_lower_case)}
    key = hashlib.sha256(f"{corpus.fingerprint} {size} {settings}".encode()).hexdigest()
    folder = posixpath.join(cache_dir, f"vocab-{key[:16]}")
    if not storage.exists(folder):
        storage.write_folder(folder, train_tokenizer(corpus, size, **settings).files())
    tokenizer = load_tokenizer(folder)
    start.config.vocab_size = tokenizer.size
    job.start = dataclasses.replace(start, optional_tokenizer=tokenizer)
    return tokenizer


def _recipe(options: PretrainingOptions, config: BertConfig, data: DocumentData) -> Recipe:
    length, is_new = data.mean_length, not options.init_checkpoint
    # About as many tokens in a step as there are steps.
    balanced = options.num_train_steps or math.sqrt(
        data.cache.num_tokens * (options.num_train_epochs or 1)
    )
    suited = min(max(2 ** round(math.log2(balanced)), _LEAST_BATCH_TOKENS), _MOST_BATCH_TOKENS)
    rows = max((options.train_batch_tokens or suited) // length, 1)
    # Documents' ends add tokens. Spare rows keep them from pushing a batch up to the next shape.
    size = options.train_batch_size or rows - rows // 32
    steps = asked_steps(options, len(data), size) or math.ceil(len(data) / size)
    if options.do_train:
        logger.info(
            f"The corpus has {data.cache.num_tokens:,} tokens. This run sees "
            f"{steps * size * length:,}, in {steps * size / len(data):.3g} passes."
        )
    recipe = pretraining_recipe(options, steps, size, _rate(config, size * length, is_new))
    decay_start = int(steps * _STEADY_SHARE) if is_new else recipe.num_warmup_steps
    decay_start = min(max(decay_start, recipe.num_warmup_steps), steps - 1)
    return dataclasses.replace(recipe, decay_start=decay_start, bias_correction=True, beta_2=0.98)


def _rate(config: BertConfig, batch_tokens: int, is_new: bool) -> float:
    """ModernBERT-base's published 8e-4, scaled for the model's size and for a small batch.

    Post-norm blocks, which diverge more easily, and trained models get a quarter of that.
    """
    rate = 9.3e-4 * size_beside_base(config) ** -0.25
    rate *= min(math.sqrt(8 * batch_tokens) / config.hidden_size, 1)
    return rate if is_new and config.model_type == "modernbert" else rate / 4
