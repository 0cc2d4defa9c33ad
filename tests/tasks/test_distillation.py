"""Students: their losses against the equations, their starts, and the comparison."""

import json
import shutil

import numpy as np
import pytest
from conftest import CONFIG, VOCABULARY, read_json_lines, read_results, run_bert
from scipy.special import softmax
from search_data import texts, without_dropout, write_beir, write_rows

import bert
from bert.checkpoints.loading import open_checkpoint
from bert.errors import UserError

TEXTS, OTHERS = texts(12, seed=1), texts(60, seed=2, words=7)


def lines(path, rows):
    path.write_text("".join(f"{row}\n" for row in rows))
    return path


def first_loss(command, folder, teacher, rows, unlabelled):
    """Of a student that starts as a copy of its teacher, on all the rows at once."""
    flags = {"teacher": teacher, "init_checkpoint": teacher, "output_dir": folder / "run"}
    flags |= {"train_file": write_rows(folder / "rows.jsonl", rows), "eval_share": 0}
    flags |= {"unlabeled_file": lines(folder / "more.txt", unlabelled), "precision": "float32"}
    flags |= {"num_train_epochs": 1, "train_batch_size": 999}
    run_bert(command, "--do_train", bert_config_file=without_dropout(folder), **flags)
    return read_json_lines(folder / "run/metrics.jsonl")[0]["loss"]


def softened_divergence(wanted, given):
    wanted, given = (softmax(np.log(each) / 2, axis=1) for each in (wanted, given))
    return 4 * np.sum(wanted * np.log(wanted / given), 1)


def scores(model, inputs):
    return np.array([list(result.scores.values()) for result in model.predict(inputs)])


def test_a_label_counts_half_and_unlabelled_text_has_only_the_teachers(models, tmp_path):
    teacher = bert.Classifier.load(models / "reviews")
    truth = np.arange(len(TEXTS)) % 2 * 2  # the data lacks one of the teacher's labels
    rows = [{"review": t, "label": teacher.labels[n]} for t, n in zip(TEXTS, truth, strict=True)]
    unlabelled = [*OTHERS[:4], "", OTHERS[0], TEXTS[0].upper()]  # the last three add nothing
    loss = first_loss("run_classifier", tmp_path, models / "reviews", rows, unlabelled)
    given = scores(teacher, TEXTS)
    expected = softened_divergence((given + np.eye(3)[truth]) / 2, given).sum() / (len(TEXTS) + 4)
    assert loss == pytest.approx(expected, rel=1e-3)


def test_each_of_several_labels_is_blended_on_its_own(models, tmp_path):
    truth = np.arange(len(TEXTS))[:, None] % [2, 3, 4] == 0
    names = np.array(["film", "meal", "trip"])
    rows = [{"text": t, "labels": list(names[own])} for t, own in zip(TEXTS, truth, strict=True)]
    loss = first_loss("run_classifier", tmp_path, models / "topics", rows, OTHERS[:4])
    given = scores(bert.Classifier.load(models / "topics"), TEXTS + OTHERS[:4])
    wanted = (given + np.r_[truth, given[-4:]]) / 2
    expected = -np.mean(wanted * np.log(given) + (1 - wanted) * np.log(1 - given))
    assert loss == pytest.approx(expected, rel=1e-3)


def test_a_tagger_learns_the_teachers_probabilities_for_each_word(models, tmp_path):
    teacher, words = bert.Tagger.load(models / "entities"), ["ann", "lives", "in", "rome"]
    rows = [{"tokens": words, "tags": ["B-PER", "O", "O", "B-LOC"]}]
    loss = first_loss("run_tagger", tmp_path, models / "entities", rows, ["who is bob"])
    ids = np.int32([[VOCABULARY.index(token) for token in ("[CLS]", *words, "[SEP]")]])
    given = teacher.task.serve(ids, np.ones_like(ids), np.zeros_like(ids))["scores"][0, 1:-1]
    expected = softened_divergence((given + np.eye(4)[[1, 0, 0, 3]]) / 2, given).sum() / 7
    assert loss == pytest.approx(expected, rel=1e-3)


@pytest.fixture(scope="module")
def shallow(models, tmp_path_factory):
    """One layer of the teacher, which has had nothing but unlabelled text."""
    folder = tmp_path_factory.mktemp("shallow")
    labels = ["bad", "fine", "good"] * 4
    rows = [{"review": t, "label": label} for t, label in zip(TEXTS, labels, strict=True)]
    flags = {"teacher": shutil.copytree(models / "reviews", folder / "teacher"), "keep_layers": 1}
    flags |= {"unlabeled_file": lines(folder / "more.txt", OTHERS + TEXTS), "num_train_epochs": 2}
    flags |= {"eval_file": write_rows(folder / "dev.jsonl", rows), "output_dir": folder / "run"}
    return flags, labels, run_bert("run_classifier", "--do_train", **flags)


def test_the_report_sets_the_two_side_by_side(shallow):
    flags, truth, log = shallow
    assert "60 texts. Left out as empty, repeated or in the other data: 12." in log
    both = [bert.Classifier.load(flags[name]) for name in ("teacher", "output_dir")]
    theirs, ours = (np.array([r.label for r in model.predict(TEXTS)]) for model in both)
    results = read_results(flags["output_dir"])
    assert results["eval_teacher_accuracy"] == pytest.approx(np.mean(theirs == truth))
    assert results["eval_accuracy"] == pytest.approx(np.mean(ours == truth))
    assert results["eval_teacher_agreement"] == pytest.approx(np.mean(theirs == ours))
    page = (flags["output_dir"] / "report.html").read_text()
    for model in both:
        size = sum(map(np.size, model.trained_weights().values()))
        assert f"{size:,}" in page
    assert "texts/s" in page and "no record of its training rows" in page


def test_the_student_starts_from_the_lowest_layers(shallow):
    teacher, student = (open_checkpoint(shallow[0][n]) for n in ("teacher", "output_dir"))
    assert student.config.num_hidden_layers == 1 and student.head.labels == teacher.head.labels
    name = next(n for n, shape in student.shapes.items() if "blocks" in n and len(shape) == 2)
    assert np.corrcoef(student.read(name).ravel(), teacher.read(name).ravel())[0, 1] > 0.99


def test_the_teacher_runs_once_and_a_run_keeps_its_teacher(shallow, models, tmp_path):
    flags, _, log = shallow
    flags = flags | {"output_dir": shutil.copytree(flags["output_dir"], tmp_path / "run")}
    assert log.count("Running the teacher") == 1
    assert "Running the teacher" not in run_bert("run_classifier", "--do_train", **flags)
    assert read_results(tmp_path / "run") == read_results(shallow[0]["output_dir"])
    other = {"init_checkpoint": flags["teacher"], "teacher": shallow[0]["output_dir"]}
    with pytest.raises(SystemExit, match=r"holds another run: .*teacher was"):
        run_bert("run_classifier", "--do_train", **flags | other)


def test_rows_that_the_teacher_trained_on_are_not_new_to_its_student(shallow, models):
    flags, labels, _ = shallow
    texts = [*OTHERS[:4], *TEXTS[:8]]  # the teacher here is `shallow`, which learnt the first four
    dev = [{"review": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    own = {"teacher": flags["output_dir"], "unlabeled_file": TEXTS[8:], "num_train_epochs": 1}
    student = bert.Classifier.train(None, models / "encoder", dev, **own)
    results = student.eval_results
    assert (results["seen_rows"], results["new_rows"]) == (4, 8)
    again = student.evaluate(dev, teacher=flags["output_dir"])
    assert again["teacher_accuracy"] == results["teacher_accuracy"]


def test_a_teacher_whose_settings_or_scale_would_be_lost_is_refused(models):
    rows = [{"text": text, "score": 100.5 + n} for n, text in enumerate(TEXTS)]
    with pytest.raises(UserError, match="worse than their mean does: they run from 100"):
        bert.Classifier.train(rows, teacher=models / "ranker", keep_layers=1)
    teacher = bert.Classifier.load(models / "nli", candidate_labels=["film", "meal"])
    with pytest.raises(UserError, match="was loaded with candidate_labels"):
        bert.Classifier.train(None, teacher=teacher, keep_layers=1, unlabeled_file=TEXTS)


@pytest.mark.slow
def test_a_glue_student_is_scored_again_beside_a_teacher_with_other_names(models, tmp_path):
    rows = [{"text": text, "label": ("no", "yes")[n % 2]} for n, text in enumerate(TEXTS)]
    bert.Classifier.train(rows, models / "encoder", num_train_epochs=1).save(tmp_path / "teacher")
    for split in "train", "dev":
        own = (f"{text}\t{n % 2}" for n, text in enumerate(OTHERS))
        lines(tmp_path / f"{split}.tsv", ["sentence\tlabel", *own])
    flags = {"task_name": "sst-2", "data_dir": tmp_path, "output_dir": tmp_path / "run"}
    flags |= {"teacher": tmp_path / "teacher", "keep_layers": 1, "do_eval": True}
    run_bert("run_classifier", "--do_train", **flags)
    first = read_results(tmp_path / "run")
    run_bert("run_classifier", **flags)
    assert read_results(tmp_path / "run") == pytest.approx(first)
    assert "eval_teacher_accuracy" in first


@pytest.mark.slow
def test_unlabelled_files_are_read_as_users_save_them(models, tmp_path):
    words = ["ann NNP B-NP O", "lives VBZ B-VP O", "", "bob NNP B-NP B-PER", "works VBZ B-VP O"]
    flags = {"keep_layers": 1, "do_train": True, "num_train_epochs": 1}
    own = {"unlabeled_file": lines(tmp_path / "conll.txt", words), "output_dir": tmp_path / "a"}
    assert "conll.txt: 2 texts." in run_bert(
        "run_tagger", teacher=models / "entities", **own, **flags
    )
    dev = lines(tmp_path / "dev.csv", ["title,body,label", "x,good,good", "y,bad,bad"])
    own = {"unlabeled_file": lines(tmp_path / "plain.txt", TEXTS), "output_dir": tmp_path / "b"}
    own |= {"teacher": models / "reviews", "eval_file": dev, "text_column": "body"}
    assert "plain.txt: 12 texts." in run_bert("run_classifier", **own, **flags)


@pytest.mark.slow
def test_an_embedder_learns_each_prompt_and_a_folder_may_only_score(models, tmp_path):
    folder = write_beir(tmp_path / "beir", OTHERS[:9], TEXTS, test={n: {n: 1} for n in range(9)})
    prompts = {"query_prompt": "who ", "document_prompt": "the "}
    flags = {"teacher": models / "encoder", "keep_layers": 1, "output_dir": tmp_path / "run"}
    flags |= {"unlabeled_file": OTHERS, "num_train_epochs": 1, "train_batch_size": 60}
    student = bert.Embedder.train(None, eval_data=folder, **flags, **prompts)
    assert read_results(tmp_path / "run")["global_step"] == 3  # with either prompt, and with none
    theirs = bert.Embedder.load(models / "encoder", **prompts).evaluate(folder)["ndcg_at_10"]
    assert student.eval_results["teacher_ndcg_at_10"] == pytest.approx(theirs)
    pairs = [{"query": a, "answer": b} for a, b in zip(OTHERS, TEXTS, strict=False)]
    assert student.evaluate(pairs)["new_rows"] == 0


@pytest.fixture(scope="module")
def letters(tmp_path_factory):
    """Flags for a narrower student whose tokenizer knows no words."""
    folder = tmp_path_factory.mktemp("letters")
    pieces = [piece for piece in VOCABULARY if len(piece.removeprefix("##")) == 1 or "[" in piece]
    (folder / "config.json").write_text(json.dumps(CONFIG | {"vocab_size": len(pieces)}))
    vocabulary = lines(folder / "vocab.txt", pieces)
    return {"bert_config_file": folder / "config.json", "vocab_file": vocabulary}


LONG = {"num_train_epochs": 30, "learning_rate": 3e-3, "train_batch_size": 32}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reviews", "ranker"])
def test_a_classifier_learns_from_text_alone(models, name, tmp_path):
    teacher = bert.Classifier.load(models / name)
    flags = {"unlabeled_file": OTHERS, "keep_layers": 1, "eval_share": 0} | LONG
    flags |= {"num_train_epochs": 100, "bert_config_file": without_dropout(tmp_path)}
    student = bert.Classifier.train(None, teacher=teacher, **flags)
    theirs, ours = scores(teacher, OTHERS), scores(student, OTHERS)
    assert np.square(ours - theirs).sum() < 0.4 * np.square(theirs - theirs.mean(0)).sum()


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["parts", "tokens"])
def test_a_tagger_learns_with_another_tokenizer(small_model, letters, unit, tmp_path):
    def tagged(text):  # an entity that starts inside a word makes each token a unit
        text = text.replace(" ", " x7 " if unit == "tokens" else " 7 ", 1)
        return {"text": text, "label": [[text.index("7"), text.index("7") + 1, "NUMBER"]]}

    rows = list(map(tagged, OTHERS))
    teacher = bert.Tagger.train(rows, small_model, eval_share=0, **LONG)
    assert teacher.task.head.settings.unit == unit
    unlabelled = [tagged(text)["text"] for text in texts(100, seed=3, words=7)]
    flags = {"teacher": teacher, "unlabeled_file": unlabelled, **letters, **LONG}
    student = bert.Tagger.train(None, **flags)
    assert student.eval_results.keys() == {"teacher_agreement"}  # no label, so no score
    assert student.eval_results["teacher_agreement"] > 0.9
    assert student.evaluate(rows)["f1"] > 0.8


def cosines(vectors):
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors.T


def test_an_embedder_cut_from_its_teacher_learns_its_very_vectors(models, tmp_path):
    flags = {"teacher": models / "encoder", "keep_layers": 1, "unlabeled_file": OTHERS}
    pairs = [{"query": a, "answer": b} for a, b in zip(TEXTS, TEXTS[::-1], strict=True)]
    flags |= {"num_train_epochs": 1, "train_batch_size": 999, "precision": "float32"}
    flags |= {"bert_config_file": without_dropout(tmp_path), "output_dir": tmp_path / "run"}
    student = bert.Embedder.train(None, eval_data=pairs, **flags)
    theirs, lowest = (
        bert.Embedder.load(models / "encoder", layers=layer, normalize=True) for layer in "10"
    )
    expected = np.square(theirs.embed(OTHERS) - lowest.embed(OTHERS)).sum(1).mean()
    assert read_json_lines(tmp_path / "run/metrics.jsonl")[0]["loss"] == pytest.approx(
        expected, rel=1e-3
    )
    assert student.eval_results["teacher_ndcg_at_10"] == pytest.approx(
        theirs.evaluate(pairs)["ndcg_at_10"]
    )


@pytest.mark.slow
def test_a_narrower_embedder_learns_the_angles(models, letters, tmp_path):
    narrow = json.loads(letters["bert_config_file"].read_text()) | {"hidden_size": 24}
    (tmp_path / "narrow.json").write_text(json.dumps(narrow))
    flags = letters | {"bert_config_file": tmp_path / "narrow.json", "eval_share": 0} | LONG
    flags |= {"unlabeled_file": OTHERS, "num_train_epochs": 150}
    student = bert.Embedder.train(None, teacher=models / "encoder", **flags)
    theirs, ours = bert.Embedder.load(models / "encoder").embed(OTHERS), student.embed(OTHERS)
    pairs = np.triu_indices(len(OTHERS), 1)
    assert ours.shape[1] == 24
    assert np.corrcoef(cosines(theirs)[pairs], cosines(ours)[pairs])[0, 1] > 0.7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"keep_layers": None}, "teacher needs a student"),
        ({"keep_layers": 2}, "the model has 2 layers"),
        ({"teacher": None, "unlabeled_file": TEXTS}, "unlabeled_file needs teacher"),
        ({"teacher": "entities"}, "no trained classifier head"),
        ({"teacher": "nli"}, 'label "good" is not among the teacher.s labels'),
        ({"unlabeled_file": TEXTS}, "no text that is not in the other data"),
        ({"problem_type": "regression"}, "differs from the teacher's"),
        ({"folds": 3}, "not for a teacher's outputs"),
    ],
)
def test_mistakes_are_refused(models, flags, message):
    rows = [{"review": text, "label": ("good", "bad")[n % 2]} for n, text in enumerate(TEXTS)]
    flags = {"teacher": "reviews", "keep_layers": 1} | flags
    with pytest.raises(UserError, match=message):
        teacher = flags["teacher"] and models / flags["teacher"]
        bert.Classifier.train(rows, **flags | {"teacher": teacher})


def test_a_student_never_replaces_its_teacher(shallow, models, tmp_path):
    own = shutil.copytree(shallow[0]["output_dir"], tmp_path / "run")
    flags = {"teacher": own, "output_dir": own, "init_checkpoint": models / "encoder"}
    flags["unlabeled_file"] = shallow[0]["unlabeled_file"]
    with pytest.raises(SystemExit, match="--teacher is in --output_dir"):
        run_bert("run_classifier", "--do_train", "--overwrite_output_dir", **flags)
    assert read_results(own) == read_results(shallow[0]["output_dir"])
