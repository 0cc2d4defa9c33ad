"""Pretraining straight from text. `docs/pretraining.md` has the ablations behind the recipe."""

import dataclasses
import functools
import logging
import math

import msgspec
import numpy as np

from bert.checkpoints.head import Head
from bert.config import BertConfig
from bert.corpus.cache import open_cache
from bert.corpus.documents import Corpus, CorpusOptions
from bert.corpus.masking import mask_tokens
from bert.errors import UserError
from bert.files import storage
from bert.tasks.job import Job
from bert.tasks.masked_lm.documents import DocumentData
from bert.tasks.masked_lm.network import Masking, PretrainingSettings
from bert.tasks.masked_lm.options import PretrainingOptions
from bert.tasks.recipes import asked_steps, plain_recipe, size_beside_base, suited_batch_tokens
from bert.tasks.vocabulary import own_or_new_tokenizer
from bert.training.recipe import Recipe

logger = logging.getLogger(__name__)

LENGTH, ORIGINAL_MASKED_SHARE, MASKED_SHARE = 128, 0.15, 0.3
_STEADY_SHARE = 0.6  # of a run from scratch, before the rate starts to fall
_STEPS_TO_RECOVER = 100


def plan_for_corpus(
    job: Job, options: PretrainingOptions
) -> tuple[Head, DocumentData, DocumentData, Recipe]:
    """The head, the data to train on, the data that is held out, and the recipe."""
    cache_dir = options.cache_dir or job.run.path("cache")
    if storage.is_remote(cache_dir):
        raise UserError("The tokenized corpus is read at random. Give a local --cache_dir.")
    corpus, eval_corpus = _corpora(job, options, cache_dir)
    length, kind = job.max_length(LENGTH), options.vocab_type or "wordpiece"
    tokenizer = own_or_new_tokenizer(job, options, corpus, corpus.fingerprint, cache_dir, kind)
    tokenizer.require_mask_id()

    mask = functools.partial(mask_tokens, tokenizer=tokenizer, probability=ORIGINAL_MASKED_SHARE)
    share = ORIGINAL_MASKED_SHARE if job.start.checkpoint else MASKED_SHARE
    probability, whole_words = options.masked_lm_prob or share, options.do_whole_word_mask
    masking = Masking(probability, whole_words, options.max_predictions_per_seq)
    cache = open_cache(corpus, tokenizer, cache_dir)
    train = DocumentData(
        cache, tokenizer, length, functools.partial(mask, **msgspec.structs.asdict(masking))
    )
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
    settings = PretrainingSettings(max_seq_length=length, masking=masking, held_out_of=held_out_of)
    recipe = _recipe(options, job.start.config, train)
    return Head("pretraining", settings=settings), train, held_out, recipe


def _corpora(job: Job, options: PretrainingOptions, cache_dir: str) -> tuple[Corpus, Corpus | None]:
    """The text to train on, which never includes the text to evaluate on, and that text."""
    reading = CorpusOptions.taken_from(options)
    eval_corpus = Corpus(options.eval_file, reading) if options.eval_file else None
    if eval_corpus and not options.do_train:
        return eval_corpus, eval_corpus
    patterns = options.corpus or ""
    without = [cache_dir, *(eval_corpus.paths if eval_corpus else ())]
    if not any(storage.is_inside(part, options.output_dir) for part in str(patterns).split(",")):
        without.append(options.output_dir)
    corpus = Corpus(patterns, reading, without=without)
    if not job.trained_head:
        job.run.identify("corpus", corpus.fingerprint)
    elif job.trained_head.settings.held_out_of not in (msgspec.UNSET, corpus.fingerprint):
        raise UserError("The model's run held nothing out of this very corpus. Give --eval_file.")
    return corpus, eval_corpus


def _recipe(options: PretrainingOptions, config: BertConfig, data: DocumentData) -> Recipe:
    length, is_new = data.mean_length, not options.init_checkpoint
    suited = suited_batch_tokens(options, data.cache.num_tokens * (options.num_train_epochs or 1))
    rows = max(suited // length, 1)
    # Documents' ends add tokens. Spare rows keep them from pushing a batch up to the next shape.
    size = options.train_batch_size or rows - rows // 32
    steps = asked_steps(options, len(data), size) or math.ceil(len(data) / size)
    if options.do_train:
        logger.info(
            f"The corpus has {data.cache.num_tokens:,} tokens. This run sees "
            f"{steps * size * length:,}, in {steps * size / len(data):.3g} passes."
        )
    # Post-norm blocks diverge more easily, and a trained model has more to lose.
    is_bold = is_new and config.family.pre_norm
    rate = _rate(config, size * length) * (2 if is_bold else 1 / 4)
    if not is_new:  # a short run has too few steps to recover from its first ones
        rate *= min(steps / _STEPS_TO_RECOVER, 1)
    recipe = plain_recipe(options, steps, size, rate)
    decay_start = int(steps * _STEADY_SHARE) if is_new else recipe.num_warmup_steps
    return dataclasses.replace(
        recipe,
        decay_start=min(max(decay_start, recipe.num_warmup_steps), steps - 1),
        muon=is_bold,
        weight_decay=0.1 if is_bold else recipe.weight_decay,
        bias_correction=True,
        beta_2=0.98,
    )


def _rate(config: BertConfig, batch_tokens: int) -> float:
    """ModernBERT-base's published 8e-4 for AdamW, scaled for the size and for a small batch."""
    rate = 9.3e-4 * size_beside_base(config) ** -0.25
    return rate * min(math.sqrt(8 * batch_tokens) / config.hidden_size, 1)
