"""Predictors in forked processes. Each case starts in a process where TensorFlow has not run."""

import subprocess
import sys

START = """
import os, signal, sys
import bert
from bert.commands import process

tf = process.load_tensorflow()

def in_child(*calls):
    if not os.fork():
        signal.alarm(120)  # a hang ends with no line
        for call in calls:
            try:
                call()
                print("works", flush=True)
            except bert.UserError as error:
                print("refused" if "forked" in str(error) else error, flush=True)
        os._exit(0)
    os.wait()

def load():
    return bert.Embedder.load(sys.argv[1])
"""


def outcomes(script, models):
    command = [sys.executable, "-c", START + script, models / "encoder"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def test_a_child_works_until_the_parent_has_started_tensorflow(models):
    script = """
bert.Embedder
in_child(lambda: load().embed("a"))
model = load()
calls = model.predict, lambda text: next(model.stream(text)), model.embed, model.embed_words
in_child(load, *(lambda call=call: call("a") for call in calls))
model.embed("a")
"""
    assert outcomes(script, models) == ["works", *["refused"] * 5]


def test_a_fork_before_the_predictors_are_imported(models):
    script = """
in_child(lambda: (tf.constant(1), load()))
tf.constant(1)
in_child(load)
"""
    assert outcomes(script, models) == ["works", "refused"]
