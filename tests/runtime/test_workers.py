"""Two real worker processes on loopback, and two logical devices, against one."""

import functools
import json
import os
import re
import signal
import socket
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from conftest import read_json_lines, read_results, run_bert
from safetensors.numpy import load_file
from search_data import texts, write_rows

from bert.errors import UserError
from bert.runtime.cluster import Cluster, find_cluster
from bert.training.step import Step
from scripts.reliability.processes import Process, kill_self, tf_configs
from scripts.reliability.runs import history, outcome, tiny_runs

pytestmark = pytest.mark.slow

SECONDS_TO_GIVE_UP = 120


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tiny_runs(tmp_path_factory.mktemp("data"), dropout=0.0)


def start_two(run, folder, prepare=(None, None), environments=None):
    """Each in a folder of its own, so the second can neither read nor change the chief's out/."""
    pairs = enumerate(zip(environments or tf_configs(2), prepare, strict=True))
    return [Process(*run, folder / str(index), *pair) for index, pair in pairs]


def train_two(run, folder, **more):
    for worker in start_two(run, folder, **more):
        worker.finish()
    return folder / "0"


def train_one(run, folder, prepare=None):
    Process(*run, folder, prepare=prepare).finish()
    return folder


@pytest.fixture(scope="module")
def one(runs, tmp_path_factory):
    return train_one(runs["classifier"], tmp_path_factory.mktemp("one"))


@pytest.fixture(scope="module")
def two(runs, tmp_path_factory):
    return train_two(runs["classifier"], tmp_path_factory.mktemp("two"))


def assert_close(folder, expected):
    assert history(folder) == [pytest.approx(line, abs=1e-5) for line in history(expected)]
    assert read_results(folder / "out") == pytest.approx(read_results(expected / "out"), abs=1e-5)
    ours, theirs = (load_file(each / "out/model/model.safetensors") for each in (folder, expected))
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, atol=1e-5, rtol=0, err_msg=name)
    if (expected / "out/predictions.jsonl").exists():
        ours, theirs = (read_json_lines(f / "out/predictions.jsonl") for f in (folder, expected))
        assert ours == [row | {"scores": pytest.approx(row["scores"], abs=1e-6)} for row in theirs]


def test_two_workers_equal_one_and_only_the_chief_writes(one, two):
    assert (
        len({row["scores"]["True"] for row in read_json_lines(one / "out/predictions.jsonl")}) > 9
    )
    assert_close(two, one)
    assert not (two.parent / "1/out").exists()


def test_slurm_workers_share_the_chiefs_cache_and_accumulate(runs, tmp_path):
    command, flags = runs["corpus"]
    port = next(p for p in range(20_000, 30_000, 2) if are_free(p, p + 1))
    step = {"SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_STEP_TASKS_PER_NODE": "2"}
    step |= {"SLURM_JOB_ID": str((port - 20_000) // 2), "SLURM_NODEID": "0"}
    more = {"cache_dir": tmp_path / "cache", "micro_batch_size": 1}
    tasks = [step | {"SLURM_LOCALID": task} for task in "01"]
    chief = train_two((command, flags | more), tmp_path, environments=tasks)
    assert "2 devices share" in (chief / "log").read_text()
    assert "Tokenized" in (chief / "log").read_text()
    assert_close(chief, train_one(runs["corpus"], tmp_path / "one"))


def are_free(*ports):
    try:
        for port in ports:
            socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def signal_at(step, number):
    def take(self, *arguments, original=Step.take):
        if int(self.optimizer.iterations.numpy()) == step - 1:
            kill_self(number=number)
        return original(self, *arguments)

    Step.take = take


def die_while_preparing():
    mock.patch("bert.runtime.workers.Workers.follow", lambda _: kill_self()).start()


def prepare_for_ever():
    mock.patch("bert.tasks.stages.find_start", lambda _: signal.pause()).start()


def test_when_a_worker_dies_the_other_exits_and_the_run_resumes(runs, one, two, tmp_path):
    """The three pairs wait for their heartbeats to lapse at the same time."""
    run, kill = runs["classifier"], functools.partial(signal_at, 11, signal.SIGKILL)
    cases = {"chief": (kill, None), "other": (None, kill)}
    cases["idle"] = prepare_for_ever, die_while_preparing
    pairs = {name: start_two(run, tmp_path / name, case) for name, case in cases.items()}
    for name, pair in pairs.items():
        dead, survivor = pair if name == "chief" else pair[::-1]
        assert dead.wait(SECONDS_TO_GIVE_UP) == -signal.SIGKILL
        assert survivor.wait(SECONDS_TO_GIVE_UP) == 1
        assert "error: Another worker has died" in survivor.log.splitlines()[-1]

    assert outcome(train_two(run, tmp_path / "chief")) == outcome(two)
    assert_close(train_one(run, tmp_path / "other/0"), one)
    for name in "chief", "other":
        assert "Resuming at step 9" in (tmp_path / name / "0/log").read_text()


def test_a_signal_to_one_worker_saves_and_stops_both(runs, one, tmp_path):
    """The run starts on one worker, too."""
    run, stop = runs["classifier"], functools.partial(signal_at, number=signal.SIGTERM)
    assert Process(*run, tmp_path / "0", prepare=functools.partial(stop, 2)).wait() == 143
    workers = start_two(run, tmp_path, (None, functools.partial(stop, 7)))
    assert [worker.wait(SECONDS_TO_GIVE_UP) for worker in workers] == [143, 143]
    assert "Stopped and saved at step 7" in workers[0].log
    assert history(tmp_path / "0") == [pytest.approx(x, abs=1e-5) for x in history(one)[:8]]


@pytest.mark.parametrize(
    ("text", "chiefs", "others"),
    [(None, "Worker 1 has failed", "rows.csv: No such file"), ("ba", *["differ in: .*data"] * 2)],
)
def test_a_mistake_on_one_worker_ends_both(runs, tmp_path, text, chiefs, others):
    command, flags = runs["classifier"]
    rows = flags["train_file"].read_text()
    for index, own in enumerate([rows, text and f"{rows}{text},True\n"]):
        (tmp_path / str(index)).mkdir()
        if own:
            (tmp_path / f"{index}/rows.csv").write_text(own)
    chief, other = start_two((command, flags | {"train_file": "rows.csv"}), tmp_path)
    assert [chief.wait(SECONDS_TO_GIVE_UP), other.wait(SECONDS_TO_GIVE_UP)] == [1, 1]
    assert re.search(chiefs, chief.log) and re.search(others, other.log)
    assert not (tmp_path / "0/out/run.json").exists()


def test_a_worker_does_not_wait_for_ever_for_the_others(runs, tmp_path):
    chief = Process(*runs["classifier"], tmp_path, tf_configs(2)[0], be_impatient)
    assert chief.wait(SECONDS_TO_GIVE_UP) == -signal.SIGALRM


def be_impatient():
    mock.patch("bert.runtime.cluster.SECONDS_TO_JOIN", 1).start()


def two_devices():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def pretend_tpu():
    """Two CPU devices that, as a TPU's cores do, insist on equal static shapes."""

    class Cores(tf.distribute.MirroredStrategy):
        def run(self, function, args=(), **keywords):
            cores = self.experimental_local_results(args)
            shapes = [[x.shape for x in tf.nest.flatten(core) if x is not None] for core in cores]
            assert shapes[0] == shapes[-1] and all(x.is_fully_defined() for x in shapes[0])
            return super().run(function, args, **keywords)

    def connect(*arguments):
        print("Connecting to", *arguments, file=sys.stderr)

    two_devices()
    mock.patch.object(tf.distribute.cluster_resolver.TPUClusterResolver, "connect", connect).start()
    mock.patch.object(tf.distribute, "TPUStrategy", lambda _: Cores(["CPU:0", "CPU:1"])).start()


def test_two_devices_evaluate_and_predict_as_one(runs, one, tmp_path):
    command, flags = runs["classifier"]
    run = command, flags | {"eval_batch_size": 4, "predict_batch_size": 2}  # 17 leave one idle
    assert_close(train_one(run, tmp_path, two_devices), one)
    assert "2 devices share" in (tmp_path / "log").read_text()


@pytest.fixture(scope="module")
def embedder_run(models, tmp_path_factory):
    """With dropout, mined negatives, and a step that two workers divide unevenly."""
    rows = [{"query": q, "answer": a} for q, a in zip(texts(40, 0), texts(40, 1, 7), strict=True)]
    flags = {"train_file": write_rows(tmp_path_factory.mktemp("pairs") / "rows.jsonl", rows)}
    flags |= {"init_checkpoint": models / "encoder", "output_dir": "out", "do_train": True}
    flags |= {"train_batch_size": 9, "num_train_epochs": 2, "precision": "float32"}
    return "run_embedder", flags | {"eval_share": 0, "eval_file": flags["train_file"]}


@pytest.fixture(scope="module")
def one_embedder(embedder_run, tmp_path_factory):
    return train_one(embedder_run, tmp_path_factory.mktemp("one_embedder"))


def test_an_embedders_negatives_span_workers_and_micro_batches(
    embedder_run, one_embedder, tmp_path
):
    command, flags = embedder_run
    assert_close(train_two((command, flags | {"micro_batch_size": 2}), tmp_path), one_embedder)


def test_an_embedder_trains_alike_on_cores_of_equal_shapes(embedder_run, one_embedder, tmp_path):
    command, flags = embedder_run
    assert_close(
        train_one((command, flags | {"use_tpu": True}), tmp_path, pretend_tpu), one_embedder
    )


def test_two_workers_distil_as_one(embedder_run, tmp_path):
    command, flags = embedder_run
    run = command, flags | {"teacher": flags["init_checkpoint"], "keep_layers": 1}
    assert_close(train_two(run, tmp_path), train_one(run, tmp_path / "one"))


def test_an_embedder_resumes_to_the_same_bytes(embedder_run, one_embedder, tmp_path):
    stop = functools.partial(signal_at, 3, signal.SIGTERM)
    assert Process(*embedder_run, tmp_path, prepare=stop).wait(SECONDS_TO_GIVE_UP)
    assert outcome(train_one(embedder_run, tmp_path)) == outcome(one_embedder)
    assert "Resuming at step 3" in (tmp_path / "log").read_text()


def test_two_workers_translate_as_one_even_when_one_has_no_sentence(runs, tmp_path):
    command, flags = runs["translation"]
    more = {"do_predict": True, "predict_file": flags["eval_source"], "predict_batch_size": 2}
    run = command, flags | more | {"num_train_steps": 3, "average_checkpoints": 2}
    folders = train_two(run, tmp_path), train_one(run, tmp_path / "one")
    assert history(folders[0]) == [pytest.approx(x, abs=1e-4) for x in history(folders[1])]
    two, one = ((folder / "out/translations.txt").read_text() for folder in folders)
    assert two == one and one.strip()


def test_the_tpu_flags_reach_the_resolver_and_cores_get_equal_shapes(runs, one, tmp_path):
    command, flags = runs["classifier"]
    tpu = {"use_tpu": True, "tpu_name": "name", "tpu_zone": "zone", "gcp_project": "project"}
    assert_close(train_one((command, flags | tpu), tmp_path, pretend_tpu), one)
    assert "Connecting to name zone project" in (tmp_path / "log").read_text()


def test_a_missing_tpu_is_explained(runs, tmp_path):
    command, flags = runs["classifier"]
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver
    with (
        mock.patch.object(resolver, "connect", side_effect=ValueError("None found")),
        pytest.raises(SystemExit, match=r'cannot use the TPU "local".*None found'),
    ):
        run_bert(command, **flags | {"output_dir": tmp_path, "use_tpu": True})


def tf_config(kind="worker", index=0, **jobs):
    return {"TF_CONFIG": json.dumps({"cluster": jobs, "task": {"type": kind, "index": index}})}


SLURM = {"SLURM_STEP_NODELIST": "n[9-10],a", "SLURM_STEP_TASKS_PER_NODE": "2(x2),1"}
SLURM |= {"SLURM_JOB_ID": "7", "SLURM_NODEID": "1", "SLURM_LOCALID": "1"}


@pytest.mark.parametrize(
    ("environment", "cluster"),
    [
        ({}, None),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}, None),  # a batch script, outside srun
        (SLURM | {"TF_CONFIG": "{}"}, None),
        (SLURM | {"SLURM_PTY_PORT": "40405"}, None),
        (tf_config(worker=["a:1"]), None),
        (tf_config(worker=["a:1"], chief=["b:1"]), Cluster(["b:1", "a:1"], 1)),
        (SLURM, Cluster(["n9:20014", "n9:20015", "n10:20014", "n10:20015", "a:20014"], 3)),
        (
            SLURM
            | {"SLURM_STEP_NODELIST": "r[1,3]n[09-10]-ib", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"}
            | {"SLURM_LOCALID": "0"},
            Cluster([f"{host}-ib:20007" for host in ("r1n09", "r1n10", "r3n09", "r3n10")], 1),
        ),
    ],
)
def test_the_cluster_comes_from_the_environment(environment, cluster):
    with mock.patch.dict(os.environ, environment, clear=True):
        assert find_cluster() == cluster


@pytest.mark.parametrize("has_terminal", [True, False])
def test_a_slurm_shell_works_alone_but_an_srun_from_it_does_not(has_terminal):
    """Slurm gives a session of its own to the task with the terminal, and to no other."""
    with subprocess.Popen("cat", stdin=subprocess.PIPE, start_new_session=has_terminal) as task:
        shell = {"SLURM_PTY_PORT": "40405", "SLURM_TASK_PID": str(task.pid)}
        with mock.patch.dict(os.environ, SLURM | shell, clear=True):
            assert (find_cluster() is None) == has_terminal


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"TF_CONFIG": "{'cluster'"}, "not valid"),
        (tf_config(index=2, worker=["a:1", "b:1"]), "not valid"),
        (tf_config(worker=["a", "b"]), "not valid"),
        (tf_config(worker=["a:1", "a:1"]), "of its own"),
        (tf_config(worker=["a:1"], ps=["b:1"]), '"ps" tasks'),
    ],
)
def test_a_wrong_tf_config_is_explained(environment, message):
    with mock.patch.dict(os.environ, environment), pytest.raises(UserError, match=message):
        find_cluster()
