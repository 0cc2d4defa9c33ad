"""`fit`: trains a task on data by a recipe, in a run's folder. Commands and Python both call it."""

import dataclasses
import logging
import math
from typing import NamedTuple

from bert.config import BertConfig
from bert.errors import UserError
from bert.runtime.devices import Hardware
from bert.runtime.engine import LEEWAY, Engine, choose_engine, rough_seconds
from bert.runtime.task import Task
from bert.training.feed import Data, Feed
from bert.training.freezing import kept_states
from bert.training.recipe import Recipe
from bert.training.run.folder import Run
from bert.training.run.saver import Saver
from bert.training.step import Step
from bert.training.trainer import Evaluation, Trainer

logger = logging.getLogger(__name__)


class FitResult(NamedTuple):
    step: int  # of the weights that were kept


def fit(
    task: Task,
    train: Data,
    dev: Evaluation | None,
    recipe: Recipe,
    run: Run,
    hardware: Hardware | None = None,
) -> FitResult:
    """Leaves the kept model in `task` and in the run's `model/`. A signal raises `Stopped`."""
    if recipe.eval_steps and not dev:
        raise UserError("--eval_steps and --early_stopping_patience need data to evaluate on.")
    if (recipe.freeze_layers or 0) > (layers := task.start.config.num_hidden_layers):
        raise UserError(f"--freeze_layers={recipe.freeze_layers}: the model has {layers} layers.")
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
    trainer = Trainer(step, recipe, Saver(run, task), dev)
    if recipe.freeze_layers and not trainer.progress.finished:
        states = kept_states(task, feed, step.engine, recipe.num_train_steps)
        feed = dataclasses.replace(feed, states=states)
    return FitResult(trainer.train(feed))


def training_engine(
    config: BertConfig, length: int, data: Data, recipe: Recipe, hardware: Hardware
) -> Engine:
    tokens = recipe.train_batch_size * data.mean_length
    seconds = rough_seconds(config, recipe.num_train_steps, tokens)
    return choose_engine(hardware.device, hardware.precision, length, True, seconds)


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
    fitting = hardware.micro_batch_size or max(most_tokens / data.mean_length, 1)
    micro_batches = max(math.ceil(size / replicas.count / fitting), 1)
    limit = math.inf if hardware.micro_batch_size else LEEWAY * most_tokens
    feed = Feed(data, engine.shapes, recipe.random_seed, size, micro_batches, replicas, limit)
    with replicas.strategy.scope():
        return Step(task, recipe.optimizer(), engine, replicas, feed.accumulates), feed
