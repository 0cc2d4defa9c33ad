"""Each other head answers with its predictor's numbers, or with `bert predict`'s records."""

import json

import pytest
from conftest import read_json_lines, run_bert
from scipy.special import expit, softmax
from servers import serving

import bert
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.text.loading import load_tokenizer

TEXTS = ["a good film", "Ann lives in Oslo 😀 and Bob in Rome. " * 9, ""]


def close(value):
    """JSON whose floats compare to within rounding."""
    return json.loads(
        json.dumps(value), parse_float=lambda text: pytest.approx(float(text), abs=1e-5)
    )


def best_first(result):
    pairs = sorted(result.scores.items(), key=lambda pair: -pair[1])
    return close([{"label": label, "score": score} for label, score in pairs])


def test_a_classifier(models):
    expected = list(map(best_first, bert.Classifier.load(models / "reviews").predict(TEXTS)))
    with serving(init_checkpoint=models / "reviews") as client:
        for one in TEXTS[0], TEXTS[:1], {"review": TEXTS[0]}, {"text": TEXTS[0]}:
            assert client.post("/predict", inputs=one) == expected[0]
        assert client.post("/predict", inputs=[[text] for text in TEXTS]) == expected
        assert client.post("/", inputs=TEXTS, parameters={"top_k": 2}) == [e[:2] for e in expected]
        raw = client.post("/predict", inputs=TEXTS[0], raw_scores=True)
        assert list(softmax([e["score"] for e in raw])) == [e["score"] for e in expected[0]]
        assert "A list of strings is one pair" in client.refusal("/predict", inputs=TEXTS[:2])
        assert "takes single texts" in client.refusal("/predict", inputs=[["a"], ["a", "b"]])
        assert 'no string under "review"' in client.refusal("/predict", inputs={"review": 1})
        assert "unknown field `k`" in client.refusal("/", inputs="a", parameters={"k": 1})
        labels = client.call("/info").body["model_type"]["classifier"]["id2label"]
        assert labels == {"0": "bad", "1": "fine", "2": "good"}
        assert client.call("/rerank", {"query": "a", "texts": ["b"]}).status == 404


def test_a_model_with_one_score_reranks(models):
    hits = bert.Reranker.load(models / "ranker").rank("who", TEXTS)
    with serving(init_checkpoint=models / "ranker") as client:
        ranked = client.post("/rerank", query="who", texts=TEXTS, return_text=True)
        assert ranked == close([vars(hit) | {"text": TEXTS[hit.index]} for hit in hits])
        squashed = client.post("/rerank", query="who", texts=TEXTS, raw_scores=False)
        assert squashed == close([vars(hit) | {"score": expit(hit.score)} for hit in hits])
        (pair,) = client.post("/predict", inputs=["who", TEXTS[hits[0].index]])
        assert pair["score"] == close(hits[0].score)
        # The query is short, but the model reads it 100 times.
        assert client.call("/rerank", {"query": "a" * 90_000, "texts": ["b"] * 100}).status == 413


@pytest.mark.slow
def test_two_labels_rerank_by_the_relevant_one(models, tmp_path):
    source = open_checkpoint(models / "reviews")
    weights = {name: source.read(name) for name in source.shapes}
    weights |= {name: each[..., :2] for name, each in weights.items() if "classifier/" in name}
    head = Head("classifier", ("0", "1"), "single_label")
    write_model(str(tmp_path), source.config, weights, head, load_tokenizer(source.folder).files())
    hits = bert.Reranker.load(tmp_path, relevant_label="0").rank("who", TEXTS)
    with serving(init_checkpoint=tmp_path, relevant_label="0") as client:
        assert client.post("/rerank", query="who", texts=TEXTS) == close(list(map(vars, hits)))


@pytest.mark.slow
def test_several_labels_say_which_are_chosen(models):
    result = bert.Classifier.load(models / "topics").predict(TEXTS[0])
    with serving(init_checkpoint=models / "topics") as client:
        answer = client.post("/predict", inputs=TEXTS[0])
    assert answer == [
        each | {"chosen": each["label"] in result.label} for each in best_first(result)
    ]


@pytest.mark.slow
def test_candidate_labels(models):
    result = bert.Classifier.load(models / "nli", candidate_labels="film,meal").predict(TEXTS[0])
    with serving(init_checkpoint=models / "nli", candidate_labels="film,meal") as client:
        assert client.post("/predict", inputs=TEXTS[0]) == best_first(result)
        ours, others = ({"candidate_labels": ["meal", name]} for name in ("film", "trip"))
        assert client.post("/", inputs=TEXTS[0], parameters=ours) == best_first(result)
        assert "flags set candidate_labels" in client.refusal("/", inputs="a", parameters=others)
        fits_alone = {"inputs": "good " * 29, "truncate": False}  # but not with a hypothesis
        assert "the model reads 32" in client.refusal("/predict", **fits_alone)
        assert "no raw scores" in client.refusal("/predict", inputs="a", raw_scores=True)


def records_of(model, rows, folder):
    source, output = folder / "in.jsonl", folder / "out.jsonl"
    source.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    run_bert("predict", init_checkpoint=model, input_file=source, output_file=output)
    return close(read_json_lines(output))


def test_a_tagger(models, tmp_path):
    rows = [{"text": text} for text in TEXTS] + [{"id": 7, "tags": "old", "text": "Bob"}]
    expected = records_of(models / "entities", rows, tmp_path)
    with serving(init_checkpoint=models / "entities") as client:
        assert client.post("/predict", inputs=[*TEXTS, rows[-1]]) == expected
        assert client.post("/predict", inputs=TEXTS[1]) == expected[1]
        (words,) = client.post("/predict", inputs=[TEXTS[0].split()])
        assert (words["words"], words["tags"]) == (TEXTS[0].split(), expected[0]["tags"])
        assert client.post("/predict", inputs={"tokens": TEXTS[0].split()})["tags"] == words["tags"]
        assert "unknown field" in client.refusal("/predict", inputs="a", parameters={"top_k": 1})


@pytest.mark.slow
def test_a_question_answerer(models, tmp_path):
    rows = [{"question": "who", "context": text} for text in TEXTS]
    expected = records_of(models / "squad", rows, tmp_path)
    with serving(init_checkpoint=models / "squad") as client:
        assert client.post("/predict", inputs=rows) == expected
        assert client.post("/predict", inputs=["who", TEXTS[1]])["end"] == expected[1]["end"]
        assert "takes pairs" in client.refusal("/predict", inputs="who")


@pytest.mark.slow
def test_a_mask_filler(models, tmp_path):
    text = "a [MASK] film is [MASK]"
    expected = records_of(models / "pretrained", [{"text": text}], tmp_path)
    with serving(init_checkpoint=models / "pretrained") as client:
        assert client.post("/predict", inputs=[text]) == expected
        assert "at most 5" in client.refusal("/", inputs=text, parameters={"top_k": 6})
        assert "index 1 has no [MASK]" in client.refusal("/predict", inputs=[text, "a film"])


@pytest.mark.slow
def test_a_translator(translation_model, tmp_path):
    (expected,) = records_of(translation_model, [{"text": TEXTS[0]}], tmp_path)
    with serving(init_checkpoint=translation_model) as client:
        assert client.post("/predict", inputs=TEXTS[0]) == expected
        assert client.post("/", inputs=TEXTS[0]) == [{"translation_text": expected["translation"]}]
