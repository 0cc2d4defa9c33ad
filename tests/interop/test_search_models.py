"""Trained embedders and rerankers in sentence-transformers, and their scores in pytrec_eval."""

import shutil

import numpy as np
import pytest
from conftest import read_json_lines, read_results, run_bert
from search_data import graded, texts, write_beir
from sentence_models import add_modules

import bert

pytestmark = pytest.mark.interop

DOCUMENTS, QUERIES = texts(150, seed=0, words=7), texts(30, seed=1)
JUDGED = {"train": graded(range(10), 150, seed=2), "test": graded(range(10, 30), 150, seed=3)}


def train(command, start, folder, **flags):
    data = write_beir(folder / "beir", DOCUMENTS, QUERIES, **JUDGED)
    flags |= {"num_train_epochs": 1, "learning_rate": 1e-3, "eval_share": 0, "eval_split": "test"}
    run_bert(
        command,
        do_train=True,
        data_dir=data,
        init_checkpoint=start,
        output_dir=folder / "run",
        **flags,
    )
    return folder / "run"


def assert_scores_are_trec_evals(run, depth):
    import pytrec_eval

    qrels = {f"q{q}": {f"d{d}": g for d, g in own.items()} for q, own in JUDGED["test"].items()}
    found = {row["query"]: row["documents"] for row in read_json_lines(run / "rankings.jsonl")}
    top = {query: dict(list(own.items())[:10]) for query, own in found.items()}
    cases = [("ndcg_at_10", "ndcg_cut_10", found), ("mrr_at_10", "recip_rank", top)]
    cases += [(f"recall_at_{k}", f"recall_{k}", found) for k in (1, 10, depth)]
    for ours, theirs, rankings in cases:
        each = pytrec_eval.RelevanceEvaluator(qrels, {theirs}).evaluate(rankings).values()
        expected = np.mean([own[theirs] for own in each])
        assert read_results(run)[f"eval_{ours}"] == pytest.approx(expected, abs=1e-6)


def test_an_embedder_gives_the_same_vectors_there(models, tmp_path):
    from sentence_transformers import SentenceTransformer

    start = shutil.copytree(models / "encoder", tmp_path / "start")
    add_modules(start, [(16, "Tanh", True), "Normalize"])
    run = train("run_embedder", start, tmp_path, query_prompt="who ", document_prompt="the ")
    ours, theirs = bert.Embedder.load(run), SentenceTransformer(str(run / "model"))
    assert not np.allclose(
        ours.embed(DOCUMENTS), bert.Embedder.load(start).embed(DOCUMENTS), atol=1e-3
    )
    np.testing.assert_allclose(
        ours.embed_documents(DOCUMENTS), theirs.encode_document(DOCUMENTS), atol=1e-5
    )
    np.testing.assert_allclose(
        ours.embed_query(QUERIES[0]), theirs.encode_query(QUERIES[0]), atol=1e-5
    )
    assert_scores_are_trec_evals(run, 100)


@pytest.mark.parametrize("start", ["ranker", "encoder"])
def test_a_reranker_gives_the_same_ranking_there(models, tmp_path, start):
    from sentence_transformers import CrossEncoder

    run = train("run_reranker", models / start, tmp_path, retriever=models / "encoder")
    ours = bert.Reranker.load(run).rank(QUERIES[0], DOCUMENTS)
    theirs = CrossEncoder(str(run / "model")).rank(QUERIES[0], DOCUMENTS)
    expected = {hit["corpus_id"]: hit["score"] for hit in theirs}
    assert {hit.index: hit.score for hit in ours} == pytest.approx(expected, abs=1e-5)
    if start == "ranker":  # a new head's scores are so close that some tie
        assert_scores_are_trec_evals(run, 30)
