"""A stranger's model folder: links that would be followed unasked, and files of any size."""

import shutil
from pathlib import Path

import pytest

from bert.checkpoints.configs import load_config
from bert.checkpoints.declarations import read_declared
from bert.checkpoints.loading import open_own
from bert.checkpoints.options import ModelOptions
from bert.checkpoints.start import find_start
from bert.errors import UserError


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "stored_run/run", tmp_path / "run")


def link_out(path):
    path.symlink_to(path.rename(path.parents[1] / f"moved-{path.name}"))
    return str(path)


def start(source, **flags):
    return find_start(ModelOptions(init_checkpoint=str(source), **flags))


def test_a_linked_file_is_accepted_if_it_is_named_or_not_read(run):
    prefix, vocabulary = run / "model.ckpt-3", link_out(run / "vocab.txt")
    assert start(prefix).tokenizer  # from tokenizer.json
    (run / "tokenizer.json").unlink()
    with pytest.raises(UserError, match=r"vocab.txt is a link .* --vocab_file"):
        start(prefix)
    assert start(prefix, vocab_file=vocabulary).tokenizer
    assert start(prefix, vocab_file=str(run / "model")).tokenizer
    config = link_out(run / "bert_config.json")
    with pytest.raises(UserError, match=r"bert_config.json is a link .* --bert_config_file"):
        start(prefix, vocab_file=vocabulary)
    assert start(prefix, vocab_file=vocabulary, bert_config_file=config).checkpoint.step == 3


def test_a_run_opens_its_own_checkpoints_beside_a_linked_config(run):
    prefix, config = str(run / "model.ckpt-3"), load_config(link_out(run / "bert_config.json"))
    link_out(run / "model.ckpt-3.data-00000-of-00001")
    assert open_own(prefix, config).step == 3


def test_records_and_declarations_are_checked_where_they_are_read(run):
    (run / "modules.json").touch()
    link_out(run / "modules.json"), link_out(run / "run.json")
    with pytest.raises(UserError, match=r"modules.json is a link"):
        read_declared(str(run))
    with pytest.raises(UserError, match=r"run.json is a link"):
        start(run / "model.ckpt-3")


@pytest.mark.parametrize("name", ["run.json", "model.ckpt-3.index", "sentencepiece.model"])
def test_a_huge_file_in_a_model_is_refused(run, name):
    with open(run / name, "wb") as file:
        file.truncate(60_000_000)
    with pytest.raises(UserError, match=f"{name} is over the limit"):
        start(run / "model.ckpt-3")
