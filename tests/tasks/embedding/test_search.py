"""`Embedder.search`, and the scores of a model as it is."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from conftest import read_results, run_bert
from scipy.stats import spearmanr
from search_data import graded, means, measures, texts, write_beir, write_rows
from sentence_models import unit

import bert

DOCUMENTS, QUERIES = texts(150, seed=0, words=7), texts(25, seed=1)


@pytest.fixture(scope="module")
def model(models):
    return bert.Embedder.load(models / "encoder")


def rankings(model, queries, documents):
    return np.argsort(-unit(model.embed(queries)) @ unit(model.embed(documents)).T).tolist()


@pytest.mark.parametrize("queries, documents, top_k", [(3, 5, 10), (300, 40_000, 7), (2, 0, 1)])
def test_search_is_exact(model, queries, documents, top_k):
    random = np.random.default_rng(documents)
    asked, known = (random.normal(size=(count, 32)) for count in (queries, documents))
    scores = unit(asked) @ unit(known).T
    for row, hits in zip(scores, model.search(asked, known, top_k), strict=True):
        best = pytest.approx(-np.sort(-row)[:top_k], abs=1e-6)
        assert [hit.score for hit in hits] == best and row[[hit.index for hit in hits]] == best


def test_search_takes_texts_or_vectors_and_refuses_others(model):
    hits = model.search(QUERIES[0], DOCUMENTS, top_k=3)
    assert [hit.index for hit in hits] == rankings(model, QUERIES[:1], DOCUMENTS)[0][:3]
    assert model.search(model.embed_query(QUERIES[0]), model.embed_documents(DOCUMENTS), 3) == hits
    with pytest.raises(bert.UserError, match="must have 32 finite values"):
        model.search("a", np.ones((4, 31)))
    with pytest.raises(bert.UserError, match="top_k=0"):
        model.search("a", ["b"], top_k=0)


def test_a_beir_folder_gets_trec_evals_measures(model, models, tmp_path):
    judged = graded(range(len(QUERIES)), len(DOCUMENTS), seed=2) | {3: {5: 0}}
    folder = write_beir(tmp_path / "beir", DOCUMENTS, QUERIES, test=judged)
    (folder / "corpus.jsonl.gz").write_bytes(gzip.compress((folder / "corpus.jsonl").read_bytes()))
    (folder / "corpus.jsonl").unlink()
    flags = {"init_checkpoint": models / "encoder", "output_dir": tmp_path, "matryoshka_dims": 8}
    run_bert("run_embedder", data_dir=folder, eval_split="test", **flags)
    expected = means(list(map(measures, rankings(model, QUERIES, DOCUMENTS), judged.values())))
    short = rankings(bert.Embedder.load(models / "encoder", dimensions=8), QUERIES, DOCUMENTS)
    expected["ndcg_at_10_first_8"] = means(list(map(measures, short, judged.values())))[
        "ndcg_at_10"
    ]
    results = read_results(tmp_path)
    assert {name: results[f"eval_{name}"] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_text_with_a_class_finds_the_others_and_not_itself(model):
    rows = [{"text": text, "intent": f"class {n % 4}"} for n, text in enumerate(QUERIES)]
    each = [
        measures([d for d in ranking if d != n], {d: 1 for d in range(n % 4, 25, 4) if d != n})
        for n, ranking in enumerate(rankings(model, QUERIES, QUERIES))
    ]
    assert (
        model.evaluate(rows).items()
        >= {n: pytest.approx(v) for n, v in means(each).items()}.items()
    )


def test_scored_pairs_get_spearmans_correlation(model):
    pairs = list(zip(QUERIES, DOCUMENTS, range(25), strict=False))
    cosines = np.sum(unit(model.embed(QUERIES)) * unit(model.embed(DOCUMENTS[:25])), 1)
    scores = model.evaluate([{"text_a": a, "text_b": b, "label": n % 3} for a, b, n in pairs])
    assert scores["spearman"] == pytest.approx(spearmanr(np.arange(25) % 3, cosines)[0])
    assert scores["spearman_low"] < scores["spearman"] < scores["spearman_high"]


@pytest.mark.parametrize(
    "header, flags",
    [
        ("id,answer,question,category", {}),
        ("key,context,query,topic", {}),
        ("n,b,a,kind", {"text_column": "a", "text_pair_column": 2}),
        ("n,passage,anchor,label", {"label_column": ""}),
        (None, {"header": False, "text_column": 3, "text_pair_column": 2, "label_column": ""}),
    ],
)
def test_the_columns_of_matches_are_found(model, tmp_path, header, flags):
    pairs = list(zip(QUERIES, DOCUMENTS, strict=False))
    lines = [header, *(f"{n},{d},{q},{'xy'[n % 2]}" for n, (q, d) in enumerate(pairs))]
    (path := tmp_path / "faq.csv").write_text("\n".join(filter(None, lines)))
    each = [measures(own, {n: 1}) for n, own in enumerate(rankings(model, QUERIES, DOCUMENTS[:25]))]
    assert model.evaluate(path, **flags)["ndcg_at_10"] == pytest.approx(means(each)["ndcg_at_10"])


def test_squads_questions_match_their_paragraphs(model):
    path = Path(__file__).parents[3] / "data/squad_test.json"
    paragraphs = json.loads(path.read_text())["data"][0]["paragraphs"]
    rows = [{"query": q["question"], "pos": [p["context"]]} for p in paragraphs for q in p["qas"]]
    assert model.evaluate(path) == model.evaluate(rows)


def test_a_cell_may_list_texts_or_objects(model, tmp_path):
    pairs = [(query, DOCUMENTS[2 * n : 2 * n + 2]) for n, query in enumerate(QUERIES)]
    expected = model.evaluate([{"query": q, "passage": d} for q, own in pairs for d in own])
    (path := tmp_path / "a.csv").write_text(
        "query,pos\n" + "".join(f'{q},"{own}"\n' for q, own in pairs)
    )
    objects = [
        {"question": q, "answers": ["a"], "positive_ctxs": [{"text": d} for d in own]}
        for q, own in pairs
    ]
    assert model.evaluate(path) == model.evaluate(objects) == expected


def test_a_tie_goes_to_the_earlier_document(model):
    assert [hit.index for hit in model.search(np.ones(32), np.ones((99, 32)), top_k=2)] == [0, 1]


def test_a_narrowed_embedder_saves_all_its_weights(model, models, tmp_path):
    bert.Embedder.load(models / "encoder", precision="bfloat16").save(tmp_path)
    assert bert.Embedder.load(tmp_path).embed_query("a film") == model.embed_query("a film")


def table(columns, **changes):
    """Each column has texts, or else these values in turn."""
    sides = dict(zip(columns.split(), (QUERIES, DOCUMENTS, DOCUMENTS[25:]), strict=False)) | changes
    return [{name: own[n % len(own)] for name, own in sides.items()} for n in range(12)]


@pytest.mark.parametrize(
    "rows, flags, message",
    [
        (
            table("query", answer=["a b c", " "]),
            {},
            "row 1: the text is empty in the column answer",
        ),
        (table("query", answer=["a b c"]), {}, "every document matches every query"),
        (table("text", label=["x"]), {}, "every document matches every query"),
        (table("text", label=list("abcdefghijkl")), {}, "no two texts have the same label"),
        (table("query answer"), {"train_batch_size": 1, "hard_negatives": 0}, "has no negatives"),
        (table("query answer", score=[1, 2]), {"train_batch_size": 1}, "has no negatives"),
        (table("query answer", score=[1, 2]), {"hard_negatives": 1}, "is for matching texts"),
        (table("query answer", votes=[0, 2]), {}, '"votes" may say how well the texts match'),
        (table("query answer", esci_label=["E", "I"]), {}, '"esci_label" may say how well'),
        (table("premise hypothesis", label=[0, 1, 2]), {}, '"label" may say how well'),
        (table("title body", rating=[1, 5]), {}, "name two matching texts"),
        (table("one two three"), {}, "name two matching texts"),
        (table("query answer negative", score=[1, 2]), {}, "both scores and negatives"),
        (table("query answer"), {"matryoshka_dims": "64"}, "have only 32 values"),
        (table("query answer"), {"matryoshka_dims": "8;4"}, "give sizes"),
        (table("query answer"), {"freeze_layers": 2}, "nothing to train"),
        (table("query answer"), {"eval_share": 0, "eval_steps": 2}, "needs an eval_share above 0"),
    ],
)
def test_a_bad_table_is_refused_before_the_work(models, tmp_path, rows, flags, message):
    with pytest.raises(bert.UserError, match=message):
        bert.Embedder.train(rows, models / "encoder", output_dir=tmp_path, **flags)
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("qrels/test.tsv", "q0\td9\t1", r'test.tsv, line 3: the id "d9" is not in .*corpus.jsonl'),
        ("qrels/test.tsv", "q9\td0\t1", r'line 3: the id "q9" is not in .*queries.jsonl'),
        ("qrels/test.tsv", "q0\td1\thigh", 'line 3: the score "high" is not a number'),
        ("qrels/test.tsv", "q1\td1\t1", "queries.jsonl, line 2: the text is empty"),
        ("corpus.jsonl", '{"_id": "d1", "text": "a"}', 'line 3: the id "d1" is used twice'),
        ("corpus.jsonl", '{"text": "a"}', "line 3: there is no id"),
    ],
)
def test_a_bad_beir_folder_is_refused(model, tmp_path, name, content, message):
    write_beir(tmp_path, ["a", "b"], ["c", " "], test={0: {0: 1}})
    with open(tmp_path / name, "a") as file:
        file.write(content)
    with pytest.raises(bert.UserError, match=message):
        model.evaluate(tmp_path)


def test_a_title_goes_before_its_text_and_ids_may_be_numbers(model, tmp_path):
    write_beir(tmp_path, [], [], test={})
    documents = [{"_id": n, "title": "good", "text": text} for n, text in enumerate(["", "film"])]
    write_rows(tmp_path / "corpus.jsonl", documents)
    write_rows(tmp_path / "queries.jsonl", [{"_id": 0, "text": "good film"}])
    (tmp_path / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n0\t1\t1\n")
    assert model.evaluate(tmp_path)["recall_at_1"] == 1
