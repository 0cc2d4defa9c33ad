"""Finds the other workers in `TF_CONFIG` or Slurm's variables, and connects to them."""

import itertools
import json
import logging
import os
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from bert.errors import UserError
from bert.files.json_files import expecting

logger = logging.getLogger(__name__)

SECONDS_TO_JOIN = 600
_FIRST_SLURM_PORT, _SLURM_PORTS = 20_000, 10_000  # below those that Linux hands out
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    addresses: list[str]  # the chief's first
    index: int


def find_cluster() -> Cluster | None:
    """None for a process that works alone, which `TF_CONFIG={}` asks for even under Slurm."""
    cluster = None
    if text := os.environ.get("TF_CONFIG"):
        cluster = _from_tf_config(text)
    elif "SLURM_STEP_TASKS_PER_NODE" in os.environ and not _is_in_slurm_shell():
        cluster = _from_slurm()
    return cluster if cluster and len(cluster.addresses) > 1 else None


def _from_tf_config(text: str) -> Cluster | None:
    with expecting("TF_CONFIG is not valid", f"It should look like {_EXAMPLE}."):
        config = json.loads(text)
        if not (jobs := config.get("cluster")):
            return None
        if others := sorted(jobs.keys() - {"chief", "worker"}):
            raise UserError(f'TF_CONFIG has "{others[0]}" tasks. Use only "worker" and "chief".')
        addresses = [*jobs.get("chief", []), *jobs.get("worker", [])]
        own = dict(enumerate(jobs[config["task"]["type"]]))[int(config["task"]["index"])]
        ports = [int(address.rpartition(":")[2]) for address in addresses]
    if len(set(addresses)) < len(addresses) or not all(0 < port < 2**16 for port in ports):
        raise UserError("TF_CONFIG must give each worker a host:port of its own.")
    return Cluster(addresses, addresses.index(own))


def _is_in_slurm_shell() -> bool:
    """In that of `srun --pty bash` or `salloc`. Only task 0 has a terminal, so the others exit."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    # An srun from that shell inherits the variable, but only a task with a terminal leads a
    # session. If that task is this very process, the other tasks run the same command.
    try:
        task = int(os.environ["SLURM_TASK_PID"])
        return os.getsid(task) == task != os.getpid()
    except (KeyError, ProcessLookupError):  # a container may hide the task
        return True


def _from_slurm() -> Cluster:
    """`SlurmClusterResolver` fails without GPUs or on node[1-2]-ib, and misorders node10."""
    hosts = _slurm_hosts(os.environ["SLURM_STEP_NODELIST"])
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])  # 2(x3),1
    counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
    port = _FIRST_SLURM_PORT + int(os.environ["SLURM_JOB_ID"]) * max(counts) % _SLURM_PORTS
    addresses = [
        f"{host}:{port + task}"
        for host, count in zip(hosts, counts, strict=True)
        for task in range(count)
    ]
    node, task = int(os.environ["SLURM_NODEID"]), int(os.environ["SLURM_LOCALID"])
    return Cluster(addresses, sum(counts[:node]) + task)


def _slurm_hosts(patterns: str) -> list[str]:
    """Those of a list such as `login,rack[1-2]node[08-10,12]`."""

    def numbers(ranges: str) -> Iterator[str]:
        for first, last in re.findall(r"(\d+)-?(\d*)", ranges):
            yield from (str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1))

    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[.*?\])+", patterns):
        parts = re.split(r"\[(.*?)\]", pattern)  # every second one was in brackets
        choices = (numbers(part) if index % 2 else [part] for index, part in enumerate(parts))
        hosts += map("".join, itertools.product(*choices))
    return hosts


def connect(cluster: Cluster) -> tf.distribute.Strategy:
    """Returns once every worker has called it. It must come before any other use of a device."""
    addresses, index = cluster.addresses, cluster.index
    logger.info(
        f"Worker {index} of {len(addresses)}, at {addresses[index]}, gives the others "
        f"{SECONDS_TO_JOIN} seconds to start. To work alone, set TF_CONFIG={{}}."
    )
    gpus = len(tf.config.list_physical_devices("GPU"))
    kinds = tf.distribute.experimental.CommunicationImplementation  # AUTO would not choose NCCL
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=kinds.NCCL if gpus else kinds.RING
    )
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": addresses}),
        task_type="worker",
        task_id=index,
        num_accelerators={"GPU": gpus},
        rpc_layer="grpc",
    )
    # TensorFlow waits without a limit and holds the GIL, so only the system can end the wait.
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGALRM
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in numbers}
    signal.alarm(SECONDS_TO_JOIN)
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except tf.errors.OpError as error:
        raise UserError(
            f"Cannot connect the workers at {', '.join(addresses)}. Check that each can reach the "
            f"others, and that its port is free. ({error.message.splitlines()[0]})"
        ) from None
    finally:
        signal.alarm(0)
        for number, handler in handlers.items():  # TensorFlow has set one that ignores SIGTERM
            signal.signal(number, handler)
