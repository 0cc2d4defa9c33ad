"""What Python is told once still holds after evaluating, saving, moving or failing."""

import datetime
import logging
import pickle
import re
import tempfile

import pyarrow.parquet
import pytest
from conftest import run_bert

import bert
from bert.estimators import TextClassifier, TextEmbedder

QUICK = {"num_train_epochs": 1, "eval_share": 0, "precision": "float32"}


@pytest.mark.parametrize("labels", [(True, False), ("Food, Drink", "Art")])
def test_any_label_can_be_weighted(small_model, labels):
    rows = [{"text": f"a {n}", "label": labels[n % 2]} for n in range(8)]
    flags = {"class_weights": {labels[0]: 3, labels[1]: 2}, "problem_type": "single_label"}
    model = bert.Classifier.train(rows, small_model, **flags, **QUICK)
    weights = dict(zip(model.labels, model.task.head.settings.class_weights, strict=True))
    assert weights == flags["class_weights"]


def test_a_tagger_reads_the_columns_of_its_training(small_model):
    row = {"tokens": ["a"], "tags": ["X"], "own": ["a", "good"], "pos": [0, 1], "text": "b c d"}
    flags = {"word_column": "own", "tag_column": "pos", "tag_names": ["DET", "ADJ"]}
    model = bert.Tagger.train([row] * 4, small_model, eval_data=[row], **flags, num_train_epochs=1)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.eval_results == model.eval_results
    assert copy.evaluate([row])["loss"] == pytest.approx(model.eval_results["loss"])
    assert copy.predict([row])[0].words == ["a", "good"]


def test_a_saved_model_keeps_its_decoding_settings(models, tmp_path):
    settings = {"version_2_with_negative": True, "null_score_diff_threshold": -99}
    bert.QuestionAnswerer.load(models / "squad", **settings).save(tmp_path)
    assert bert.QuestionAnswerer.load(tmp_path).predict("who", "ann lives").answer == ""
    assert (
        bert.QuestionAnswerer.load(tmp_path, null_score_diff_threshold=0).rules.null_threshold == 0
    )


def test_models_save_after_their_source_has_moved(models, tmp_path):
    bert.Embedder.load(models / "encoder", pooling="cls", prompt="who ").save(tmp_path / "source")
    embedder = bert.Embedder.load(tmp_path / "source")
    encoder = bert.BertModel.from_pretrained(tmp_path / "source")
    (tmp_path / "source").rename(tmp_path / "moved")
    encoder.save_pretrained(tmp_path / "saved")
    expected = embedder.embed("a film").tolist()
    for copy in pickle.loads(pickle.dumps(embedder)), bert.Embedder.load(tmp_path / "saved"):
        assert copy.embed("a film").tolist() == expected


def test_a_failure_after_a_checkpoint_keeps_the_run(small_model, tmp_path, monkeypatch, caplog):
    class Failing(logging.Handler):
        def emit(self, record):
            if any(tmp_path.glob("*/model/config.json")):
                raise MemoryError

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    caplog.set_level(logging.INFO, "bert")
    monkeypatch.setattr(logging.getLogger("bert"), "handlers", [Failing()])
    with pytest.raises(MemoryError) as caught:
        bert.Classifier.train([{"text": "a", "label": n} for n in (0, 1)], small_model, **QUICK)
    monkeypatch.undo()
    (folder,) = re.findall("output_dir='(.*)'", caught.value.__notes__[0])
    assert bert.Classifier.load(folder).labels == (0, 1)


def test_a_list_of_paths_is_files_and_not_texts(small_model, tmp_path):
    paths = [tmp_path / "first.txt", tmp_path / "second.txt"]
    paths[0].write_text("a good film\n\n" * 30)
    with pytest.raises(bert.UserError, match=r"second\.txt"):
        bert.MaskFiller.train(paths, small_model)
    with pytest.raises(bert.UserError, match="is a list of paths"):
        bert.Classifier.train(paths, small_model)


def test_parquet_columns_pass_through_unchanged(models, tmp_path):
    row = {
        "text": "a film",
        "image": {"bytes": b"\x89PNG\xff"},
        "at": datetime.datetime(2020, 1, 2),
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "in.parquet")
    files = {"input_file": tmp_path / "in.parquet", "output_file": tmp_path / "out.parquet"}
    run_bert("predict", init_checkpoint=models / "reviews", text_column="text", **files)
    assert row.items() <= pyarrow.parquet.read_table(files["output_file"]).to_pylist()[0].items()


def test_estimators_follow_their_settings(small_model):
    embedder = TextEmbedder(small_model, pooling="mean")
    before = embedder.transform(["a film"])
    assert (embedder.set_params(pooling="cls").transform(["a film"]) != before).any()
    with pytest.raises(bert.UserError, match="'C', which is no class"):
        TextClassifier(small_model, class_weights={"C": 2}).fit(["a", "b"], ["A", "B"])
    with pytest.raises(bert.UserError, match="must be a name or a path"):
        TextEmbedder().fit()
