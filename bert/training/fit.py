"""`fit`: trains a task on data by a recipe, in a run's folder. Commands and Python both call it."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bert.checkpoints.hugging_face import log_library
from bert.checkpoints.layout import MODEL_FOLDER
from bert.config import BertConfig
from bert.errors import UserError
from bert.runtime.calibration import use_int8
from bert.runtime.devices import Hardware
from bert.runtime.engine import LEEWAY, Engine, choose_engine, int8_problem, rough_seconds
from bert.runtime.task import Task
from bert.training.coupled import CoupledData, CoupledStep
from bert.training.feed import Data, Feed
from bert.training.freezing import kept_states
from bert.training.recipe import Recipe
from bert.training.run.folder import Run
from bert.training.run.saver import Saver
from bert.training.step import Step
from bert.training.trainer import Evaluation, Trainer, rehearse

logger = logging.getLogger(__name__)

_DOUBLINGS_PER_DEVIATION = 5 / math.log(2)  # most steps lie within 2.5 deviations of the mean

# Trains the task on the examples with these indices, as the run will, and keeps no record of it.
Rehearse = Callable[[np.ndarray], None]


class FitResult(NamedTuple):
    step: int  # of the weights that were kept


def fit(
    task: Task,
    train: Data,
    dev: Evaluation | None,
    recipe: Recipe,
    run: Run,
    hardware: Hardware | None = None,
    *,
    prepare: Callable[[Rehearse], bool | None] = lambda rehearse: None,
    finish: Callable[[], bool | None] = lambda: None,
) -> FitResult:
    """Leaves the kept model in `task` and in the run's `model/`. A signal raises `Stopped`.

    `prepare` sets the weights that the first step starts from, and `finish` may change those that
    were chosen, and the head's settings. Either returns True if the start is to be the model.
    """
    if recipe.eval_steps and not dev:
        raise UserError("--eval_steps and --early_stopping_patience need data to evaluate on.")
    if (recipe.freeze_layers or 0) > (layers := task.start.config.num_hidden_layers):
        raise UserError(f"--freeze_layers={recipe.freeze_layers}: the model has {layers} layers.")
    if (recipe.freeze_layers or 0) % (shared := task.start.config.layers_per_block):
        raise UserError(
            f"--freeze_layers={recipe.freeze_layers}: this model's layers share their weights, "
            f"{shared} at a time. Choose 0 or a multiple of {shared}."
        )
    settings = {
        **dataclasses.asdict(recipe),
        "data": [train.fingerprint, recipe.eval_steps and dev and dev.fingerprint],
        "config": task.start.config.to_dict(),
        "head": task.head.stored(),
    }
    run.begin(settings, task.start)
    if recipe.freeze_layers is not None:
        task.model.frozen_layers = recipe.freeze_layers
    step, feed = _step_and_feed(task, train, recipe, hardware or Hardware())

    @functools.cache  # a finished run needs none
    def full_feed() -> Feed:
        if not recipe.freeze_layers:
            return feed
        states = kept_states(task, feed, step.engine, recipe.num_train_steps)
        return dataclasses.replace(feed, states=states)

    keeps_start = prepare(lambda rows: rehearse(step, recipe, full_feed().of_rows(rows), run))
    trainer = Trainer(step, recipe, Saver(run, task), dev)
    if keeps_start:
        trainer.skip()
    result = FitResult(trainer.train(full_feed, finish))
    if run.is_chief:
        log_library(run.path(MODEL_FOLDER))
    return result


def training_engine(
    config: BertConfig, length: int, data: Data, recipe: Recipe, hardware: Hardware
) -> Engine:
    tokens = recipe.train_batch_size * data.mean_length
    trained = 1 - (recipe.freeze_layers or 0) / (config.layer_count + 1)
    seconds = trained * rough_seconds(config, recipe.num_train_steps, tokens)
    # Steps that are all alike meet few sizes, so they can afford the finer ones of a longer run.
    deviation = getattr(data, "length_deviation", math.inf) * math.sqrt(recipe.train_batch_size)
    doublings = np.clip(_DOUBLINGS_PER_DEVIATION * deviation / tokens, 0.01, 1)
    return choose_engine(hardware.device, hardware.precision, length, True, seconds / doublings)


def _step_and_feed(task: Task, data: Data, recipe: Recipe, hardware: Hardware) -> tuple[Step, Feed]:
    config, replicas = task.start.config, hardware.replicas
    size, steps = recipe.train_batch_size, recipe.num_train_steps
    length = task.head.settings.train_length
    logger.info(
        f"Training on {len(data):,} examples of up to {length} tokens: {steps:,} steps of "
        f"{size} ({steps * size / len(data):.3g} epochs), at rate {recipe.learning_rate:g}."
    )
    if replicas.count > 1:
        logger.info(f"{replicas.count} devices share each step.")
    engine = training_engine(config, length, data, recipe, hardware)
    most_tokens = engine.most_tokens(config, length, task.logits_per_token)
    if isinstance(data, CoupledData) and size * data.mean_length <= LEEWAY * most_tokens:
        most_tokens *= LEEWAY  # dividing such a step costs it another forward pass
    fitting = hardware.micro_batch_size or max(most_tokens / data.mean_length, 1)
    micro_batches = max(math.ceil(size / replicas.count / fitting), 1)
    limit = math.inf if hardware.micro_batch_size else LEEWAY * most_tokens
    feed = Feed(data, engine.shapes, recipe.random_seed, size, micro_batches, replicas, limit)
    with replicas.strategy.scope():
        layers = _training_layers(task, recipe, hardware)
        parts = task, recipe.optimizer(), engine, replicas, feed.accumulates, layers
        return CoupledStep(data, *parts) if isinstance(data, CoupledData) else Step(*parts), feed


def _training_layers(task: Task, recipe: Recipe, hardware: Hardware) -> Callable[[], Any]:
    """With `auto`, only the steps are in int8. Evaluation and prediction stay in float32."""
    if not recipe.int8 or hardware.precision != "auto" or int8_problem(hardware.device):
        return contextlib.nullcontext
    logger.info("The steps multiply in int8, which is faster here.")
    swap = use_int8(task.model, task.start, trains=True)
    swap.reverse()
    return swap.reversed
