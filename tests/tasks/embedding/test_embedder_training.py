"""`run_embedder`: its losses against their equations, and the course of a run."""

import itertools
import json
import shutil

import numpy as np
import pytest
from conftest import read_json_lines, read_results, run_bert
from report_pages import Page
from search_data import PLAIN_WORDS, texts, without_dropout, write_beir, write_rows
from sentence_models import add_modules, unit

import bert
from bert.checkpoints.loading import open_checkpoint

A, B, C, D, E, F, G, H = texts(8, seed=0)


@pytest.fixture(scope="module")
def start(models):
    return bert.Embedder.load(models / "encoder")


def one_step(folder, start, rows, **flags):
    """Trains on all the rows at once, and gives the loss."""
    flags = {"num_train_epochs": 1, "train_batch_size": 2000, "eval_share": 0} | flags
    train_file = write_rows(folder / "rows.jsonl", rows)
    flags |= {"train_file": train_file, "init_checkpoint": start, "output_dir": folder / "run"}
    run_bert("run_embedder", do_train=True, precision="float32", **flags)
    return read_json_lines(folder / "run/metrics.jsonl")[0]["loss"]


def cosine(start, first, second, size=None):
    one, other = unit(start.embed([first, second])[:, :size].astype(float))
    return one @ other


def contrast(start, query, matches, negatives, size=None):
    rivals = sum(np.exp(20 * cosine(start, query, each, size)) for each in negatives)
    return np.mean([np.log1p(rivals / np.exp(20 * cosine(start, query, m, size))) for m in matches])


def test_no_duplicate_or_known_match_counts_as_a_negative(start, models, tmp_path):
    triples = (A, B, G), (A, C, G), (D, B.upper(), H), (B, E, A)
    rows = [dict(zip(("query", "positive", "negative"), row, strict=True)) for row in triples]
    rows[3]["negative"] = [A, F]  # the first matches it the other way round
    flags = {"bert_config_file": without_dropout(tmp_path), "matryoshka_dims": 8}
    loss = one_step(tmp_path, models / "encoder", rows, **flags)
    documents = [B, G, C, G, B, H, E, F]
    cases = [(A, [B, B, C])] * 2 + [(D, [B]), (B, [E])]
    expected = [
        contrast(start, query, own, [d for d in documents if d not in (query, *own)], size)
        for (query, own), size in itertools.product(cases, (None, 8))
    ]
    assert loss == pytest.approx(np.mean(expected), rel=1e-4)


def test_scored_pairs_take_the_cosent_loss(start, models, tmp_path):
    pairs = [(A, B, 1.5), (C, D, 4), (E, F, 1.5), (G, H, 0), (A, H, 3)]
    rows = [dict(zip(("sentence1", "sentence2", "score"), row, strict=True)) for row in pairs]
    flags = {"bert_config_file": without_dropout(tmp_path), "micro_batch_size": 2}
    powers = (
        np.exp(20 * (cosine(start, *low[:2]) - cosine(start, *high[:2])))
        for low, high in itertools.permutations(pairs, 2)
        if low[2] < high[2]
    )
    loss = one_step(tmp_path, models / "encoder", rows, **flags)
    assert loss == pytest.approx(np.log1p(sum(powers)), rel=1e-4)


@pytest.mark.slow
def test_texts_of_a_class_match_each_other(start, models, tmp_path):
    classes = {A: "x", B: "x", C: "y", D: "y", E: "z", F: "z"}
    rows = [{"text": text, "label": label} for text, label in classes.items()]
    loss = one_step(tmp_path, models / "encoder", rows, bert_config_file=without_dropout(tmp_path))
    step = [*classes] * 2  # each text is drawn, and is drawn as its classmate's match
    expected = []
    for place, text in enumerate(step):
        others = step[:place] + step[place + 1 :]
        own, rest = (
            [t for t in others if (classes[t] == classes[text]) == is_own] for is_own in (1, 0)
        )
        expected.append(contrast(start, text, own, rest))
    assert loss == pytest.approx(np.mean(expected), rel=1e-4)


@pytest.mark.slow
def test_micro_batches_give_the_gradient_of_one_pass_with_dropout(models, tmp_path):
    sides = texts(1024, seed=1), texts(1024, seed=2, words=7)
    rows = [{"question": q, "answer": a} for q, a in zip(*sides, strict=True)]
    moments = []
    for size in 1024, 100:
        one_step(tmp_path / str(size), models / "encoder", rows, micro_batch_size=size)
        checkpoint = open_checkpoint(tmp_path / f"{size}/run/model.ckpt-1")
        own = [checkpoint.read(n).ravel() for n in checkpoint.shapes if n.endswith("adam_m")]
        moments.append(np.concatenate(own))
    assert np.linalg.norm(moments[0] - moments[1]) < 1e-5 * np.linalg.norm(moments[0])


@pytest.fixture(scope="module")
def trained(models, tmp_path_factory):
    """A query names its document by another word, which only training can teach."""
    folder, count = tmp_path_factory.mktemp("trained"), 12
    shutil.copytree(models / "encoder", folder / "start")
    add_modules(folder / "start", [(16, "Tanh", True), "Normalize"])
    documents, fillers = PLAIN_WORDS[count : 2 * count], PLAIN_WORDS[2 * count :]
    queries = [f"{word} {filler}" for filler in fillers for word in PLAIN_WORDS[:count]]
    judged = {n: {n % count: 1} for n in range(len(queries))}
    splits = {
        "test": dict(list(judged.items())[:count]),
        "train": dict(list(judged.items())[count:]),
    }
    flags = {"data_dir": write_beir(folder / "beir", documents, queries, **splits)}
    flags |= {"init_checkpoint": folder / "start", "output_dir": folder / "run", "do_train": True}
    flags |= {"learning_rate": 3e-3, "num_train_epochs": 20, "query_prompt": "q ", "do_eval": True}
    return folder, flags, run_bert("run_embedder", **flags), documents, queries


def test_training_helps_and_the_model_keeps_its_modules_and_prompts(trained):
    folder, _, log, documents, queries = trained
    results = read_results(folder / "run")
    assert results["eval_ndcg_at_10"] > 0.8 > 0.6 > results["eval_ndcg_at_10_before"]
    assert "With training, ndcg at 10 on the 17 queries held out went from" in log
    model = bert.Embedder.load(folder / "run")
    assert model.evaluate(folder / "beir")["ndcg_at_10"] == pytest.approx(
        results["eval_ndcg_at_10"]
    )
    assert model.embed_query(A) == model.embed(f"q {A}").tolist() != model.embed_documents([A])[0]
    first = read_json_lines(folder / "run/rankings.jsonl")[0]["documents"]
    hits = model.search(queries[0], documents, top_k=100)
    assert {f"d{hit.index}": hit.score for hit in hits} == pytest.approx(first, abs=1e-5)
    checkpoint = bert.Embedder.load(folder / f"run/model.ckpt-{results['global_step']:.0f}")
    assert checkpoint.embed_query(A) == model.embed_query(A) and len(model.embed(A)) == 16


def test_mining_leaves_out_what_scores_about_as_high_as_the_match(trained):
    folder, _, _, documents, queries = trained
    start = bert.Embedder.load(folder / "start")
    scores = start.embed(queries, prompt="q ") @ start.embed(documents).T
    matches = scores[np.arange(len(queries)), np.arange(len(queries)) % len(documents)]
    ceilings = matches - 0.05 * np.abs(matches - scores.mean(1))
    allowed = [
        [d for d in np.argsort(-row) if row[d] < top][:10]
        for row, top in zip(scores, ceilings, strict=True)
    ]
    mined = json.loads((folder / "run/start.json").read_text())["negatives"]
    remaining = iter(allowed[len(documents) :])  # the held-out queries have none
    assert len(mined) == 67 and all([d for d in row if d >= 0] in remaining for row in mined)


def test_a_finished_run_repeats_its_scores_without_mining_again(trained):
    folder, flags, *_ = trained
    results = read_results(folder / "run")
    assert "Mining" not in run_bert("run_embedder", **flags)
    assert read_results(folder / "run") == results
    with pytest.raises(SystemExit, match="hard_negatives was 1 and is now 2"):
        run_bert("run_embedder", **flags, hard_negatives=2)


@pytest.mark.slow
def test_held_out_matches_are_not_learnt_backwards(models, tmp_path):
    pairs = list(zip(texts(30, seed=4), texts(30, seed=5, words=8), strict=True))
    rows = [{"anchor": a, "positive": b} for pair in pairs for a, b in (pair, pair[::-1])]
    flags = {"train_file": write_rows(tmp_path / "rows.jsonl", rows), "eval_share": 1 / 60}
    flags |= {"init_checkpoint": models / "encoder", "output_dir": tmp_path, "num_train_epochs": 1}
    assert "Training on 58 examples" in run_bert("run_embedder", do_train=True, **flags)


def test_training_that_does_harm_keeps_the_start_and_shows_its_worst_queries(
    start, models, tmp_path
):
    rows = [{"question": text, "answer": f"{text} <b>"} for text in texts(60, seed=3)]
    flags = {"learning_rate": 0.5, "num_train_epochs": 2, "output_dir": tmp_path}
    wrong = [{"question": A, "answer": f"<b>{B}"}, {"question": C, "answer": f"{A} ."}]
    model = bert.Embedder.train(rows, models / "encoder", wrong, **flags)
    np.testing.assert_allclose(model.embed([A, B]), unit(start.embed([A, B])), atol=1e-6)
    assert model.eval_results["ndcg_at_10"] == model.eval_results["ndcg_at_10_before"]
    page = Page(tmp_path / "report.html")
    assert "Training did not help, so the starting model is kept" in page.text
    card = page.cards("The worst queries")[0]
    assert (card["Query"], card["Rank 1"], card["Rank 2"]) == (A, f"{A} .", f"<b>{B}")
