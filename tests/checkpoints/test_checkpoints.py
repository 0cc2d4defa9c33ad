import dataclasses
import json
import logging
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file

from bert.checkpoints.google import (
    checkpoint_state,
    list_checkpoints,
    write_checkpoint,
)
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.checkpoints.matching import match_weights
from bert.checkpoints.tensors import DamagedCheckpointError
from bert.config import BertConfig
from bert.errors import UserError
from bert.files import storage
from bert.files.checksum import masked_crc

CONFIG = BertConfig(23, 20, 2, 2, 34, max_position_embeddings=12, type_vocab_size=2)
FAMILIES = {
    "bert": {},
    "roberta": {"position_offset": 2, "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "xlm-roberta": {"position_offset": 2, "type_vocab_size": 1, "hidden_act": "gelu_erf"},
    "distilbert": {"type_vocab_size": 0},
    "modernbert": {"type_vocab_size": 0, "local_attention": 4, "classifier_pooling": "mean"},
}
HEADS = [
    None,
    Head("pretraining"),
    Head("classifier", ("no", "NA", "是"), "multi_label", {"max_seq_length": 9}),
    Head("tagger", ("O", "B-X", "I-X")),
    Head("span"),
]
DATA = ".data-00000-of-00001"


def random_weights(config=CONFIG, kind="pretraining"):
    width, inner, modern = 20, 34, config.model_type == "modernbert"
    shapes = {"embeddings/words": (23, width)}

    def dense(name, inputs, outputs, bias=not modern):
        shapes[f"{name}/kernel"] = inputs, outputs
        shapes.update({f"{name}/bias": (outputs,)} if bias else {})

    def norm(name):
        shapes.update({f"{name}/{leaf}": (width,) for leaf in ["gamma", "beta"][: 2 - modern]})

    norm("embeddings/norm")
    dense("pooler/dense", width, width)
    if config.type_vocab_size:
        shapes["embeddings/segments"] = config.type_vocab_size, width
    if modern:
        norm("final_norm")
        norm("pooler/norm")
    else:
        shapes["embeddings/positions"] = 12, width
    for n in range(2):
        dense(f"blocks/{n}/attention/qkv", width, 3 * width)
        dense(f"blocks/{n}/attention/output", width, width)
        dense(f"blocks/{n}/feed_forward/widen", width, inner * (1 + modern))
        dense(f"blocks/{n}/feed_forward/narrow", inner, width)
        norm(f"blocks/{n}/feed_forward_norm")
        if n or not modern:
            norm(f"blocks/{n}/attention_norm")
    if kind == "pretraining":
        dense("masked_lm/dense", width, width)
        norm("masked_lm/norm")
        dense("next_sentence", width, 2, bias=True)
        shapes["masked_lm/bias"] = (23,)
    elif kind:
        dense(kind, width, 2 if kind == "span" else 3, bias=True)
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def with_slots(weights):
    slots = {"adam_m": 2, "adam_v": 3}
    return weights | {f"{n}/{s}": w * k for n, w in weights.items() for s, k in slots.items()}


def read_all(source, config=None):
    checkpoint = open_checkpoint(source, config)
    return {name: checkpoint.read(name) for name in checkpoint.shapes}


def assert_holds(checkpoint, weights):
    assert checkpoint.shapes == {name: array.shape for name, array in weights.items()}
    assert checkpoint.unused == ()
    for name, array in weights.items():
        np.testing.assert_array_equal(checkpoint.read(name), array, name, strict=True)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_with_tensorflow(prefix, arrays):
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(arrays),
        shape_and_slices=[""] * len(arrays),
        tensors=list(arrays.values()),
    )


def load_with_tensorflow(prefix):
    return {n: tf.train.load_variable(prefix, n) for n, _ in tf.train.list_variables(prefix)}


@pytest.fixture
def run(tmp_path):
    """An output_dir with checkpoints at steps 9 and 10."""
    folder = tmp_path / "run"
    for step in 9, 10:
        write_checkpoint(f"{folder}/model.ckpt-{step}", CONFIG, random_weights(), step)
    (folder / "bert_config.json").write_text(CONFIG.to_json_string())
    return folder


@pytest.fixture
def model(tmp_path):
    write_model(f"{tmp_path}/model", CONFIG, random_weights(), HEADS[1], {"vocab.txt": b"a\n"})
    return tmp_path / "model"


@pytest.mark.parametrize("head", HEADS, ids=lambda head: head and head.kind)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_layout_round_trips(tmp_path, family, head):
    config = dataclasses.replace(CONFIG, model_type=family, **FAMILIES[family])
    weights = random_weights(config, head and head.kind)
    write_checkpoint(f"{tmp_path}/model.ckpt-7", config, with_slots(weights), 7)
    checkpoint = open_checkpoint(tmp_path, config)
    assert_holds(checkpoint, with_slots(weights))
    assert checkpoint.step == 7
    assert (checkpoint.head and checkpoint.head.kind) == (head and head.kind)

    write_model(f"{tmp_path}/model", config, weights, head, {})
    checkpoint = open_checkpoint(tmp_path)
    assert_holds(checkpoint, weights)
    assert (checkpoint.config, checkpoint.head) == (config, head)


def test_googles_names_and_orientation_as_tensorflow_reads_them(tmp_path):
    weights = with_slots(random_weights(kind="classifier"))
    write_checkpoint(f"{tmp_path}/m", CONFIG, weights, 2**40)
    stored = load_with_tensorflow(f"{tmp_path}/m")
    assert len(stored) == 3 * (5 + 2 * 16 + 2 + 2) + 1
    expected = {
        "global_step": np.int64(2**40),
        "output_weights/adam_v": weights["classifier/kernel/adam_v"].T,
        "bert/pooler/dense/kernel": weights["pooler/dense/kernel"],
        "bert/encoder/layer_1/attention/self/key/kernel/adam_m": weights[
            "blocks/1/attention/qkv/kernel/adam_m"
        ][:, 20:40],
        "bert/encoder/layer_0/output/LayerNorm/beta": weights["blocks/0/feed_forward_norm/beta"],
    }
    for name, array in expected.items():
        np.testing.assert_array_equal(stored[name], array, name, strict=True)


def test_a_tf_hub_prefix_loads_and_foreign_tensors_are_listed(run):
    stored = load_with_tensorflow(f"{run}/model.ckpt-9")
    renamed = {"module/" * name.startswith("bert/") + name: a for name, a in stored.items()}
    save_with_tensorflow(run / "hub", renamed | {"crf/transitions": np.ones(2, np.float32)})
    checkpoint = open_checkpoint(run / "hub")
    assert checkpoint.shapes.keys() == random_weights().keys()
    assert checkpoint.unused == ("crf/transitions",)


def test_every_way_to_name_a_checkpoint(run, model, monkeypatch):
    for suffix in "", ".index", DATA, ".meta":
        assert open_checkpoint(f"{run}/model.ckpt-9{suffix}").step == 9
    assert open_checkpoint(run).step == 10
    (run / "checkpoint").write_text('model_checkpoint_path: "/gone/model.ckpt-9"\n')
    assert open_checkpoint(run).step == open_checkpoint(run / "checkpoint").step == 9
    (run / "checkpoint").write_text('model_checkpoint_path: "/gone/model.ckpt-99"\n')
    assert open_checkpoint(run).step == 10
    monkeypatch.chdir(run)
    assert open_checkpoint("model.ckpt-9").step == 9
    assert open_checkpoint(model / "model.safetensors").folder == str(model)
    shutil.move(model, run)
    assert (Path(open_checkpoint(run).folder) / "vocab.txt").read_text() == "a\n"


def test_a_folder_of_unnumbered_checkpoints_must_hold_only_one(tmp_path):
    write_checkpoint(f"{tmp_path}/bert_model.ckpt", CONFIG, random_weights(), 0)
    assert open_checkpoint(tmp_path, CONFIG).source.endswith("bert_model.ckpt")
    with pytest.raises(UserError, match="--bert_config_file"):
        open_checkpoint(tmp_path)
    write_checkpoint(f"{tmp_path}/other.ckpt", CONFIG, random_weights(), 0)
    with pytest.raises(UserError, match="several"):
        open_checkpoint(tmp_path, CONFIG)


def test_listing_and_state(run, tmp_path):
    write_checkpoint(f"{run}/model.ckpt-1", CONFIG, random_weights(), 1)
    assert list(list_checkpoints(str(run))) == [1, 9, 10]
    for path in run.glob("model.ckpt-1.*"):
        path.unlink()
    assert list(list_checkpoints(str(run))) == [9, 10]
    (run / "checkpoint").write_bytes(checkpoint_state(list(list_checkpoints(str(run)).values())))
    moved = run.rename(tmp_path / "moved")
    assert tf.train.latest_checkpoint(moved) == f"{moved}/model.ckpt-10"


def test_a_failed_write_leaves_the_folder_as_it_was(run, model):
    class Failing(dict):
        def __getitem__(self, name):
            if name == "pooler/dense/bias":
                raise KeyboardInterrupt
            return super().__getitem__(name) + 1

    before = {path: path.read_bytes() for path in run.parent.rglob("*") if path.is_file()}
    for step in 10, 11:
        with pytest.raises(KeyboardInterrupt):
            write_checkpoint(f"{run}/model.ckpt-{step}", CONFIG, Failing(random_weights()), step)
    with pytest.raises(KeyboardInterrupt):
        write_model(str(model), CONFIG, Failing(random_weights()), None, {})
    assert {path: path.read_bytes() for path in run.parent.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("name", ["model.ckpt-9.index", "model.ckpt-9" + DATA, "model.safetensors"])
def test_damage_is_named_or_harmless(run, model, name):
    is_model = name == "model.safetensors"
    path, source = (model / name, model) if is_model else (run / name, run / "model.ckpt-9")
    whole, weights, random = path.read_bytes(), random_weights(), np.random.default_rng(1)
    for position in random.integers(len(whole), size=25):
        flipped = bytearray(whole)
        flipped[position] ^= 1 << int(random.integers(8))
        path.write_bytes(flipped)
        try:
            np.testing.assert_equal(read_all(source), weights)  # padding may change freely
        except DamagedCheckpointError as error:
            assert name[:17] in str(error)
    for size in 0, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:size])
        with pytest.raises(DamagedCheckpointError, match=name[:17]):
            read_all(source)
    path.unlink()
    with pytest.raises(UserError if is_model else DamagedCheckpointError, match=name[:17]):
        read_all(source)


@pytest.mark.parametrize(
    "field, value",
    [
        ("num_hidden_layers", 1),
        ("num_hidden_layers", 3),
        ("intermediate_size", 8),
        ("vocab_size", 9),
    ],
)
def test_a_config_that_contradicts_the_tensors_is_named(run, field, value):
    (run / "bert_config.json").unlink()
    with pytest.raises(UserError, match=f"{field} is {value} in the config but"):
        open_checkpoint(run, dataclasses.replace(CONFIG, **{field: value}))


def test_a_given_config_changes_only_dropout(model):
    edit_json(model / "config.json", hidden_act="gelu", layer_norm_eps=1e-7)
    config = open_checkpoint(model, dataclasses.replace(CONFIG, hidden_dropout_prob=0)).config
    assert config == dataclasses.replace(
        CONFIG, hidden_dropout_prob=0, hidden_act="gelu_erf", layer_norm_eps=1e-7
    )
    with pytest.raises(UserError, match="num_attention_heads is 4 in the config but 2"):
        open_checkpoint(model, dataclasses.replace(CONFIG, num_attention_heads=4))


def test_a_setting_that_transformers_lacks_is_kept_with_a_warning(tmp_path, caplog):
    config = dataclasses.replace(CONFIG, position_offset=1)
    write_model(f"{tmp_path}/m", config, random_weights(), None, {})
    assert "position_offset" in caplog.text
    assert open_checkpoint(tmp_path / "m").config == config


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_shards_of_half_precision_with_old_names_and_no_prefix(model, dtype):
    stored, homes = load_file(model / "model.safetensors"), {}
    (model / "model.safetensors").unlink()
    for number, (name, array) in enumerate(stored.items()):
        name = name.removeprefix("bert.").replace("Norm.weight", "Norm.gamma")
        name = name.replace("Norm.bias", "Norm.beta")
        homes[name] = f"part-{number}.safetensors"
        save_file({name: array.astype(dtype)}, model / homes[name])
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    rounded = {n: w.astype(dtype).astype(np.float32) for n, w in random_weights().items()}
    assert_holds(open_checkpoint(model), rounded)


@pytest.mark.parametrize("shard", ["../x.safetensors", "/x.safetensors", "..\\x.safetensors"])
def test_a_shard_cannot_leave_the_folder(model, shard):
    (model / "model.safetensors").rename(model.parent / "x.safetensors")
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": shard}}))
    with pytest.raises(UserError, match="not a safetensors file in its folder"):
        open_checkpoint(model)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json"])
@pytest.mark.parametrize("target", ["private", "key-" + "0a" * 20])
def test_a_link_cannot_leave_the_folder(model, name, target):
    (model / name).touch()
    (model / name).symlink_to((model / name).rename(model.parent / target))
    with pytest.raises(UserError, match=f"{name} is a link that leaves the model's folder"):
        open_checkpoint(model)


def test_a_link_to_weights_is_followed(run, model, tmp_path):
    for path in model / "model.safetensors", *run.glob("model.ckpt-10.*"):
        path.symlink_to(path.rename(tmp_path / path.name))
    for folder in run, model:
        assert_holds(open_checkpoint(folder), random_weights())
    (model / "model.safetensors").rename(model / "a.safetensors")
    shards = {"weight_map": {"any": "a.safetensors"}}
    (model / "model.safetensors.index.json").write_text(json.dumps(shards))
    assert_holds(open_checkpoint(model), random_weights())


@pytest.mark.parametrize("name", ["model/model.safetensors", "run/model.ckpt-10.index"])
def test_a_weights_link_to_another_kind_of_file_shows_none_of_it(run, model, tmp_path, name):
    (tmp_path / "notes").write_text("my diary " * 50)
    (link := tmp_path / name).unlink()
    link.symlink_to(tmp_path / "notes")
    with pytest.raises(DamagedCheckpointError) as error:
        open_checkpoint(link.parent)
    assert "diary" not in str(error.value)


def test_only_the_links_of_a_model_matter(run, model):
    (run / "notes.txt").symlink_to(model / "vocab.txt")
    (run.parent / "latest").symlink_to(run)
    assert open_checkpoint(run.parent / "latest").step == 10


def test_a_forged_index_is_refused_although_its_checksum_is_right(run):
    index, random = run / "model.ckpt-9.index", np.random.default_rng(0)
    whole = index.read_bytes()

    def checksum(data):
        return masked_crc(bytes(data)).to_bytes(4, "little")

    end = next(n for n in range(len(whole)) if whole[n : n + 4] == checksum(whole[:n]))
    refused = 0
    for position in random.integers(end - 1, size=100):
        block = bytearray(whole[:end])
        block[position] = random.choice([0, 7, 127, 255])
        index.write_bytes(block + checksum(block) + whole[end + 4 :])
        try:
            read_all(index)
        except UserError:
            refused += 1
    assert refused > 20


def test_a_task_of_ones_own_keeps_its_head(tmp_path):
    head, weights = Head("ranking", ("a", "b"), settings={"k": 3}), random_weights(kind="task/x")
    write_model(f"{tmp_path}/m", CONFIG, weights, head, {})
    assert_holds(checkpoint := open_checkpoint(tmp_path / "m"), weights)
    assert checkpoint.head == head


def test_an_untied_decoder_is_refused_only_for_masked_lm(model):
    stored = load_file(model / "model.safetensors")
    words = stored["bert.embeddings.word_embeddings.weight"]
    save_file(stored | {"cls.predictions.decoder.weight": words}, model / "model.safetensors")
    assert_holds(open_checkpoint(model), random_weights())
    save_file(stored | {"cls.predictions.decoder.weight": -words}, model / "model.safetensors")
    checkpoint = open_checkpoint(model)
    np.testing.assert_array_equal(checkpoint.read("embeddings/words"), words)
    with pytest.raises(UserError, match="not tied"):
        checkpoint.read("masked_lm/bias")


def test_modernberts_masked_lm_transform_also_starts_its_pooler(tmp_path):
    config = dataclasses.replace(CONFIG, model_type="modernbert", type_vocab_size=0)
    weights = {n: w for n, w in random_weights(config).items() if not n.startswith("pooler")}
    write_model(f"{tmp_path}/m", config, weights, Head("pretraining"), {})
    shared = {f"pooler/{n}": weights[f"masked_lm/{n}"] for n in ["dense/kernel", "norm/gamma"]}
    assert_holds(open_checkpoint(tmp_path / "m"), weights | shared)


def test_labels_are_checked_and_placeholders_are_unknown(model):
    write_model(str(model), CONFIG, random_weights(kind="classifier"), Head("classifier"), {})
    assert open_checkpoint(model).head == Head("classifier", (), "single_label")
    edit_json(model / "config.json", id2label={"0": "a", "1": "b"})
    with pytest.raises(UserError, match=r"2 labels.*3 outputs"):
        open_checkpoint(model)


def test_a_newer_format_is_refused(model):
    edit_json(model / "config.json", bert_toolkit={"format_version": 3})
    with pytest.raises(UserError, match="Upgrade"):
        open_checkpoint(model)


def test_equal_models_give_equal_files(tmp_path):
    for number in range(8):
        write_model(f"{tmp_path}/{number}", CONFIG, random_weights(), None, {})
    assert len({path.read_bytes() for path in tmp_path.glob("*/model.safetensors")}) == 1


def test_paths_with_a_scheme(run, model):
    assert storage.is_remote(f"file://{run}")
    for folder in run, model:
        assert_holds(open_checkpoint(f"file://{folder}"), random_weights())


def test_match_weights(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    write_checkpoint(f"{tmp_path}/m", CONFIG, with_slots(random_weights(kind="classifier")), 1)
    checkpoint = open_checkpoint(tmp_path, CONFIG)
    encoder = {name: array.shape for name, array in random_weights(kind=None).items()}
    same = encoder | {"classifier/kernel": (20, 3), "classifier/bias": (3,)}
    assert match_weights(checkpoint, same) == list(same)
    assert match_weights(checkpoint, same, fresh=["classifier/"]) == list(encoder)
    assert match_weights(checkpoint, same | {"classifier/kernel": (9, 3)}) == list(encoder)
    caplog.clear()
    assert match_weights(checkpoint, encoder | {"span/bias": (2,)}) == list(encoder)
    assert caplog.messages == [
        f"Loaded {len(encoder)} tensors from {tmp_path}/m. New: span. Unused: classifier."
    ]
    with pytest.raises(UserError, match="final_norm/gamma is missing"):
        match_weights(checkpoint, {"final_norm/gamma": (20,)})
    with pytest.raises(UserError, match=r"embeddings/words has shape \[23, 20\]"):
        match_weights(checkpoint, {"embeddings/words": (24, 20)})
