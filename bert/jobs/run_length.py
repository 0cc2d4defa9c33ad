"""The steps, batch and warm-up of pretraining and translation, whose flags are alike."""

import math

from bert.errors import UserError
from bert.jobs.options import PretrainingOptions
from bert.jobs.translation_options import TranslationOptions
from bert.training.recipe import Recipe, learning_rate

FromScratch = PretrainingOptions | TranslationOptions

ORIGINAL_WARMUP_STEPS = 10_000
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


def plain_recipe(
    options: FromScratch,
    steps: int,
    size: int,
    rate: float,
    most_warmup: int = ORIGINAL_WARMUP_STEPS,
) -> Recipe:
    warmup = options.num_warmup_steps
    return Recipe(
        num_train_steps=steps,
        num_warmup_steps=min(steps // 10, most_warmup) if warmup is None else warmup,
        train_batch_size=size,
        learning_rate=learning_rate(options, rate),
        eval_steps=options.eval_steps or (options.early_stopping_patience and max(steps // 20, 1)),
        early_stopping_patience=options.early_stopping_patience,
    )
