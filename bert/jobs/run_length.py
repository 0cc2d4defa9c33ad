"""The steps and the batch of a run from scratch, which may each be given in two ways."""

import math

from bert.errors import UserError
from bert.jobs.options import PretrainingOptions
from bert.jobs.translation_options import TranslationOptions

FromScratch = PretrainingOptions | TranslationOptions

_LEAST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 1024, 131_072


def check_lengths(options: FromScratch) -> None:
    if options.train_batch_size and options.train_batch_tokens:
        raise UserError("Give --train_batch_tokens or --train_batch_size, not both.")
    if options.do_train and options.num_train_epochs == 0:
        raise UserError("--num_train_epochs=0 leaves nothing to train. Leave out --do_train.")
    asked_steps(options, examples=1, batch_size=1)


def asked_steps(options: FromScratch, examples: int, batch_size: int) -> int | None:
    if options.num_train_epochs is None:
        return options.num_train_steps
    if options.num_train_steps:
        raise UserError("Give --num_train_steps or --num_train_epochs, not both.")
    return max(math.ceil(options.num_train_epochs * examples / batch_size), 1)


def suited_batch_tokens(options: FromScratch, tokens_to_see: float) -> int:
    """The flag, or else about as many tokens in a step as there are steps."""
    balanced = 2 ** round(math.log2(options.num_train_steps or math.sqrt(tokens_to_see)))
    return options.train_batch_tokens or min(max(balanced, _LEAST_BATCH_TOKENS), _MOST_BATCH_TOKENS)
