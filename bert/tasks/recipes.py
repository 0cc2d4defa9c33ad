"""From flags to a `Recipe`, with defaults for what they leave open."""

import dataclasses
import logging
import math

import numpy as np

from bert.batch import Examples
from bert.checkpoints.loading import Checkpoint
from bert.config import BertConfig
from bert.runtime.engine import rough_seconds
from bert.tasks.job import Job
from bert.tasks.options import FineTuningOptions, FromScratchOptions, TrainingOptions, TuningOptions
from bert.training.recipe import Recipe

logger = logging.getLogger(__name__)

ORIGINAL_BATCH_SIZE, ORIGINAL_RATE, ORIGINAL_EPOCHS = 32, 5e-5, 3.0
ORIGINAL_WARMUP_STEPS = 10_000
_BASE_WEIGHTS = 12 * 768**2
_MANY_EXAMPLES = 20_000  # below this, freezing was measured to cost nothing
_SEARCH_RATE, _STUDENT_RATE = 3e-5, 6e-5  # for BERT-Base
_SECONDS_WORTH_INT8 = 40
_WIDE = 768  # from here up, products and updates fill a step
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


def own_data_recipe(
    job: Job, options: FineTuningOptions, data: Examples, evaluates: bool, probed: bool = False
) -> Recipe:
    """Defaults for users' own data. A smaller model needs a higher rate and more steps.

    A head that is `probed` starts out fitted, and needs fewer.
    """
    config, count = job.start.config, len(data)
    smallness = size_beside_base(config) ** -0.5
    frozen = _frozen_layers(job, options, data, probed)
    batch_size = _batch_size(config, data, probed)
    rate = _rate_for(config, 4e-5) * math.sqrt(max(batch_size / 32, 1))
    rate *= 1 + 2 * max(frozen or 0, 0) / config.num_hidden_layers
    if probed:
        draws = 5.5 * min(batch_size, 32) * math.sqrt(count * min(smallness, 6))
    else:
        draws = 500 * min(batch_size, 16) * min(smallness**1.5, 12)
    least = 6 if vars(options).get("teacher") else 3  # a teacher's outputs hold more to learn
    epochs = min(max(round(draws / count), least if count < _MANY_EXAMPLES else 2), 20)
    if begun := job.first_release_run():
        batch_size, rate, frozen = begun["train_batch_size"], begun["learning_rate"], None
        epochs = math.ceil(begun["num_train_steps"] * batch_size / count)
    batch_size = options.train_batch_size or batch_size
    recipe = _fine_tuning(options, count, batch_size, rate, epochs)
    seconds = rough_seconds(config, recipe.num_train_steps, batch_size * data.mean_length)
    gains = config.hidden_size >= _WIDE and seconds > _SECONDS_WORTH_INT8
    return dataclasses.replace(
        recipe,
        bias_correction=True,
        eval_steps=recipe.eval_steps or (math.ceil(count / batch_size) if evaluates else None),
        freeze_layers=recipe.freeze_layers if options.freeze_layers is not None else frozen,
        int8=bool(job.start.checkpoint and gains and not begun),
    )


def search_recipe(
    job: Job, options: TuningOptions, examples: int, batch_size: int, draws_per_root: float
) -> Recipe:
    """For embedders and rerankers. The examples drawn grow with the root of their number."""
    rate = _rate_for(job.start.config, _SEARCH_RATE)
    epochs = min(max(round(draws_per_root / math.sqrt(examples)), 1), 10)
    recipe = _fine_tuning(options, examples, options.train_batch_size or batch_size, rate, epochs)
    return dataclasses.replace(recipe, bias_correction=True)


def student_recipe(job: Job, options: TuningOptions, texts: int, mean_length: float) -> Recipe:
    """For an embedder that learns a teacher's vectors, which are too much to learn by heart."""
    rate = _rate_for(job.start.config, _STUDENT_RATE)
    suited = min(max(_filling_a_step(mean_length), 8), 64)
    epochs = min(max(round(400 / math.sqrt(texts)), 1), 20)
    recipe = _fine_tuning(options, texts, options.train_batch_size or suited, rate, epochs)
    return dataclasses.replace(recipe, bias_correction=True)


def _rate_for(config: BertConfig, rate_for_base: float) -> float:
    return min(rate_for_base * size_beside_base(config) ** -0.5, 1e-3)


def _filling_a_step(mean_length: float) -> int:
    """The examples that make about a thousand tokens, since every update costs the same."""
    return 2 ** round(math.log2(1024 / mean_length))


def _batch_size(config: BertConfig, data: Examples, probed: bool) -> int:
    """Few rows need many steps, and so smaller ones."""
    suited = _filling_a_step(data.mean_length)
    if len(data) < 2000:
        return min(max(suited, 4), 32 if probed else 16)
    return 64 if suited >= 64 and len(data) >= 5000 and config.hidden_size >= _WIDE else 32


def _frozen_layers(
    job: Job, options: FineTuningOptions, data: Examples, probed: bool
) -> int | None:
    """A rate that is given is taken to be for the whole model, as published ones are."""
    if options.freeze_layers is not None or options.learning_rate is not None:
        return options.freeze_layers
    if not job.start.checkpoint or len(data) >= _MANY_EXAMPLES:
        return None
    layers, shared = job.start.config.num_hidden_layers, job.start.config.layers_per_block
    frozen = layers // 2 // shared * shared if layers >= 12 else 0 if probed else None
    if frozen is not None and _confuses_tokens(job.start.checkpoint, data):
        logger.info("Some tokens of the data have the same embedding, so every layer trains.")
        return None
    return frozen


def _confuses_tokens(checkpoint: Checkpoint, data: Examples) -> bool:
    """Added tokens, such as <e1> and <e2>, usually start alike. Frozen, they would stay so."""
    vectors = checkpoint.read("embeddings/words")[np.unique(data.ids.values), :32]
    coarse = np.rint(4 * vectors / vectors.std()).astype(int)  # transformers adds a little noise
    return len(np.unique(coarse, axis=0)) < len(coarse)


def _fine_tuning(
    options: TuningOptions, examples: int, batch_size: int, rate: float, epochs: float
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
        freeze_layers=None if options.freeze_layers == -1 else options.freeze_layers,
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
