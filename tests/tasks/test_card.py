"""The README.md of `model/` and of a saved model."""

import re
import shutil

import pytest
from conftest import read_results

import bert

LABELS = ["```\n# <b>bad</b> |", "good: [x](y)\u202e"]
ROWS = [{"text": f"{n} paris secret", "label": LABELS[n % 2]} for n in range(8)]


def train(models, folder, **flags):
    settings = {"num_train_epochs": 1, "pooling": "pooler", "eval_data": ROWS, **flags}
    return bert.Classifier.train(ROWS[:6], models / "encoder", output_dir=folder, **settings)


@pytest.fixture(scope="module")
def run(models, tmp_path_factory):
    train(models, folder := tmp_path_factory.mktemp("run"))
    return folder


def run_example(folder):
    (code,) = re.findall(r"(?s)```python\n(.*?)```", (folder / "README.md").read_text())
    exec(code.replace("MODEL", str(folder)), {})


def test_a_runs_card_has_labels_and_scores_but_no_text_or_path(run, models):
    card = (run / "model/README.md").read_text()
    assert '```text\n0: "```\\n# <b>bad</b> |"\n1: "good: [x](y)\\u202e"\n```' in card
    score = re.search(r"\| accuracy \| (\S+) \| \S+ to \S+ \|", card)[1]
    assert float(score) == pytest.approx(read_results(run)["eval_accuracy"], abs=1e-3)
    assert not re.search(f"secret|base_model|{run.name}|{models.name}", card)


def test_a_copy_keeps_the_scores_unless_it_would_answer_differently(run, tmp_path):
    bert.Classifier.load(run).save(tmp_path)
    assert (tmp_path / "README.md").read_text() == (run / "model/README.md").read_text()
    bert.Classifier.load(run, max_seq_length=4).save(tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert "up to 4 tokens" in card and "Labels" in card and "Scores" not in card
    run_example(tmp_path)


def test_only_an_unedited_card_is_replaced_or_removed(run, tmp_path):
    model, path = bert.Classifier.load(run), tmp_path / "README.md"
    encoder = bert.BertModel.from_pretrained(run)
    model.save(tmp_path)
    card = path.read_text()
    encoder.save_pretrained(tmp_path)
    assert not path.exists()
    for own in "Mine.\n", "", card + "A note.\n", card.replace("## Use", "## Usage"):
        path.write_text(own)
        model.save(tmp_path)
        encoder.save_pretrained(tmp_path)
        assert path.read_text() == own


@pytest.mark.slow
def test_another_run_replaces_the_card_but_not_an_edited_one(run, models, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "model/README.md"
    train(models, tmp_path / "run", overwrite_output_dir=True, max_seq_length=9)
    assert "up to 9 tokens" in path.read_text()
    path.write_text(own := path.read_text() + "A note.\n")
    train(models, tmp_path / "run", overwrite_output_dir=True)
    assert path.read_text() == own


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("Tagger", "entities"),
        ("QuestionAnswerer", "squad"),
        ("MaskFiller", "pretrained"),
        ("Reranker", "ranker"),
        ("Embedder", "encoder"),
    ],
)
def test_each_tasks_example_runs(models, tmp_path, name, source):
    getattr(bert, name).load(models / source).save(tmp_path)
    run_example(tmp_path)


@pytest.mark.interop
def test_the_hub_reads_the_card_and_labels_stay_text(run, tmp_path):
    from huggingface_hub import ModelCard
    from markdown_it import MarkdownIt

    page = MarkdownIt().render(ModelCard.load(run / "model/README.md").text)
    assert "&lt;b&gt;bad" in page and not re.search("<b>|<a ", page) and page.count("<h1>") == 1
    bert.Embedder.load(source := "sentence-transformers/all-MiniLM-L6-v2").save(tmp_path)
    about = ModelCard.load(tmp_path / "README.md").data
    assert (about.base_model, about.pipeline_tag) == (source, "sentence-similarity")
