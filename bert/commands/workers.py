"""Runs a task on all the hardware that the flags and the environment give this process."""

import contextlib
import logging
import signal

from bert import tasks
from bert.runtime.cluster import connect, find_cluster
from bert.runtime.devices import Hardware, find_hardware, tpu_strategy
from bert.runtime.engine import resolve_precision
from bert.runtime.replicas import Replicas
from bert.runtime.workers import Workers
from bert.tasks.options import TrainingOptions
from bert.tasks.stages import run_task

logger = logging.getLogger(__name__)


def run_on_every_worker(kind: str, options: TrainingOptions) -> None:
    replicas = None
    if options.use_tpu:
        place = (options.tpu_zone, options.gcp_project) if options.tpu_name else ()
        strategy = tpu_strategy(options.tpu_name or options.master or "local", *place)
        replicas = Replicas(strategy, one_program=True)
    elif cluster := find_cluster():
        replicas = Replicas(connect(cluster), Workers(cluster.index, len(cluster.addresses)))
    hardware = find_hardware(options.precision, options.do_train, replicas)
    with contextlib.ExitStack() as stack:
        if hardware.replicas.workers.count > 1:
            stack.enter_context(hardware.replicas.workers.watched())
            _agree(options, hardware)
        run_task(tasks.BY_KIND[kind].load(), options, hardware, (signal.SIGINT, signal.SIGTERM))


def _agree(options: TrainingOptions, hardware: Hardware) -> None:
    workers = hardware.replicas.workers
    workers.check_same(
        {
            "number of devices": hardware.replicas.count,
            "precision": resolve_precision(hardware.device, options.precision, options.do_train),
            **{f"--{name}": value for name, value in vars(options).items() if name != "cache_dir"},
        }
    )
    if not workers.is_chief:
        logger.info("Connected. Worker 0 logs the run.")
        logging.getLogger("bert").setLevel(logging.ERROR)
