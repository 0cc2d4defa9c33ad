"""Thousands of labels and very long rows: what is held at once is bounded, and answers are kept."""

import hashlib
import json

import numpy as np
import pytest
from conftest import VOCABULARY, read_json_lines, read_results, run_bert
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

import bert
from bert.batch import FILLER, Shapes
from bert.ragged import Flags
from bert.runtime.replicas import Replicas
from bert.tasks.classification.score_file import ScoreFile
from bert.text.fitting import Texts
from bert.training.feed import Feed

pytestmark = pytest.mark.slow

WORDS = [word for word in VOCABULARY if word.isalnum()]


def texts_of(lengths, seed=0):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS, length)) for length in lengths]


def write_rows(path, texts, labels):
    rows = ({"text": text, "label": label} for text, label in zip(texts, labels, strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_several_labels_are_stored_sparsely_with_the_dense_tables_fingerprint(models):
    model = bert.Classifier.load(models / "topics", long_text="windows")
    truth = np.random.default_rng(0).random((100_000, 3)) < 0.3
    labels = [[model.labels[column] for column in np.flatnonzero(row)] for row in truth.tolist()]
    texts = Texts.encode(model.tokenizer, [*texts_of([70]), *["a"] * (len(truth) - 1)])
    examples = model.task.encode(texts, labels)
    positions, stored, weights = examples.targets["label"]
    assert isinstance(stored.values, Flags)

    dense = stored.with_values(np.repeat(truth, examples.windows.lengths, 0).astype(np.float32))
    digest = hashlib.sha256()
    for field in examples.ids, examples.segments, positions, dense, weights:
        digest.update(field.values.tobytes() + field.bounds.tobytes())
    assert examples.fingerprint == digest.hexdigest()[:16]
    rows = np.array([99_999, 0, 5, 0])
    drawn = examples.take(rows).targets["label"].labels
    np.testing.assert_array_equal(drawn.values, dense.take(rows).values, strict=True)


def test_a_score_file_reads_as_an_array():
    array, file = np.random.default_rng(0).random((50, 7), np.float32), ScoreFile(7)
    for part in np.split(array, [1, 20]):
        file.append(part)
    assert file.shape == array.shape
    for rows in np.s_[:], np.s_[19:21], np.s_[45:90]:
        np.testing.assert_array_equal(file[rows], array[rows], strict=True)


def test_thousands_of_labels_score_as_in_scikit_learn(small_model, tmp_path):
    """There are more rows times labels than run at once."""
    names = [f"l{number:04}" for number in range(3000)]
    truth = np.random.default_rng(0).random((1500, 3000)) < 0.01
    labels = [[names[column] for column in np.flatnonzero(row)] for row in truth]
    texts, out = texts_of([4] * len(truth)), tmp_path / "out"
    data = write_rows(tmp_path / "rows.jsonl", texts, labels)
    new = write_rows(tmp_path / "new.jsonl", texts[:100], labels[:100])
    files = {"train_file": data, "eval_file": data, "predict_file": new, "output_dir": out}
    run_bert(
        "run_classifier", "--do_train", init_checkpoint=small_model, num_train_epochs=0.03, **files
    )

    model = bert.Classifier.load(out)
    scores, _ = model.task.decode(model.forward(model.task.encode(model.texts(texts))))
    assert model.labels == tuple(names)
    predicted = scores > np.array(model.task.head.settings.thresholds)
    expected = {f"{how}_f1": f1_score(truth, predicted, average=how) for how in ("micro", "macro")}
    expected["accuracy"] = accuracy_score(truth, predicted)
    expected["loss"] = -np.log(np.where(truth, scores, 1 - scores)).mean()
    results = read_results(out)
    assert {name: results[f"eval_{name}"] for name in expected} == pytest.approx(expected, rel=1e-3)
    by_class = json.loads((out / "class_scores.json").read_text())
    columns = np.array([list(by_class[name].values()) for name in names]).T
    reference = precision_recall_fscore_support(truth, predicted, zero_division=0)
    assert (
        np.isclose(columns, reference).mean() > 0.99
    )  # rounding may move a score across its threshold
    np.testing.assert_allclose(np.loadtxt(out / "test_results.tsv"), scores[:100], atol=1e-6)
    written = [list(line["scores"].values()) for line in read_json_lines(out / "predictions.jsonl")]
    np.testing.assert_allclose(written, scores[:100], atol=1e-6)


@pytest.mark.parametrize("name", ["reviews", "topics", "ranker"])
def test_a_long_rows_windows_run_in_several_batches(models, name):
    model = bert.Classifier.load(models / name, long_text="windows", max_seq_length=24)
    texts = texts_of([3, 5000, 40, 2100, 0])
    sequences, counts = model.texts(texts).in_windows(24)
    ids, mask = sequences.ids.padded(24)
    pooled = model.task.model(ids, mask, np.zeros_like(ids)).pooled_output
    by_row = np.split(model.task.classifier(pooled).sum().numpy(), np.cumsum(counts)[:-1])
    logits = np.array([own.mean(0) if name == "ranker" else own.max(0) for own in by_row])
    scores = [list(result.scores.values()) for result in model.predict(texts)]
    np.testing.assert_allclose(scores, model.task.scores(logits), atol=1e-5)

    examples = model.task.encode(model.texts(texts))
    for tokens in 1, 24, 100, 2048:
        parts = examples.divided(tokens)
        assert parts.ids.lengths.max() < tokens + 24
        assert [own.sum() for own in parts.windows] == parts.ids.lengths.tolist()
        starts = [(np.cumsum(own) - own).tolist() for own in parts.windows]
        assert [own.tolist() for own in parts.targets["label"].positions] == starts


def test_long_rows_that_meet_in_a_step_go_to_separate_micro_batches(models):
    model = bert.Classifier.load(models / "reviews", long_text="windows")
    examples = model.task.encode(model.texts(texts_of([500] * 4 + [5] * 28)))
    whole, fitted = (Feed(examples, Shapes(4), 0, 16, 1, Replicas(), n) for n in (np.inf, 1000))
    assert fitted.accumulates and not whole.accumulates

    def noise(feed, step):
        """A number for each token of each micro-batch, which tells the examples apart."""
        return [batch.noise[batch.tokens.sequence != FILLER] for (batch,) in feed.batches(step)]

    for step in range(10):
        parts = noise(fitted, step)
        assert max(map(len, parts)) <= 1000
        assert sorted(np.concatenate(parts)) == sorted(*noise(whole, step))


def test_a_row_is_refused_in_training_by_the_memory_that_the_model_needs(small_model, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", texts_of([3, 60_000, 3]), "aba")
    flags = {"train_file": data, "eval_file": data, "vocab_file": small_model / "vocab.txt"}
    flags |= {"long_text": "windows", "output_dir": tmp_path / "out"}
    with pytest.raises(SystemExit, match=r"rows.jsonl, line 2: .* GB .*--micro_batch_size=1"):
        run_bert("run_classifier", "--do_train", bert_config_file="mini", **flags)
    assert not list(tmp_path.glob("out/[!.]*"))
    small = {"init_checkpoint": small_model, "max_seq_length": 16, "num_train_epochs": 1}
    run_bert("run_classifier", "--do_train", **flags, **small, train_batch_size=3)
    assert read_results(tmp_path / "out")["global_step"] == 1
