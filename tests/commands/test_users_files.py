"""Whatever a user leaves in an output folder is kept, or the command refuses before writing."""

import json
import random
import shutil

import pytest
from conftest import run_bert

from scripts.reliability.runs import tiny_runs

OUR_NAMES = """run.json written_files.json .lock checkpoint metrics.jsonl report.html report.json
eval_results.txt class_scores.json predictions.jsonl predictions.json nbest_predictions.json
null_odds.json test_results.tsv MRPC.tsv translations.txt signatures.json bert_config.json vocab.txt
tokenizer.json tokenizer_config.json sentencepiece.model config.json model.safetensors export.json
model.ckpt-3.index model.ckpt-20.json best.ckpt-4.data-00000-of-00001 saved_model.pb
model/config.json model/model.safetensors model/vocab.txt model/tokenizer.json
variables/variables.index"""
OTHER_NAMES = """notes.txt .notes.partial model/README.md model/.git/HEAD model/net.py eval/gold.csv
events.out.tfevents.1 eval/events.out.tfevents.1 model.ckpt-3.index.bak cache/mine variables/mine"""
COMMANDS = ["classifier", "tagger", "squad", "records", "corpus", "translation", "vocabulary"]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def leave(folder, names, chance):
    files = {name: chance.choice([b'{"mine": 1}', chance.randbytes(20)]) for name in names}
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return files


def run_among(files, out, command, **flags):
    """Moves away each file that a refusal names, until the command runs. Returns those left."""
    while True:
        before = contents(out)
        try:
            run_bert(command, **flags | {"output_dir": out})
            break
        except SystemExit as error:
            assert contents(out) | {".lock": b""} == before | {".lock": b""}
            words = {word.rstrip(".,:") for word in str(error).replace(f"{out}/", "").split()}
            named = words & files.keys()
            assert named, error
            for name in named:
                (out / name).unlink()
                del files[name]
    assert contents(out).items() >= files.items()
    return files


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = tiny_runs(tmp_path_factory.mktemp("data"))
    corpus = runs["corpus"][1]["corpus"]
    return runs | {"vocabulary": ("train_vocab", {"corpus": corpus, "vocab_size": 32})}


@pytest.mark.parametrize("name", COMMANDS)
def test_any_files_are_kept_or_named_in_a_refusal(runs, tmp_path, name):
    (command, flags), chance = runs[name], random.Random(name)
    names = [*chance.sample(OUR_NAMES.split(), 28), *OTHER_NAMES.split()]
    overwrites = {} if name == "vocabulary" else {"overwrite_output_dir": chance.random() < 0.5}
    out = tmp_path / "out[1]"
    kept = run_among(leave(out, names, chance), out, command, **flags | overwrites)
    assert kept.keys() >= set(OTHER_NAMES.split())


@pytest.mark.parametrize("overwrites", [False, True])
def test_files_that_join_a_finished_run_stay(runs, tmp_path, overwrites):
    (command, flags), chance = runs["classifier"], random.Random(overwrites)
    flags = flags | {"num_train_epochs": 1}
    run_bert(command, **flags | {"output_dir": tmp_path})
    names = [n for n in (OUR_NAMES + " " + OTHER_NAMES).split() if not (tmp_path / n).exists()]
    names = [name for name in names if ".ckpt-3" not in name or name.endswith(".bak")]
    files = leave(tmp_path, [*names, "model/README.md"], chance)  # in the place of the card
    kept = run_among(files, tmp_path, command, **flags, overwrite_output_dir=overwrites)
    assert kept.keys() >= {*OTHER_NAMES.split(), "MRPC.tsv", "translations.txt"}


@pytest.mark.parametrize("is_recorded", [True, False])
def test_files_that_join_an_export_stay(models, tmp_path, is_recorded):
    flags = {"init_checkpoint": models / "reviews", "overwrite_output_dir": True}
    run_bert("export_model", **flags, output_dir=tmp_path, format="google")
    if not is_recorded:  # as release 0.1.0 left it
        (tmp_path / "written_files.json").unlink()
    names = [*OTHER_NAMES.split(), "README.md", *["model.safetensors"] * is_recorded]
    files = leave(tmp_path, names, random.Random(0))
    kept = run_among(files, tmp_path, "export_model", **flags, format="hugging_face")
    assert kept.keys() == {*OTHER_NAMES.split(), "README.md"}
    assert not list(tmp_path.glob("bert_model.ckpt*"))


def test_a_vocabulary_replaces_only_an_earlier_one(runs, tmp_path):
    command, flags = runs["vocabulary"]
    run_bert(command, **flags, output_dir=tmp_path)
    run_bert(command, **flags, output_dir=tmp_path, vocab_type="sentencepiece")
    assert not (tmp_path / "vocab.txt").exists()
    (tmp_path / "vocab.txt").write_text("mine")
    with pytest.raises(SystemExit, match=r"names that are needed: vocab\.txt"):
        run_bert(command, **flags, output_dir=tmp_path)


@pytest.mark.parametrize("command", ["predict", "extract_features", "create_pretraining_data"])
def test_an_output_file_is_never_a_models(models, tmp_path, command):
    model = shutil.copytree(models / "encoder", tmp_path / "model")
    (tmp_path / "link").symlink_to(model / "config.json")
    (tmp_path / "in.txt").write_text("a good film\n")
    flags = {"vocab_file" if "data" in command else "init_checkpoint": model}
    before = contents(tmp_path)
    for name in "config.json", "model.safetensors", "tokenizer.json", "modules.json", "../link":
        with pytest.raises(SystemExit, match=r"belongs to a model|an input"):
            run_bert(command, **flags, input_file=tmp_path / "in.txt", output_file=model / name)
    assert contents(tmp_path) == before


def test_a_list_of_written_files_cannot_reach_out_of_its_folder(runs, tmp_path):
    (tmp_path / "written_files.json").write_text(json.dumps({"written_by": {"run": ["../a"]}}))
    command, flags = runs["classifier"]
    with pytest.raises(SystemExit, match="outside the folder"):
        run_bert(command, **flags | {"output_dir": tmp_path}, overwrite_output_dir=True)


def test_an_export_that_cuts_where_the_model_would_not_says_so(models, tmp_path):
    config = shutil.copytree(models / "reviews", tmp_path / "model") / "config.json"
    values = json.loads(config.read_text())
    values["bert_toolkit"]["settings"]["long_text"] = "windows"
    config.write_text(json.dumps(values))
    flags = {"output_dir": tmp_path / "out", "format": "hugging_face"}
    log = run_bert("export_model", init_checkpoint=config.parent, **flags)
    assert "can answer differently" in log and "within" not in log


def test_a_folder_of_the_originals_owns_only_the_originals_names(runs, small_model, tmp_path):
    for path in small_model.glob("bert_model.ckpt.*"):
        shutil.copy(path, tmp_path / path.name.replace("bert_model.ckpt", "model.ckpt-9"))
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-9"')
    names = ["predictions.jsonl", "report.html", "metrics.jsonl", "translations.txt"]
    command, flags = runs["classifier"]
    flags = flags | {"num_train_epochs": 1, "overwrite_output_dir": True}
    kept = run_among(leave(tmp_path, names, random.Random(0)), tmp_path, command, **flags)
    assert list(kept) == ["translations.txt"] and not list(tmp_path.glob("model.ckpt-9*"))


def test_only_our_own_export_json_makes_a_folder_an_export(models, tmp_path):
    (tmp_path / "export.json").write_text('{"format": "csv"}')
    flags = {"init_checkpoint": models / "reviews", "overwrite_output_dir": True}
    with pytest.raises(SystemExit, match="is not empty"):
        run_bert("export_model", **flags, output_dir=tmp_path)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_vocabulary_never_replaces_an_exports(runs, models, tmp_path, is_recorded):
    shutil.copytree(models / "encoder", tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").rename(tmp_path / "export.json")
    if is_recorded:
        (tmp_path / "written_files.json").write_text('{"written_by": {"export": ["vocab.txt"]}}')
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match=r"another (--output_dir|folder)"):
        run_bert("train_vocab", **runs["vocabulary"][1], output_dir=tmp_path)
    assert contents(tmp_path) == before
