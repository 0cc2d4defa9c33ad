"""Faults of google-research/bert that cross modules. The topical files test the others.

Most stop a command just before its first step, and look at what it was about to do.
"""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
import tokenizers
from conftest import CONFIG, VOCABULARY, run_bert
from scipy.special import erf

from bert import BertModel, UserError
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.tasks.classification.glue import load_task
from bert.tasks.classification.metrics import measure
from bert.text.loading import load_tokenizer
from bert.training.trainer import Trainer

WORDS = VOCABULARY[5:37]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Stopped(Exception):
    pass


@pytest.fixture
def prepare(small_model, monkeypatch):
    """Runs a command up to its first step, and gives its task and its feed of batches."""

    def stop(trainer, feed, finish):
        raise Stopped(trainer.step.task, feed())

    def run(command, **flags):
        usual = {"init_checkpoint": small_model, "output_dir": "out", "overwrite_output_dir": True}
        with pytest.raises(Stopped) as stopped:
            run_bert(command, "--do_train", **usual | flags)
        return stopped.value.args

    monkeypatch.setattr(Trainer, "train", stop)
    return run


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def steps_and_warmup():
    run = json.loads(Path("out/run.json").read_text())
    return run["num_train_steps"], run["num_warmup_steps"]


def first_words(feed, step):
    """The token after [CLS] in each of a step's examples."""
    ((batch,),) = feed.batches(step)
    return batch.tokens.ids[(batch.tokens.positions == 1) & (batch.tokens.sequence >= 0)].tolist()


def test_a_checkpoint_that_lacks_an_encoder_weight_is_refused(tmp_path):
    weights = reference.random_weights(CONFIG)
    del weights["bert/encoder/layer_1/output/dense/bias"]
    reference.save(tmp_path, CONFIG, weights)
    with pytest.raises(UserError, match="is missing"):
        BertModel.from_pretrained(tmp_path / "bert_model.ckpt.index")


@pytest.mark.parametrize(("labels", "is_kept"), [("bad fine good", True), ("a b c", False)])
def test_a_head_of_the_same_shape_is_kept_only_for_the_same_labels(
    prepare, models, labels, is_kept
):
    table = write("rows.csv", ["text,label", *(f"a,{label}" for label in labels.split() * 2)])
    source = models / "reviews"
    task, _ = prepare("run_classifier", train_file=table, init_checkpoint=source, eval_share=0)
    old = open_checkpoint(source).read("classifier/kernel")
    assert np.array_equal(task.stored_weights()["classifier/kernel"], old) == is_kept


def test_a_table_larger_than_the_vocabulary_is_legal(prepare):
    table = write("rows.csv", ["text,label", "good,a", "bad,b"])
    vocab = write("vocab.txt", VOCABULARY[:-9])
    task, _ = prepare("run_classifier", train_file=table, vocab_file=vocab, eval_share=0)
    assert task.stored_weights()["embeddings/words"].shape[0] == len(VOCABULARY)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"corpus": "text.txt", "vocab_file": "no_mask.txt"}, r"no \[MASK\]"),
        ({"corpus": "text.txt,missing*"}, "No file matches missing"),
        ({"corpus": "text.txt", "output_dir": "text.txt/out"}, "Cannot create"),
        ({"input_file": "records,missing*"}, "No file matches missing"),
        ({"input_file": "records", "eval_file": "text.txt"}, "not an uncompressed TFRecord"),
    ],
)
def test_pretraining_checks_its_files_first(prepare, flags, message):
    write("text.txt", ["a good film."] * 50)
    write("no_mask.txt", [piece.replace("[MASK]", "[unused]") for piece in VOCABULARY])
    reference.write_records("records", len(VOCABULARY), count=2, seed=0)
    with pytest.raises(SystemExit, match=message):
        prepare("run_pretraining", **flags)
    assert not Path("out/cache").exists()


@pytest.mark.parametrize("theirs", ["gelu", "gelu_pytorch_tanh"])
def test_each_gelu_computes_its_own_form_and_is_saved_under_its_own_name(tmp_path, theirs):
    """`theirs` is Hugging Face's name. Google's `gelu` is the tanh form."""
    weights = reference.random_weights(CONFIG)
    weights["bert/encoder/layer_1/intermediate/dense/kernel"] *= 4  # to where the forms differ
    reference.save(tmp_path, CONFIG, weights)
    google = open_checkpoint(tmp_path)
    stored = {name: google.read(name) for name in google.shapes}
    write_model("model", google.config, stored, Head("pretraining"), {})
    config = json.loads(Path("model/config.json").read_text())
    assert config["hidden_act"] == "gelu_pytorch_tanh"
    write("model/config.json", [json.dumps(config | {"hidden_act": theirs})])
    write_model("again", open_checkpoint("model").config, stored, Head("pretraining"), {})
    assert json.loads(Path("again/config.json").read_text())["hidden_act"] == theirs

    ids = np.arange(5, 25)[None]
    ours = BertModel.from_pretrained("again")(ids).sequence_output
    batch = {"input_ids": ids, "input_mask": np.ones_like(ids), "segment_ids": np.zeros_like(ids)}
    forms = {"gelu_pytorch_tanh": reference.gelu, "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2}
    for name, form in forms.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(reference, "gelu", form)
            states, _ = reference.encode(reference.precise(weights), CONFIG, batch)
        assert np.allclose(ours, states[-1], rtol=0, atol=1e-5) == (name == theirs)


def test_only_products_are_narrow_under_mixed_precision(prepare):
    table = write("rows.csv", ["text,label", "good,a", "bad,b"])
    task, feed = prepare("run_classifier", train_file=table, eval_share=0, precision="bfloat16")
    ((batch,),) = feed.batches(0)
    traced = tf.function(lambda: task.losses(task(batch, precision="bfloat16"), batch))
    graph = traced.get_concrete_function().graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]

    def types(*operations):
        return {tf.as_dtype(n.attr["T"].type).name for n in nodes if n.op in operations}

    assert "bfloat16" in types("MatMul")
    assert types("Rsqrt") == types("Softmax", "Exp") == types("Log", "Mean") == {"float32"}
    assert {weight.dtype for weight in task.stored_weights().values()} == {"float32"}


def test_mrpc_has_the_originals_343_steps(prepare):
    write("train.tsv", (f"{row % 2}\t1\t2\tgood\tbad" for row in range(3668)))
    prepare("run_classifier", task_name="mrpc", data_dir=".")
    assert steps_and_warmup() == (343, 34)


def test_each_epoch_is_a_new_seeded_shuffle_of_every_row(prepare):
    rows = (f"x\t{int(number < 16)}\t\t{word}" for number, word in enumerate(WORDS))
    write("train.tsv", rows)

    def epochs(seed):
        flags = {"task_name": "cola", "data_dir": ".", "train_batch_size": 1, "random_seed": seed}
        _, feed = prepare("run_classifier", **flags)
        return np.reshape([first_words(feed, step) for step in range(64)], (2, 32)).tolist()

    first, second = epochs(seed=1)
    assert sorted(first) == sorted(second) == list(range(5, 37))
    assert sorted(first) != first != second
    assert epochs(seed=1) == [first, second] != epochs(seed=2)


@pytest.mark.parametrize(
    ("name", "truth", "predicted", "expected"),
    [
        ("mrpc", [1, 1, 1, 0], [1, 0, 0, 0], {"f1": 2 / (2 + 2), "accuracy": 2 / 4}),
        ("qqp", [1, 0, 0, 0], [1, 1, 0, 0], {"f1": 2 / (2 + 1), "accuracy": 3 / 4}),
        ("sts-b", [0, 1, 2], [0, 1, 5], {"pearson": 5 / 28**0.5, "spearman": 1}),
    ],
)
def test_a_task_has_its_official_metrics(name, truth, predicted, expected):
    task = load_task(name, ".")
    problem = (task.labels, "single_label") if task.labels else (("score",), "regression")
    head, pair = Head("classifier", *problem), (np.array(truth), np.array(predicted))
    assert {each: measure(each, head, *pair) for each in task.metrics} == pytest.approx(expected)


def test_the_shares_of_rows_and_of_tokens_that_are_cut_are_reported(prepare, monkeypatch):
    warnings = []
    monkeypatch.setattr("bert.text.fitting.logger.warning", warnings.append)
    rows = ["text,label", *["good,a"] * 3, "the " * 28 + "bad,b"]  # 3 + 3 + 3 + 31 tokens
    prepare("run_classifier", train_file=write("rows.csv", rows), max_seq_length=11, eval_share=0)
    (warning,) = warnings
    assert "(25.0%)" in warning and "50.0% of all tokens are cut" in warning


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (100_000, 10_000)),
        ({"num_train_steps": 1000}, (1000, 100)),
        ({"num_train_steps": 500_000}, (500_000, 10_000)),
        ({"num_train_steps": 1000, "num_warmup_steps": 0}, (1000, 0)),
    ],
)
def test_warm_up_is_a_tenth_and_10000_steps_at_most(prepare, flags, expected):
    reference.write_records("records", len(VOCABULARY), count=2, seed=0)
    prepare("run_pretraining", input_file="records", **flags)
    assert steps_and_warmup() == expected


def test_the_first_batch_draws_on_every_shard(prepare):
    """Shard n has the ids below 6 + n, so a record's largest id names its shard."""
    for shard in range(4):
        reference.write_records(f"shard{shard}", 6 + shard, count=150, seed=shard, length=64)
    _, feed = prepare("run_pretraining", input_file="shard*", train_batch_size=64)
    ((batch,),) = feed.batches(0)
    ids, sequence = batch.tokens.ids, batch.tokens.sequence
    shards = [ids[sequence == each].max() - 5 for each in range(64)]
    assert np.bincount(shards, minlength=4).min() >= 8


def test_memory_does_not_follow_the_size_of_the_corpus(small_model, monkeypatch):
    """Python's and numpy's. Chunks are made small, as they are beside a real corpus."""
    monkeypatch.setattr("bert.corpus.cache._BATCH_CHARACTERS", 10_000)
    monkeypatch.setattr("bert.commands.records._TOKENS_PER_TASK", 4096)
    monkeypatch.setattr("bert.commands.records._DOCUMENTS_PER_TASK", 16)
    flags = {"vocab_file": small_model, "output_file": "records", "num_workers": 1}

    def peak(documents):
        text = write("text.txt", ["Ann lives in Paris and works in Rome.\n" * 20] * documents)
        tracemalloc.start()
        try:
            run_bert("create_pretraining_data", input_file=text, dupe_factor=1, **flags)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # for its imports
    small, large = peak(200), peak(1200)
    assert large - small < Path("text.txt").stat().st_size / 4


def test_a_new_vocabulary_keeps_case_and_accents_by_default():
    text = write("text.txt", ["Schön ist パンダ."] * 20)
    run_bert("train_vocab", corpus=text, output_dir="out", vocab_size=40)
    tokenizer = load_tokenizer("out")
    pieces = tokenizer.tokens(tokenizer.encode(["Schön パンダ"])[0])
    assert "".join(pieces).replace("##", "") == "Schönパンダ"


def test_a_bert_tokenizer_json_does_not_cut_or_pad():
    library = tokenizers.BertWordPieceTokenizer({piece: n for n, piece in enumerate(VOCABULARY)})
    library.enable_truncation(128)
    library.enable_padding(length=128)
    library.save("tokenizer.json")
    assert load_tokenizer(".").encode(["good", "good " * 200]).lengths.tolist() == [1, 200]


def test_a_command_reports_text_that_its_model_cannot_read(prepare, monkeypatch):
    warnings = []
    monkeypatch.setattr("bert.text.tokenizer.logger.warning", warnings.append)
    table = write("rows.csv", ["text,label", "хорошо,a", "плохо,b"])
    prepare("run_classifier", train_file=table, eval_share=0)
    assert "100% of the tokens in rows.csv" in warnings[0]
