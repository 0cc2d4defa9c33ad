"""Finds the hardware, and the `tf.distribute` strategy that uses all of it."""

import logging
import shutil
from pathlib import Path

import tensorflow as tf

from bert.errors import UserError
from bert.training.engine import resolve_precision
from bert.training.options import ModelOptions

logger = logging.getLogger(__name__)


def find_device(options: ModelOptions, training: bool) -> str:
    device = _device(options)
    logger.info(f"Running on {device} in {resolve_precision(device, options.precision, training)}.")
    return device


def _device(options: ModelOptions) -> str:
    if options.use_tpu:
        raise UserError("--use_tpu: TPUs are not supported. Run on CPUs or GPUs.")
    if tf.config.list_physical_devices("GPU"):
        return "GPU"
    if shutil.which("nvidia-smi") and any(Path("/dev").glob("nvidia[0-9]*")):
        logger.warning(
            "This machine has an NVIDIA GPU that TensorFlow does not use. Install with "
            '`pip install ".[cuda]"`, and check CUDA_VISIBLE_DEVICES.'
        )
    return "CPU"


def make_strategy(device: str) -> tf.distribute.Strategy:
    devices = tf.config.list_logical_devices(device)
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy([each.name for each in devices])
    return tf.distribute.get_strategy()
