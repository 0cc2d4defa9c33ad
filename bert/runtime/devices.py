"""Finds the hardware, and the `tf.distribute` strategy that uses all of it."""

import logging
import shutil
from pathlib import Path

import tensorflow as tf

from bert.commands import process
from bert.errors import UserError
from bert.runtime.cluster import connect, find_cluster
from bert.runtime.engine import resolve_precision
from bert.runtime.replicas import Replicas
from bert.runtime.workers import Workers
from bert.tasks.options import ModelOptions, TpuOptions, TrainingOptions

logger = logging.getLogger(__name__)


def find_device(options: ModelOptions, training: bool) -> str:
    device = _device(options)
    logger.info(f"Running on {device} in {resolve_precision(device, options.precision, training)}.")
    return device


def _device(options: ModelOptions) -> str:
    if isinstance(options, TpuOptions) and options.use_tpu:
        return "TPU"
    if tf.config.list_physical_devices("GPU"):
        return "GPU"
    if shutil.which("nvidia-smi") and any(Path("/dev").glob("nvidia[0-9]*")):
        logger.warning(
            "This machine has an NVIDIA GPU that TensorFlow does not use. Install with "
            '`pip install ".[cuda]"`, and check CUDA_VISIBLE_DEVICES.'
        )
    return "CPU"


def find_replicas(options: TrainingOptions, device: str) -> Replicas:
    """Call it before anything else uses a device."""
    if device == "TPU":
        return Replicas(_tpu_strategy(options), one_program=True)
    if cluster := find_cluster():
        strategy, workers = connect(cluster), Workers(cluster.index, len(cluster.addresses))
        process.until_exit.enter_context(workers.watched())
        workers.check_same(
            {
                "number of devices": strategy.num_replicas_in_sync,
                "precision": resolve_precision(device, options.precision, options.do_train),
                **{f"--{n}": value for n, value in vars(options).items() if n != "cache_dir"},
            }
        )
        if not workers.is_chief:
            logger.info("Connected. Worker 0 logs the run.")
            logging.getLogger("bert").setLevel(logging.ERROR)
        return Replicas(strategy, workers)
    devices = tf.config.list_logical_devices(device)
    if len(devices) > 1:
        return Replicas(tf.distribute.MirroredStrategy([each.name for each in devices]))
    return Replicas()


def _tpu_strategy(options: TpuOptions) -> tf.distribute.Strategy:
    name = options.tpu_name or options.master or "local"
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(
            name, *((options.tpu_zone, options.gcp_project) if options.tpu_name else ())
        )
    except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
        raise UserError(
            f'--use_tpu: cannot use the TPU "{name}". Check --tpu_name, and that this build of '
            f"TensorFlow supports TPUs. ({str(error).strip().splitlines()[0]})"
        ) from None
    return tf.distribute.TPUStrategy(resolver)
