"""The vocabulary of a model that starts from nothing, learnt from its training text."""

import dataclasses
import hashlib
import posixpath
from collections.abc import Iterable
from typing import Any

from bert.corpus.vocabulary import train_tokenizer
from bert.errors import UserError
from bert.files import storage, writing
from bert.tasks.job import Job
from bert.tasks.options import FromScratchOptions
from bert.text.loading import has_vocabulary, load_tokenizer
from bert.text.tokenizer import CONFIG_FILE, Tokenizer


def own_or_new_tokenizer(
    job: Job,
    options: FromScratchOptions,
    documents: Iterable[str],
    fingerprint: str,
    cache_dir: str,
    vocab_type: str,
) -> Tokenizer:
    """The model's own, or one learnt from the text and kept for resuming, which sizes the model."""
    start = job.start
    if start.optional_tokenizer or start.checkpoint:
        if options.do_train:
            options.refuse("vocab_type", "is for a new vocabulary, but this model has one.")
        if options.do_train and options.vocab_size not in (None, start.tokenizer.size):
            raise UserError("--vocab_size is for a new vocabulary. `bert train_vocab` extends one.")
        return _as_in_training(job) if job.trained_head else start.tokenizer
    size = options.vocab_size or start.config.vocab_size
    settings: Any = {"vocab_type": vocab_type, "lower_case": bool(options.do_lower_case)}
    settings |= {"for_writing": True} if start.config.is_encoder_decoder else {}
    key = hashlib.sha256(f"{fingerprint} {size} {settings}".encode()).hexdigest()
    folder = posixpath.join(cache_dir, f"vocab-{key[:16]}")
    if not storage.exists(posixpath.join(folder, CONFIG_FILE)):  # which is written last
        writing.write_folder(folder, train_tokenizer(documents, size, **settings).files())
    tokenizer = load_tokenizer(folder)
    start.config.vocab_size = tokenizer.size
    job.start = dataclasses.replace(start, optional_tokenizer=tokenizer)
    return tokenizer


def _as_in_training(job: Job) -> Tokenizer:
    """The copy in a run's `model/` also declares a length, so its cache would have another name."""
    own, folder = job.start.tokenizer, job.run.folder
    first = load_tokenizer(folder) if job.run.settings() and has_vocabulary(folder) else own
    return first if (first.pieces, first.lower_case) == (own.pieces, own.lower_case) else own
