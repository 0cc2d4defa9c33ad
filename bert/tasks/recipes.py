"""From flags to a `Recipe`, with defaults for what they leave open."""

import dataclasses
import math

from bert.config import BertConfig
from bert.tasks.options import FineTuningOptions, FromScratchOptions, TrainingOptions
from bert.training.recipe import Recipe

ORIGINAL_BATCH_SIZE, ORIGINAL_RATE, ORIGINAL_EPOCHS = 32, 5e-5, 3.0
ORIGINAL_WARMUP_STEPS = 10_000
_BASE_WEIGHTS = 12 * 768**2
_LEAST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 1024, 131_072


def learning_rate(options: TrainingOptions, default: float) -> float:
    return float(f"{default:.2g}") if options.learning_rate is None else options.learning_rate


def size_beside_base(config: BertConfig) -> float:
    """About how many times BERT-Base's weights the blocks have."""
    return config.num_hidden_layers * config.hidden_size**2 / _BASE_WEIGHTS


def original_recipe(options: FineTuningOptions, examples: int) -> Recipe:
    """The defaults of google-research/bert, which published results assume."""
    batch_size = options.train_batch_size or ORIGINAL_BATCH_SIZE
    return _fine_tuning(options, examples, batch_size, ORIGINAL_RATE, ORIGINAL_EPOCHS)


def suited_recipe(
    options: FineTuningOptions, examples: int, config: BertConfig, evaluates: bool
) -> Recipe:
    """Defaults for users' own data. A smaller model needs a higher rate and more steps."""
    smallness = size_beside_base(config) ** -0.5
    batch_size = options.train_batch_size or (32 if examples >= 2000 else 16)
    epochs = min(max(math.ceil(500 * min(smallness, 6) * batch_size / examples), 2), 20)
    recipe = _fine_tuning(options, examples, batch_size, min(4e-5 * smallness, 1e-3), epochs)
    each_epoch = math.ceil(examples / batch_size) if evaluates else None
    return dataclasses.replace(
        recipe, bias_correction=True, eval_steps=recipe.eval_steps or each_epoch
    )


def _fine_tuning(
    options: FineTuningOptions, examples: int, batch_size: int, rate: float, epochs: float
) -> Recipe:
    epochs = options.num_train_epochs or epochs
    batch_size = min(batch_size, examples)
    steps = max(int(examples / batch_size * epochs), 1)
    each_epoch = math.ceil(examples / batch_size) if options.early_stopping_patience else None
    return Recipe(
        num_train_steps=steps,
        num_warmup_steps=int(steps * options.warmup_proportion),
        train_batch_size=batch_size,
        learning_rate=learning_rate(options, rate),
        freeze_layers=options.freeze_layers,
        eval_steps=options.eval_steps or each_epoch,
        early_stopping_patience=options.early_stopping_patience,
        random_seed=options.random_seed,
    )


def asked_steps(options: FromScratchOptions, examples: int, batch_size: int) -> int | None:
    if options.num_train_epochs is None:
        return options.num_train_steps
    return max(math.ceil(options.num_train_epochs * examples / batch_size), 1)


def suited_batch_tokens(options: FromScratchOptions, tokens_to_see: float) -> int:
    """The flag, or else about as many tokens in a step as there are steps."""
    balanced = 2 ** round(math.log2(options.num_train_steps or math.sqrt(tokens_to_see)))
    return options.train_batch_tokens or min(max(balanced, _LEAST_BATCH_TOKENS), _MOST_BATCH_TOKENS)


def plain_recipe(
    options: FromScratchOptions,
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
        random_seed=options.random_seed,
    )
