"""The outputs of frozen layers, computed once for all epochs."""

import dataclasses
import logging
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Labels
from bert.inference.engine import prediction_engine
from bert.ragged import Ragged, ranges
from bert.runtime.engine import Engine
from bert.runtime.forward import Forward
from bert.runtime.task import Task
from bert.training.feed import Feed

logger = logging.getLogger(__name__)

MOST_KEPT_BYTES = 2e9


class FrozenLayers(Task):
    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        states = self.model.frozen_states(batch.tokens, precision)
        return {"states": tf.gather(states, batch.targets["states"].slots)}


def kept_states(task: Task, feed: Feed, engine: Engine, steps: int) -> Ragged | None:
    """Each example's, where the data is fixed, keeping them saves work, and they fit.

    They come from one pass in a fixed order, so a run that resumes gets the same bytes.
    """
    data, width = feed.data, task.model.config.hidden_size
    size = len(data) * data.mean_length * width * tf.as_dtype(engine.precision).size
    on_one_cpu = not engine.whole_step and feed.replicas.count == 1
    pays = on_one_cpu and steps * feed.batch_size >= len(data)
    if not pays or getattr(data, "varies", False) or size > MOST_KEPT_BYTES:
        return None
    logger.info(
        f"Running the frozen layers once, and keeping {size / 1e6:,.0f} MB of their outputs."
    )
    rows = np.arange(len(data))
    examples = data.draw(rows, rows)
    every_token = Labels.at(examples.ids.with_values(ranges(0, examples.ids.lengths)))
    examples = dataclasses.replace(examples, targets={"states": every_token})
    predicting = prediction_engine("CPU", engine.precision, task.head.settings.train_length)
    forward = Forward(FrozenLayers(task.model, task.head, task.start), predicting)
    return forward(examples, "Frozen layers")["states"]
