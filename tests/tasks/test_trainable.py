"""Training, scoring, saving and pickling in Python, beside the commands."""

import concurrent.futures
import contextlib
import gc
import logging
import os
import pickle
import random
import re
import shutil
import signal
import tempfile

import keras
import numpy as np
import pandas
import polars
import pyarrow
import pytest
from conftest import CONFIG, read_json_lines, read_results, run_bert

import bert
from scripts.reliability.runs import tiny_runs

QUICK = {"num_train_epochs": 3, "learning_rate": 3e-3, "precision": "float32"}


def reviews(count=40, seed=0):
    chance, rows = random.Random(seed), []
    for number in range(count):
        words = [*chance.sample("abcdefgh", 3), ["bad", "good", "fine"][number % 3]]
        rows.append({"id": number, "review": " ".join(words), "stars": number % 3})
    return rows


@pytest.fixture(scope="module")
def model(small_model):
    return bert.Classifier.train(pandas.DataFrame(reviews()), small_model, **QUICK)


def same_scores(first, second):
    return [list(each.scores.values()) for each in first] == [
        list(each.scores.values()) for each in second
    ]


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx"])
def test_a_frame_trains_the_model_that_the_command_makes_of_its_file(
    model, small_model, tmp_path, kind
):
    frame, path = pandas.DataFrame(reviews()), tmp_path / f"rows.{kind}"
    getattr(frame, {"xlsx": "to_excel"}.get(kind, f"to_{kind}"))(path, index=False)
    flags = {"train_file": path, "init_checkpoint": small_model, "output_dir": tmp_path / "out"}
    run_bert("run_classifier", "--do_train", **flags, **QUICK)
    results = read_results(tmp_path / "out")
    assert {n: np.float32(results[f"eval_{n}"]) for n in model.eval_results} == {
        name: np.float32(value) for name, value in model.eval_results.items()
    }
    assert same_scores(bert.Classifier.load(tmp_path / "out").predict(frame), model.predict(frame))


def test_every_kind_of_table_is_predicted_on_by_the_columns_of_training(model, tmp_path):
    rows = [row | {"text": "a decoy"} for row in reviews(5, seed=1)]
    expected = model.predict([row["review"] for row in rows])
    pandas.DataFrame(rows).to_csv(tmp_path / "rows.csv")
    tables = pandas.DataFrame(rows), polars.DataFrame(rows), pyarrow.Table.from_pylist(rows)
    for table in *tables, rows, iter(rows), tmp_path / "rows.csv":
        assert model.predict(table) == expected
    assert model.predict(rows, text_column="text") == model.predict(["a decoy"] * 5)


def test_integer_labels_come_back_as_integers_but_commands_keep_strings(model, tmp_path):
    result = model.predict("a b good")
    assert type(result.label) is int and list(result.scores) == list(model.labels) == [0, 1, 2]
    model.save(tmp_path / "saved")
    assert bert.Classifier.load(tmp_path / "saved").predict("a b good") == result
    (tmp_path / "in.txt").write_text("a b good\n")
    files = {"input_file": tmp_path / "in.txt", "output_file": tmp_path / "out.jsonl"}
    run_bert("predict", init_checkpoint=tmp_path / "saved", **files)
    assert read_json_lines(tmp_path / "out.jsonl")[0]["label"] == str(result.label)


@pytest.mark.parametrize("labels", [[False, True], [[7], [7, 30], []], ["007", "7"]])
def test_other_labels_keep_their_type_too(small_model, labels):
    rows = [{"text": f"a {n}", "label": labels[n % len(labels)]} for n in range(12)]
    trained = bert.Classifier.train(rows, small_model, num_train_epochs=0.1, eval_share=0)
    expected = sorted({each for label in labels for each in np.ravel(label).tolist()}, key=str)
    assert sorted(map(repr, trained.labels)) == sorted(map(repr, expected))


def test_evaluate_gives_the_scores_of_the_predictions(model):
    rows = reviews(30, seed=2)
    results = model.predict(rows)
    scores = model.evaluate(polars.DataFrame(rows))
    pairs = list(zip(results, rows, strict=True))
    assert scores["seen_rows"] == 1
    assert scores["accuracy_all_rows"] == np.mean(
        [result.label == row["stars"] for result, row in pairs]
    )
    losses = [-np.log(result.scores[row["stars"]]) for result, row in pairs]
    assert scores["loss"] == pytest.approx(np.mean(losses), abs=1e-5)
    renamed = pandas.DataFrame(rows).rename(columns={"stars": "gold"})
    assert model.evaluate(renamed, label_column="gold") == scores


def test_training_in_a_thread_gives_the_same_model_and_sets_nothing(model, small_model):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        logger = logging.getLogger("bert")
        randomness = random.getstate(), np.random.get_state()[1].tolist()
        return dict(os.environ), handlers, logger.level, logger.handlers[:], randomness

    rows, before = reviews(), state()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        again = pool.submit(bert.Classifier.train, rows, small_model, **QUICK).result()
    assert state() == before
    assert again.predict(rows) == model.predict(rows)


@contextlib.contextmanager
def interrupted_at(step):
    class Interrupt(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith(f"Step {step} of"):
                signal.raise_signal(signal.SIGINT)

    logger, handler = logging.getLogger("bert.training"), Interrupt()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def test_an_interrupt_saves_raises_and_resumes(model, small_model, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    handler = signal.getsignal(signal.SIGINT)
    with interrupted_at(2) as caught:
        bert.Classifier.train(reviews(), small_model, **QUICK)
    assert signal.getsignal(signal.SIGINT) is handler
    (folder,) = re.findall("output_dir='(.*)'", caught.value.__notes__[0])
    del caught
    gc.collect()
    assert any(name.startswith("model.ckpt-") for name in os.listdir(folder))
    resumed = bert.Classifier.train(reviews(), small_model, output_dir=folder, **QUICK)
    assert resumed.predict(reviews()) == model.predict(reviews())


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (reviews(), {"learning_rat": 1}, "no setting learning_rat. Did you mean learning_rate?"),
        (reviews(), {"learning_rate": "1e-4"}, "learning_rate='1e-4': the value must be of type"),
        (reviews(), {"train_batch_size": 0}, "train_batch_size=0: the value must be at least 1."),
        (reviews(), {"max_seq_length": 999}, "max_seq_length=999 is more than the model's limit"),
        (reviews(), {"train_file": "a.csv"}, "train_file is for commands"),
        ([{"a": "x y z", "b": "p q r", "label": 1}], {}, "Name it with text_column."),
        ([*reviews(3), {"review": "--a"}], {}, "data, row 3: the label is empty."),
        (
            [{"text": "a", "label": n} for n in ("--xy", "b")],
            {"do_eval": True},
            "or give eval_data.",
        ),
    ],
)
def test_errors_name_keywords_and_rows(small_model, rows, flags, message):
    with pytest.raises(bert.UserError) as caught:
        bert.Classifier.train(rows, small_model, **flags)
    assert message in str(caught.value) and not re.search(r'(?<!")--\w', str(caught.value))


PREDICTORS = [
    ("Classifier", "reviews", {"long_text": "windows"}, ["a good film " * 20]),
    ("Classifier", "topics", {"precision": "bfloat16"}, ["a good film"]),
    ("Tagger", "entities", {}, ["ann lives in oslo"]),
    ("QuestionAnswerer", "squad", {"version_2_with_negative": True}, [("who", "ann lives")]),
    ("MaskFiller", "pretrained", {}, ["a [MASK] film"]),
    ("Embedder", "encoder", {"pooling": "cls", "normalize": True, "prompt": "who "}, ["a film"]),
]


@pytest.mark.parametrize(("name", "source", "settings", "inputs"), PREDICTORS)
def test_a_saved_or_pickled_model_answers_alike_without_its_source(
    models, tmp_path, name, source, settings, inputs
):
    kind, folder = getattr(bert, name), shutil.copytree(models / source, tmp_path / "source")
    loaded = kind.load(folder, **settings)
    pickled = pickle.dumps(loaded)
    loaded.save(tmp_path / "saved")
    shutil.rmtree(folder)
    saved = kind.load(tmp_path / "saved", precision=settings.get("precision"))
    for copy in pickle.loads(pickled), saved:
        assert repr(copy.predict(inputs)) == repr(loaded.predict(inputs))


def test_save_replaces_only_a_model_that_it_saved(model, models, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    model.save(tmp_path)
    bert.Classifier.load(models / "reviews").save(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"
    assert not (tmp_path / "modules.json").exists()
    with pytest.raises(bert.UserError, match=r"files from elsewhere.*config\.json"):
        model.save(models / "encoder")
    with pytest.raises(bert.UserError, match="can't declare layers"):
        bert.Embedder.load(models / "encoder", layers="0").save(tmp_path / "new")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tiny_runs(tmp_path_factory.mktemp("data"))


def tagged(flags):
    blocks = flags["train_file"].read_text().split("\n\n")
    columns = (zip(*map(str.split, block.splitlines()), strict=True) for block in blocks)
    return pandas.DataFrame([{"tokens": list(w), "tags": list(t)} for w, t in columns])


def questions(flags):
    return [
        {"id": q.id, "question": q.text, "context": q.context, "answers": answers}
        for q in bert.files.squad.read_squad(str(flags["train_file"])).questions
        for answers in [{"text": [q.answers[0].text], "answer_start": [q.answers[0].start]}]
    ]


def pairs(flags):
    sides = (flags[f"train_{side}"].read_text().splitlines() for side in ("source", "target"))
    return list(zip(*sides, strict=True))


@pytest.mark.parametrize(
    ("name", "run", "data", "metric"),
    [
        ("Tagger", "tagger", tagged, "loss"),
        ("QuestionAnswerer", "squad", questions, "f1"),
        ("Translator", "translation", pairs, "loss"),
        ("MaskFiller", "corpus", lambda f: f["corpus"].read_text().split("\n\n"), "loss"),
    ],
)
@pytest.mark.slow
def test_every_task_trains_from_memory_as_its_command_does(runs, tmp_path, name, run, data, metric):
    command, flags = runs[run]
    run_bert(command, **flags | {"output_dir": tmp_path})
    of_commands = "_source", "_target", "train_file", "eval_file", "predict_file", "corpus", "_dir"
    keywords = {n: v for n, v in flags.items() if not (n.endswith(of_commands) or "do_" in n)}
    rows = data(flags)
    trained = getattr(bert, name).train(
        rows, eval_data=None if run == "corpus" else rows, **keywords
    )
    expected = pytest.approx(read_results(tmp_path)[metric], abs=1e-6)
    assert trained.eval_results[metric] == expected
    scores = trained.evaluate(rows)
    assert scores[metric] == expected if run != "corpus" else 0 < scores[metric] < 5
    if name == "Translator":
        bert.Translator.load(tmp_path, beam_size=2).save(tmp_path / "saved")
        saved = bert.Translator.load(tmp_path / "saved")
        assert saved.task.head.settings.beam_size == 2
        source, target = rows[0]
        row = {"text": "a decoy", "target": target, "source": source}
        assert saved.predict([row]) == saved.predict([source])


@pytest.mark.slow
def test_a_model_from_a_keras_loop_works_with_everything_else(small_model, tmp_path):
    encoder = bert.BertModel.from_pretrained(small_model)
    ids = keras.Input((3,), dtype="int32")
    network = keras.Model(ids, keras.layers.Dense(1)(encoder(ids).pooled_output))
    network.compile("adam", "mse")
    rows = np.array([[2, 5, 3], [2, 6, 3]])  # [CLS] the [SEP], [CLS] a [SEP]
    network.fit(rows, np.array([0.0, 1.0]), verbose=0)
    encoder.save_pretrained(tmp_path)
    vectors = bert.Embedder.load(tmp_path, pooling="pooler").embed(["The", "a"])
    np.testing.assert_allclose(vectors, encoder(rows).pooled_output, atol=1e-5)
    before = bert.Embedder.load(small_model, pooling="pooler").embed(["The", "a"])
    assert np.abs(vectors - before).max() > 1e-3

    new = bert.BertModel(bert.BertConfig(**CONFIG))
    with pytest.raises(bert.UserError, match="vocab_file"):
        new.save_pretrained(tmp_path / "new")
    new.save_pretrained(tmp_path / "new", vocab_file=small_model / "vocab.txt")
    assert bert.Embedder.load(tmp_path / "new").embed("a").shape == (CONFIG["hidden_size"],)


def test_a_list_of_one_number_is_not_silently_a_score(small_model):
    rows = [{"text": f"a {n}", "label": [["401.9", "250.1"][n % 2]]} for n in range(20)]
    with pytest.raises(bert.UserError, match="may be a class's name or a score"):
        bert.Classifier.train(rows, small_model)
