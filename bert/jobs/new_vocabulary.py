"""A run's vocabulary: the model's own, or one learnt from the run's text and kept for resuming."""

import dataclasses
import hashlib
import posixpath
from collections.abc import Iterable
from typing import Any

from bert.corpus.vocabulary import train_tokenizer
from bert.errors import UserError
from bert.files import writing
from bert.text.loading import has_vocabulary, load_tokenizer
from bert.text.tokenizer import Tokenizer
from bert.training.job import Job


def own_or_new_tokenizer(
    job: Job,
    documents: Iterable[str],
    fingerprint: str,
    cache_dir: str,
    size: int | None,
    vocab_type: str,
) -> Tokenizer:
    """The job's model is sized for a new one."""
    start, options = job.start, job.options
    if start.optional_tokenizer or start.checkpoint:
        if options.do_train and size not in (None, start.tokenizer.size):
            raise UserError("--vocab_size is for a new vocabulary. `bert train_vocab` extends one.")
        return start.tokenizer
    size = size or start.config.vocab_size
    settings: Any = {"vocab_type": vocab_type, "lower_case": bool(options.do_lower_case)}
    settings |= {"for_writing": True} if start.config.is_encoder_decoder else {}
    key = hashlib.sha256(f"{fingerprint} {size} {settings}".encode()).hexdigest()
    folder = posixpath.join(cache_dir, f"vocab-{key[:16]}")
    if not has_vocabulary(folder):
        writing.write_folder(folder, train_tokenizer(documents, size, **settings).files())
    tokenizer = load_tokenizer(folder)
    start.config.vocab_size = tokenizer.size
    job.start = dataclasses.replace(start, optional_tokenizer=tokenizer)
    return tokenizer
