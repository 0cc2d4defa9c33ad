"""`run_reranker` and `bert.Reranker`."""

import collections
import math
import pickle

import numpy as np
import pytest
from conftest import read_json_lines, read_results, run_bert
from scipy.special import logsumexp
from search_data import graded, means, measures, texts, without_dropout, write_beir, write_rows

import bert
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.text.loading import load_tokenizer

DOCUMENTS, QUERIES = texts(40, seed=0, words=7), texts(12, seed=1)


@pytest.fixture(scope="module")
def ranker(models):
    return bert.Reranker.load(models / "ranker")


def two_labels(models, folder, labels):
    source = open_checkpoint(models / "nli")
    weights = {name: source.read(name) for name in source.shapes}
    weights |= {name: weights[name][..., :2] for name in ("classifier/kernel", "classifier/bias")}
    files = load_tokenizer(models / "nli").files()
    write_model(
        str(folder), source.config, weights, Head("classifier", labels, "single_label"), files
    )
    return folder


def test_rank_orders_the_classifiers_scores(ranker, models):
    scores = [
        r.score for r in bert.Classifier.load(models / "ranker").predict(QUERIES[0], DOCUMENTS)
    ]
    hits = ranker.rank(QUERIES[0], iter(DOCUMENTS), top_k=5)
    assert [hit.index for hit in hits] == np.argsort(scores)[::-1][:5].tolist()
    assert [hit.score for hit in hits] == pytest.approx(sorted(scores)[::-1][:5], abs=1e-6)
    assert ranker.rank(QUERIES[0], []) == []
    with pytest.raises(bert.UserError, match="one query, and a list"):
        ranker.rank(QUERIES, DOCUMENTS[0])


@pytest.mark.parametrize(
    "labels, relevant, settings",
    [(("duplicate", "not_duplicate"), "duplicate", {}), (("a", "b"), "b", {"relevant_label": "b"})],
)
def test_two_labels_give_the_relevant_ones_probability(
    models, tmp_path, labels, relevant, settings
):
    folder = two_labels(models, tmp_path, labels)
    results = bert.Classifier.load(folder).predict(QUERIES[0], DOCUMENTS)
    model = bert.Reranker.load(folder, **settings)
    model = pickle.loads(pickle.dumps(model)) if settings else model
    scores = {hit.index: hit.score for hit in model.rank(QUERIES[0], DOCUMENTS)}
    assert scores == pytest.approx({n: r.scores[relevant] for n, r in enumerate(results)}, abs=1e-6)


def test_a_model_whose_relevance_is_unknown_is_refused(models, tmp_path):
    with pytest.raises(bert.UserError, match="Which of the model's labels, a, b, means relevant"):
        bert.Reranker.load(two_labels(models, tmp_path, ("a", "b")))
    with pytest.raises(bert.UserError, match="must be one of a classifier's two labels"):
        bert.Reranker.load(tmp_path, relevant_label="c")
    for name in "nli", "encoder":
        with pytest.raises(bert.UserError, match="has no head that ranks pairs"):
            bert.Reranker.load(models / name)


def bm25(query, documents):
    words = [collections.Counter(document.split()) for document in documents]
    mean = np.mean([own.total() for own in words])

    def weight(word, own):
        having = sum(word in other for other in words)
        rarity = math.log(1 + (len(words) - having + 0.5) / (having + 0.5))
        return rarity * own[word] / (own[word] + 1.2 * (0.25 + 0.75 * own.total() / mean))

    return np.array([sum(weight(word, own) for word in query.split()) for own in words])


@pytest.mark.parametrize("has_retriever", [True, False])
def test_it_is_scored_beside_the_retriever(ranker, models, tmp_path, has_retriever):
    judged = graded(range(len(QUERIES)), len(DOCUMENTS), seed=2)
    folder = write_beir(tmp_path, DOCUMENTS, QUERIES, test=judged)
    if has_retriever:
        scores = ranker.evaluate(folder, retriever=models / "encoder", rerank_depth=15)
        hits = bert.Embedder.load(models / "encoder").search(QUERIES, DOCUMENTS, 15)
        found = [[hit.index for hit in own] for own in hits]
    else:
        scores = ranker.evaluate(folder, rerank_depth=40)
        found = [np.argsort(-bm25(q, DOCUMENTS).round(6), kind="stable").tolist() for q in QUERIES]
    reranked = [
        [own[hit.index] for hit in ranker.rank(query, [DOCUMENTS[n] for n in own])]
        for query, own in zip(QUERIES, found, strict=True)
    ]
    expected, alone = (
        means([measures(own, judged[n], len(own)) for n, own in enumerate(each)])
        for each in (reranked, found)
    )
    expected["ndcg_at_10_retriever"] = alone["ndcg_at_10"]
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_training_starts_from_the_head_and_chooses_among_each_querys_documents(models, tmp_path):
    start = two_labels(models, tmp_path / "start", ("yes", "no"))
    groups = {query: DOCUMENTS[3 * n : 3 * n + 3] for n, query in enumerate(QUERIES)}
    rows = [
        {"query": q, "passage": d, "label": d == own[0]} for q, own in groups.items() for d in own
    ]
    flags = {"train_file": write_rows(tmp_path / "rows.jsonl", rows), "init_checkpoint": start}
    flags |= {"bert_config_file": without_dropout(tmp_path), "precision": "float32"}
    flags |= {"train_batch_size": 12, "hard_negatives": 2, "eval_share": 0, "learning_rate": 3e-3}
    flags |= {"num_train_epochs": 19, "eval_file": flags["train_file"], "rerank_depth": 36}
    log = run_bert("run_reranker", do_train=True, output_dir=tmp_path / "run", **flags)
    classifier, losses = bert.Classifier.load(start), []
    for query, own in groups.items():
        odds = np.log([r.scores["yes"] / r.scores["no"] for r in classifier.predict(query, own)])
        losses.append(logsumexp(odds) - odds[0])
    first, *_, last = (line["loss"] for line in read_json_lines(tmp_path / "run/metrics.jsonl"))
    assert first == pytest.approx(np.mean(losses), rel=1e-4) and last < first / 2
    assert "Every row of" in log and read_results(tmp_path / "run")["eval_seen_rows"] == 12
    assert 0 < bert.Reranker.load(tmp_path / "run").predict(QUERIES[0], DOCUMENTS[0]).score < 1


@pytest.mark.parametrize(
    "row, flags, message",
    [
        ({"text": "a", "label": "x"}, {}, "has one text in a row"),
        ({"query": "a", "passage": "b", "score": 0.5}, {}, "takes whole grades"),
        ({"query": "a", "passage": "b", "score": 0}, {}, "calls no document relevant"),
        ({"query": "a", "passage": "b"}, {"hard_negatives": 0}, "has no negatives"),
        ({"query": "a", "passage": "b"}, {}, "too few different texts to hold any out"),
    ],
)
def test_bad_data_is_refused(models, row, flags, message):
    with pytest.raises(bert.UserError, match=message):
        bert.Reranker.train([row] * 3, models / "ranker", **flags)
