"""A model's lowest layers as a model of their own."""

import copy
import dataclasses
import logging

from bert.checkpoints.names import BODY
from bert.checkpoints.start import Start
from bert.errors import UserError

logger = logging.getLogger(__name__)


def lowest_layers(start: Start, count: int) -> Start:
    """Without the head, which has learnt to read the last layer."""
    checkpoint, config = start.checkpoint, copy.copy(start.config)
    assert checkpoint
    layers, shared = config.num_hidden_layers, config.layers_per_block
    if count >= layers:
        raise UserError(f"--keep_layers={count}: the model has {layers} layers. Choose fewer.")
    if count > shared and count % shared:
        raise UserError(
            f"--keep_layers={count}: this model's layers share their weights, {shared} at a time. "
            "Choose a multiple of that."
        )
    config.num_hidden_layers = count
    if config.setting("num_hidden_groups"):
        config.num_hidden_groups = max(count // shared, 1)
    upper = tuple(f"blocks/{n}/" for n in range(config.block_count, layers))
    kept = [n for n in checkpoint.shapes if n.startswith((*BODY, "pooler/", "task/dense"))]
    shapes = {name: checkpoint.shapes[name] for name in kept if not name.startswith(upper)}
    table = {name: checkpoint.table[name] for name in shapes}
    logger.info(f"Keeping the lowest {count} of the {layers} layers of {checkpoint.source}.")
    checkpoint = dataclasses.replace(
        checkpoint, config=config, head=None, shapes=shapes, table=table
    )
    return dataclasses.replace(start, config=config, checkpoint=checkpoint)
