"""`run_pretraining` on the original's records."""

import types

import numpy as np
import pytest
import reference
from conftest import CONFIG, VOCABULARY, read_json_lines, read_results, run_bert

from bert.corpus.records import RecordArrays, encode_records

PLAIN = CONFIG | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
STEPS, RATE = 10, 2e-3


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Warm-up is left to its default, and the lengths in the flags are not the records'."""
    folder = tmp_path_factory.mktemp("pretraining")
    weights = reference.random_weights(PLAIN)
    reference.save(folder, PLAIN, weights)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    train = reference.write_records(folder / "train", len(VOCABULARY), count=6, seed=0)
    held_out = reference.write_records(folder / "held_out", len(VOCABULARY), count=6, seed=1)
    log = run_bert(
        "run_pretraining",
        "--do_train",
        "--do_eval",
        input_file=folder / "train",
        eval_file=folder / "held_out",
        init_checkpoint=folder,
        output_dir=folder / "out",
        max_seq_length=128,
        max_predictions_per_seq=20,
        train_batch_size=6,
        num_train_steps=STEPS,
        learning_rate=RATE,
        precision="float32",
    )

    def loss_of(weights):
        return reference.pretraining_scores(weights, PLAIN, train)["loss"]

    lines, final = reference.train(loss_of, weights, RATE, STEPS, warmup=STEPS // 10)
    return types.SimpleNamespace(
        folder=folder, log=log, train=train, held_out=held_out, lines=lines, final=final
    )


def expected_results(run, batch):
    scores = reference.pretraining_scores(reference.precise(run.final), PLAIN, batch)
    return {"global_step": STEPS} | {name: float(score) for name, score in scores.items()}


def test_steps_match_the_equations(run):
    reference.assert_same_lines(read_json_lines(run.folder / "out/metrics.jsonl"), run.lines)
    reference.assert_same_tensors(reference.load(run.folder / "out"), run.final, tolerance=2e-5)


def test_held_out_scores_match_the_equations(run):
    expected = expected_results(run, run.held_out)
    assert 0 < expected["masked_lm_accuracy"] < 1
    assert read_results(run.folder / "out") == pytest.approx(expected, abs=1e-4)


def test_lengths_come_from_the_records(run):
    assert "--max_seq_length=16" in run.log
    assert "--max_predictions_per_seq=4" in run.log


def test_a_score_on_training_records_is_labelled(run, tmp_path):
    flags = {"input_file": run.folder / "train", "init_checkpoint": run.folder / "out"}
    log = run_bert("run_pretraining", "--do_eval", output_dir=tmp_path, **flags)
    assert "--eval_file" in log
    expected = expected_results(run, run.train) | {"eval_on_training_records": 1}
    results = read_results(tmp_path)
    assert results.keys() == expected.keys()
    del results["global_step"], expected["global_step"]
    assert results == pytest.approx(expected, abs=1e-4)


def test_its_checkpoint_fine_tunes(run, tmp_path):
    rows = [f"the film is {word} and the meal is {word}\t{n}" for n, word in enumerate("xy")] * 3
    (tmp_path / "train.tsv").write_text("\n".join(["sentence\tlabel", *rows]) + "\n")
    run_bert(
        "run_classifier",
        "--do_train",
        task_name="sst-2",
        data_dir=tmp_path,
        init_checkpoint=run.folder / f"out/model.ckpt-{STEPS}",
        output_dir=tmp_path / "out",
        num_train_epochs=3,
        learning_rate=1e-5,
        precision="float32",
    )
    tuned = reference.load(tmp_path / "out")
    assert tuned["global_step"] == 3
    for name in ("bert/pooler/dense/kernel", "bert/encoder/layer_0/output/dense/kernel"):
        assert 1e-5 < np.abs(tuned[name] - run.final[name]).max() < 2e-4


@pytest.mark.parametrize(
    ("records", "message"),
    [({"vocab_size": 5000}, "vocab_size is"), ({"length": 200}, "max_position_embeddings allows")],
)
def test_records_for_another_model_are_refused(small_model, tmp_path, records, message):
    reference.write_records(tmp_path / "records", **{"vocab_size": 9, **records}, count=2, seed=0)
    flags = {"input_file": tmp_path / "records", "init_checkpoint": small_model}
    with pytest.raises(SystemExit, match=message):
        run_bert("run_pretraining", "--do_train", output_dir=tmp_path / "out", **flags)


@pytest.mark.parametrize(("position", "label"), [(3, 0), (1, 2)])
def test_a_record_that_points_outside_itself_is_refused(small_model, tmp_path, position, label):
    rows = [2, 9, 3, 0], [1, 1, 1, 0], [0] * 4, [position], [9], [1], [label]
    features = RecordArrays(*(np.array([row], np.int32) for row in rows))
    features = features._replace(masked_lm_weights=np.ones((1, 1), np.float32))
    (tmp_path / "records").write_bytes(b"".join(encode_records(features)))
    flags = {"input_file": tmp_path / "records", "init_checkpoint": small_model}
    with pytest.raises(SystemExit, match="position past its last token"):
        run_bert("run_pretraining", "--do_train", output_dir=tmp_path / "out", **flags)
