"""Tags and scores beside those of transformers and seqeval."""

import json
import random

import pytest
from conftest import read_json_lines, run_bert
from huggingface_hub import snapshot_download

import bert
from bert.tasks.tagging.entities import entity_scores, find_entities
from bert.tasks.tagging.network import Words
from bert.text.loading import TOKENIZER_FILES, load_tokenizer

pytestmark = pytest.mark.interop

TEXT = """Ann Kowalczyk works for Siemens AG in Zürich , doesn't she ?
The U.N. met in 北京 ( China ) 😀"""
SENTENCES = [line.split() for line in TEXT.splitlines()]


def tokenizer_folder(model):
    return snapshot_download(model, allow_patterns=[*TOKENIZER_FILES, "config.json"])


def their_tokens(folder, words):
    """The model's inputs, and where each word starts in them."""
    from transformers import AutoTokenizer

    spaced = [f" {word}" for word in words]  # ModernBERT's tokenizer ignores add_prefix_space
    inputs = AutoTokenizer.from_pretrained(folder)(
        spaced, is_split_into_words=True, return_tensors="pt"
    )
    return inputs, [inputs.word_ids().index(word) for word in range(len(words))]


def tag(folder, **flags):
    path = folder / "new.jsonl"
    path.write_text("".join(json.dumps({"words": words}) + "\n" for words in SENTENCES))
    flags |= {"predict_file": path, "output_dir": folder / "out"}
    run_bert("run_tagger", "--do_predict", **flags)
    return read_json_lines(folder / "out/predictions.jsonl")


def assert_transformers_agrees(source, lines):
    from transformers import AutoModelForTokenClassification

    model, loading = AutoModelForTokenClassification.from_pretrained(
        source, output_loading_info=True
    )
    assert not loading["missing_keys"]
    assert any(line["entities"] for line in lines)
    for line in lines:
        inputs, firsts = their_tokens(source, line["words"])
        scores, best = model(inputs["input_ids"]).logits[0, firsts].detach().softmax(-1).max(-1)
        assert line["tags"] == [model.config.id2label[index] for index in best.tolist()]
        for entity in line["entities"]:
            expected = scores[entity["start"] : entity["end"]].mean().item()
            assert entity["score"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("prefixes", ["BI", "BIES", "BILU"])
@pytest.mark.parametrize("endings", [("-PER", "-creative-work", "-LOC"), ("",)])
def test_scores_equal_seqevals(prefixes, endings):
    from seqeval.metrics import classification_report
    from seqeval.metrics.sequence_labeling import get_entities

    def readable(sentences):  # seqeval's default mode doesn't know L and U
        return [[{"L": "E", "U": "S"}.get(t[0], t[0]) + t[1:] for t in s] for s in sentences]

    rng = random.Random(0)
    tags = ["O", "O", *(prefix + ending for prefix in prefixes for ending in endings)]
    truth = [rng.choices(tags, k=rng.randrange(12)) for _ in range(500)]
    predicted = [[rng.choice([tag, tag, rng.choice(tags)]) for tag in each] for each in truth]
    for ours, theirs in zip(truth, readable(truth), strict=True):
        spans = [(start, last + 1) for _, start, last in get_entities(theirs)]
        assert [entity[1:] for entity in find_entities(ours)] == spans
    overall, by_type = entity_scores(map(find_entities, truth), map(find_entities, predicted))
    report = classification_report(readable(truth), readable(predicted), output_dict=True)
    for name, scores in {"micro avg": overall, **by_type}.items():
        expected = report["_" if name == "entity" else name]
        expected["f1"] = expected["f1-score"]
        assert scores == pytest.approx({key: expected[key] for key in scores}, abs=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_words_get_the_tokens_of_transformers(model):
    folder = tokenizer_folder(model)
    for sentence in SENTENCES:
        words = Words.encode(load_tokenizer(folder), [sentence])
        inputs, firsts = their_tokens(folder, sentence)
        assert words.ids[0].tolist() == inputs["input_ids"][0, 1:-1].tolist()
        assert (words.firsts[0] + 1).tolist() == firsts


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_our_model_opens_in_transformers(small_model, tmp_path, family):
    from transformers import pipeline

    source = {"init_checkpoint": small_model}
    if family == "modernbert":
        source = {"bert_config_file": "modern-tiny", "vocab_file": small_model / "vocab.txt"}
    sentence = "Ann B-PER\nworks O\nin O\nOslo B-LOC\n. O\n\nbob@rome.org B-MAIL\nfilms O\n\n"
    (tmp_path / "train").write_text(sentence * 8)
    flags = {"eval_share": 0, "num_train_epochs": 40, "learning_rate": 3e-3, "max_seq_length": 64}
    ours = bert.Tagger.train(tmp_path / "train", output_dir=tmp_path / "out", **source, **flags)
    folder = str(tmp_path / "out/model")
    theirs = pipeline("token-classification", folder, aggregation_strategy="first")
    for text, count in ("Ann works in Oslo.", 2), ("bob@rome.org films", 1):
        found = [(e.type, e.start, e.end, e.score) for e in ours.predict(text).entities]
        assert len(found) == count
        assert found == [
            (e["entity_group"], e["start"], e["end"], pytest.approx(e["score"], abs=1e-4))
            for e in theirs(text)
        ]


def test_a_hub_head_predicts_with_its_own_tags(tmp_path):
    model = "dslim/bert-base-NER"
    assert_transformers_agrees(model, tag(tmp_path, init_checkpoint=model))
