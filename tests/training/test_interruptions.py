import signal

import filelock
import pytest
from conftest import read_json_lines, run_bert

from bert.training.step import Step


@pytest.fixture
def flags(small_model, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("text,label\n" + "".join(f"good {i},yes\nbad {i},no\n" for i in range(4)))
    flags = {"train_file": table, "init_checkpoint": small_model, "do_train": True}
    return flags | {"eval_share": 0, "num_train_epochs": 4}


@pytest.mark.slow
def test_a_signal_saves_and_the_same_command_resumes(flags, tmp_path, monkeypatch):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    run_bert("run_classifier", output_dir=whole, save_checkpoints_secs=0, **flags)
    assert len(list(whole.glob("model.ckpt-*.json"))) == 4

    signals, step = [None, signal.SIGTERM, signal.SIGINT, None], Step.__call__

    def interrupted(self, batches):
        if number := signals.pop(0):
            signal.raise_signal(number)
        return step(self, batches)

    monkeypatch.setattr(Step, "__call__", interrupted)
    for saved, status in ((2, 143), (3, 130)):
        with pytest.raises(SystemExit) as stop:
            run_bert("run_classifier", output_dir=broken, **flags)
        assert stop.value.code == status
        assert (broken / f"model.ckpt-{saved}.json").exists()
    run_bert("run_classifier", output_dir=broken, **flags)
    assert [line["step"] for line in read_json_lines(broken / "metrics.jsonl")] == [1, 2, 3, 4]
    weights = "model/model.safetensors"
    assert (broken / weights).read_bytes() == (whole / weights).read_bytes()


def test_a_second_process_is_refused(flags, tmp_path):
    folder = tmp_path / "run"
    with filelock.FileLock(folder / ".lock"), pytest.raises(SystemExit, match="Another process"):
        run_bert("run_classifier", output_dir=folder, overwrite_output_dir=True, **flags)
    assert not (folder / "run.json").exists()


def test_a_path_spelt_another_way_is_the_same_run(flags, tmp_path):
    flags |= {"output_dir": tmp_path / "run", "num_train_epochs": 1, "eval_share": 0.25}
    run_bert("run_classifier", **flags)
    respelt = {"init_checkpoint": f"{flags['init_checkpoint']}/."}
    assert "This run finished" in run_bert("run_classifier", **flags | respelt)

    with flags["train_file"].open("a") as table:
        table.write("fine,yes\n")
    with pytest.raises(SystemExit, match="has changed since training"):
        run_bert("run_classifier", **flags | {"do_train": False, "do_eval": True})
