"""Finds the hardware, and the `tf.distribute` strategy that uses all of it."""

import dataclasses
import logging
import shutil
from pathlib import Path

import tensorflow as tf

from bert.errors import UserError
from bert.runtime.engine import resolve_precision
from bert.runtime.replicas import Replicas

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Hardware:
    device: str = "CPU"
    precision: str = "auto"
    replicas: Replicas = dataclasses.field(default_factory=Replicas)
    micro_batch_size: int | None = None  # by default, as many examples as fit


def find_hardware(precision: str, training: bool, replicas: Replicas | None = None) -> Hardware:
    """Without `replicas`, all of this machine's devices."""
    device = find_device(precision, training, is_tpu=bool(replicas and replicas.one_program))
    if replicas is None and len(devices := tf.config.list_logical_devices(device)) > 1:
        replicas = Replicas(tf.distribute.MirroredStrategy([each.name for each in devices]))
    return Hardware(device, precision, replicas or Replicas())


def find_device(precision: str, training: bool, is_tpu: bool = False) -> str:
    device = "TPU" if is_tpu else _gpu_or_cpu()
    logger.info(f"Running on {device} in {resolve_precision(device, precision, training)}.")
    return device


def _gpu_or_cpu() -> str:
    if tf.config.list_physical_devices("GPU"):
        return "GPU"
    if shutil.which("nvidia-smi") and any(Path("/dev").glob("nvidia[0-9]*")):
        logger.warning(
            "This machine has an NVIDIA GPU that TensorFlow does not use. Install with "
            '`pip install ".[cuda]"`, and check CUDA_VISIBLE_DEVICES.'
        )
    return "CPU"


def tpu_strategy(name: str, *zone_and_project: str | None) -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(
            name, *zone_and_project
        )
    except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
        raise UserError(
            f'--use_tpu: cannot use the TPU "{name}". Check --tpu_name, and that this build of '
            f"TensorFlow supports TPUs. ({str(error).strip().splitlines()[0]})"
        ) from None
    return tf.distribute.TPUStrategy(resolver)
