"""A family is one file, which needs no TensorFlow."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bert

FAMILY = """
import dataclasses
from bert.families.bert import BERT

GATED = dataclasses.replace(
    BERT, model_type="gated", base="trunk", renamed={"hidden_size": "width"}, gated=True
)
"""
SCRIPT = """
import json, sys
from bert.config import BertConfig
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.weights import open_weights

config = BertConfig(11, 8, 1, 2, 6, model_type="gated")
assert "tensorflow" not in sys.modules

from bert import BertModel
from bert.nn.layers import named_weights

model = BertModel(config)
write_model("saved", config, {n: w.numpy() for n, w in named_weights(model)}, None, {})
assert json.load(open("saved/config.json"))["width"] == 8
assert open_weights("saved").shapes["trunk.encoder.layer.0.intermediate.dense.weight"] == (12, 8)
again = BertModel.from_pretrained("saved")
assert (again([[1, 2]]).pooled_output == model([[1, 2]]).pooled_output).numpy().all()
"""


@pytest.mark.slow
def test_a_new_file_gives_a_family_that_builds_saves_and_loads(tmp_path):
    package = shutil.copytree(Path(bert.__file__).parent, tmp_path / "bert")
    (package / "families/gated.py").write_text(FAMILY)
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
