"""The predictors, beside `BertModel`'s states with each head worked out in numpy."""

import dataclasses
import functools
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import CONFIG, VOCABULARY, WORDS, read_json_lines, run_bert
from scipy.special import expit, softmax

import bert
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.inference import predictor
from bert.nn.layers import named_weights
from bert.text.loading import load_tokenizer
from bert.text.words import split_words

CLASSES = {"entities": "Tagger", "squad": "QuestionAnswerer", "pretrained": "MaskFiller"}
CLASSES |= {"encoder": "Embedder", "reviews": "Classifier", "ranker": "Classifier"}


@pytest.fixture(scope="module")
def load(models):
    def load(name, **settings):
        return getattr(bert, CLASSES.get(name, "Classifier")).load(models / name, **settings)

    return functools.cache(load)


@pytest.fixture(scope="module")
def encode(small_model):
    """The outputs for tokens that are typed out, such as "a film ##s [SEP] good"."""
    model = bert.BertModel.from_pretrained(small_model)

    def encode(text):
        tokens = ["[CLS]", *text.split(), "[SEP]"]
        types = np.arange(len(tokens)) > tokens.index("[SEP]")
        output = model([[VOCABULARY.index(token) for token in tokens]], token_type_ids=types[None])
        return output.pooled_output[0].numpy(), output.sequence_output[0].numpy()

    return encode


def dense(folder, name, values):
    checkpoint = open_checkpoint(folder)
    return values @ checkpoint.read(f"{name}/kernel") + checkpoint.read(f"{name}/bias")


def sentences(count, seed=0, most=40):
    rng, words = random.Random(seed), [word for word in WORDS.split() if "#" not in word]
    return [" ".join(rng.choices(words, k=rng.randrange(1, most))) for _ in range(count)]


def assert_close(ours, theirs):
    """For results, and for nests of lists and dicts."""
    ours, theirs = (vars(x) if dataclasses.is_dataclass(x) else x for x in (ours, theirs))
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    else:
        assert ours == (theirs if isinstance(ours, str) else pytest.approx(theirs, abs=1e-5))


def test_a_classifier_uses_the_casing_length_and_labels_of_training(load, models, encode, caplog):
    results = load("reviews").predict(["A GOOD Film", "", "bad " * 99, "good " * 50])
    tokens = ["a good film", "", "bad " * 22, "good " * 22]
    for result, text in zip(results, tokens, strict=True):
        expected = softmax(dense(models / "reviews", "classifier", encode(text)[0]))
        assert_close(result.scores, dict(zip(["bad", "fine", "good"], expected, strict=True)))
        assert result.scores[result.label] == result.score == max(result.scores.values())
    load("reviews").predict("bad " * 99)
    assert caplog.text.count("101 tokens is cut to 24") == 1
    assert json.loads(json.dumps(dataclasses.asdict(results[0]))) == vars(results[0])


def test_several_labels(load, models, encode):
    expected = expit(dense(models / "topics", "classifier", encode("a trip")[0]))
    result = load("topics").predict("a trip")
    assert_close(list(result.scores.values()), expected)
    assert result.label == np.array(["film", "meal", "trip"])[expected > 0.5].tolist()


def test_pairs_come_in_any_form(load, models, encode):
    ranker, passages = load("ranker"), ["ann lives in oslo", "a meal"]
    pooled = [encode(f"who [SEP] {passage}")[0] for passage in passages]
    expected = dense(models / "ranker", "classifier", np.array(pooled))[:, 0]
    for results in (
        ranker.predict([("who", passages[0]), ["who", passages[1]]]),
        ranker.predict("who", iter(passages)),
        ranker.predict(np.array(["who", "who"]), passages),
        ranker.predict(np.array([["who", passage] for passage in passages])),
        [ranker.predict("who", passage) for passage in passages],
    ):
        assert_close([result.label for result in results], expected)


def test_windows_read_the_end_of_a_text(load):
    texts = ["the " * 60 + "good", "the " * 60 + "bad"]
    cut, read = load("reviews").predict(texts), load("reviews", long_text="windows").predict(texts)
    assert cut[0].score == pytest.approx(cut[1].score, abs=1e-6)
    assert read[0].score != pytest.approx(read[1].score, abs=1e-4)


def test_words_are_split_as_bert_does_with_their_offsets():
    text = "\ufeff😀 Zu\u0308rich's\u00a0北京 \u200b\ud83d co\u00adop."
    words, offsets = split_words(text)
    assert words == ["😀", "Zu\u0308rich", "'", "s", "北", "京", "co\u00adop", "."]
    assert [text[start:end] for start, end in offsets] == words


def test_a_tagger_reads_each_words_first_token(load, models, encode):
    text, labels = " Ann's  films, 北京", np.array(["O", "B-PER", "I-PER", "B-LOC"])
    states = encode("ann ' s film ##s , 北 京")[1][[1, 2, 3, 4, 6, 7, 8]]
    scores = softmax(dense(models / "entities", "tagger", states), axis=1)
    result, blank = load("entities").predict([text, " "])
    assert result.tags == labels[scores.argmax(1)].tolist()
    assert result.entities
    starts, ends = np.array(result.offsets).T
    for entity in result.entities:
        assert entity.text == text[entity.start : entity.end]
        own = (starts >= entity.start) & (ends <= entity.end)
        assert_close(entity.score, scores.max(1)[own].mean())
    assert blank == load("entities").predict("") == type(blank)([], [], [], [])


def test_an_answer_is_the_best_span(load, models, encode):
    words = ["ann", "lives", "in", "paris"]
    states = encode("where ? [SEP] " + " ".join(words))[1][4:-1]
    starts, ends = dense(models / "squad", "span", states).T
    spans = {(a, b): starts[a] + ends[b] for a in range(4) for b in range(a, 4)}
    first, last = max(spans, key=spans.get)
    context = "  Ann lives in PARIS"
    result = load("squad").predict("Where?", context)
    assert result.answer.lower().split() == words[first : last + 1]
    assert result.answer == context[result.start : result.end]
    assert_close(
        [each.score for each in result.candidates], -np.sort(-softmax([*spans.values()]))[:5]
    )
    assert load("squad").predict("Where?", "").answer == ""
    shy = load("squad", version_2_with_negative=True, null_score_diff_threshold=-99)
    assert shy.predict("Where?", context).answer == ""


def test_each_mask_gets_the_likeliest_words(load, models, encode):
    folder, text = models / "pretrained", "[MASK] lives in [MASK]s [SEP]"
    states = encode("[MASK] lives in [MASK] s [UNK] s ##e ##p [UNK]")[1][[1, 4]]
    read, hidden = open_checkpoint(folder).read, dense(folder, "masked_lm/dense", states)
    hidden *= (1 + np.tanh((2 / np.pi) ** 0.5 * (hidden + 0.044715 * hidden**3))) / 2
    hidden = (hidden - hidden.mean(1, keepdims=True)) / hidden.std(1, keepdims=True)
    hidden = hidden * read("masked_lm/norm/gamma") + read("masked_lm/norm/beta")
    expected = softmax(hidden @ read("embeddings/words").T + read("masked_lm/bias"), axis=1)
    blank, result = load("pretrained").predict(["", text])
    assert blank.masks == load("pretrained").predict("").masks == []
    assert [(mask.start, mask.end) for mask in result.masks] == [(0, 6), (16, 22)]
    assert result.words == [VOCABULARY[index] for index in expected.argmax(1)]
    for mask, row in zip(result.masks, expected, strict=True):
        best = [{"word": VOCABULARY[i], "score": row[i], "id": i} for i in np.argsort(-row)[:5]]
        assert_close(mask.candidates, best)


def test_a_mask_past_the_length_is_read_in_a_window(load):
    long, its_end = load("pretrained").predict(["the " * n + "good [MASK]" for n in (42, 20)])
    assert_close(long.masks[0].candidates, its_end.masks[0].candidates)


@pytest.mark.parametrize("name", ["reviews", "entities", "squad", "pretrained", "encoder"])
def test_neither_the_batch_nor_other_threads_change_a_result(load, name, monkeypatch):
    model, inputs = load(name), sentences(24)
    if name == "squad":
        inputs = list(zip(sentences(24, 1, most=6), inputs, strict=True))
    elif name == "pretrained":
        inputs = [f"{text} [MASK] ." for text in inputs]
    together = model.predict(inputs)
    with ThreadPoolExecutor(4) as threads:
        assert_close([one for (one,) in threads.map(model.predict, zip(inputs))], together)
    monkeypatch.setattr(predictor, "CHUNK_INPUTS", 5)
    assert_close(model.predict(reversed(inputs))[::-1], together)
    assert model.predict([]) == []


def test_a_new_length_traces_nothing(load, monkeypatch):
    model = load("encoder")
    monkeypatch.setattr(type(model.task), "call", None)
    assert model.embed(["a " * length for length in (1, 7, 126)]).shape == (3, 32)


def test_one_long_text_traces_nothing_and_gets_the_vector_that_a_batch_would(
    small_model, tmp_path, monkeypatch
):
    sizes = CONFIG | {"model_type": "modernbert", "max_position_embeddings": 1024}
    model = bert.BertModel(bert.BertConfig(**sizes | {"type_vocab_size": 0}))
    files = load_tokenizer(small_model).files()
    write_model(str(tmp_path), model.config, dict(named_weights(model)), None, files)
    embedder, texts = bert.Embedder.load(tmp_path), ["a good film " * 200, "a bad meal " * 250]
    with monkeypatch.context() as patch:
        patch.setattr("tensorflow.function", None)
        alone = embedder.embed(texts[0])
    np.testing.assert_allclose(alone, embedder.embed(texts)[0], atol=1e-5)


def test_a_stream_reads_only_a_chunk_ahead(load, monkeypatch):
    monkeypatch.setattr(predictor, "CHUNK_INPUTS", 5)
    texts = iter(sentences(20))
    next(load("reviews").stream(texts))
    assert len(list(texts)) == 15


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("reviews", [["good", None]], "index 1 holds None"),
        ("reviews", [[float("nan")]], "index 0 holds nan"),
        ("reviews", [{"text": "good"}], "not dict"),
        ("reviews", [b"good"], "not bytes"),
        ("reviews", ["good", "bad"], "takes single texts"),
        ("ranker", [[("a", "b", "c")]], "a pair has two"),
        ("ranker", [["a", "b"], ["c"]], "differ in number"),
        ("squad", ["who?"], "takes pairs"),
        ("entities", ["ann", "bob"], "takes single texts"),
        ("pretrained", ["a good film"], r"no \[MASK\]"),
    ],
)
def test_inputs_that_a_model_cannot_take(load, name, inputs, message):
    with pytest.raises(bert.UserError, match=message):
        load(name).predict(*inputs)


@pytest.mark.parametrize("name", ["Classifier", "Tagger", "QuestionAnswerer", "MaskFiller"])
def test_a_model_without_the_head_is_refused(small_model, name):
    with pytest.raises(bert.UserError, match="would be random"):
        getattr(bert, name).load(small_model)


def test_a_run_predicts_the_same_in_every_way(small_model, tmp_path):
    texts, run, table = sentences(30), tmp_path / "run", tmp_path / "rows.csv"
    rows = "".join(f"{text},{'good' in text}\n" for text in texts)
    table.write_text(f"body,label\n{rows}")
    flags = {"train_file": table, "predict_file": table, "eval_share": 0, "num_train_epochs": 2}
    flags |= {"init_checkpoint": small_model, "max_seq_length": 16, "precision": "float32"}
    run_bert("run_classifier", "--do_train", "--do_predict", output_dir=run, **flags)
    expected = read_json_lines(run / "predictions.jsonl")
    for source in run, next(run.glob("model.ckpt-*.index")):
        assert_close(bert.Classifier.load(source).predict(texts), expected)
    run_bert("predict", init_checkpoint=run, input_file=table, output_file=tmp_path / "out.jsonl")
    for row, wanted in zip(read_json_lines(tmp_path / "out.jsonl"), expected, strict=True):
        assert_close({key: row[key] for key in wanted}, wanted)


def test_lists_of_words_get_the_tags_of_do_predict(load, models, tmp_path):
    words = [["U.N.", "\u200b", "don't"], *(text.split() for text in sentences(5))]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"words": w}) + "\n" for w in words))
    flags = {"init_checkpoint": models / "entities", "predict_file": tmp_path / "in.jsonl"}
    run_bert("run_tagger", "--do_predict", output_dir=tmp_path, **flags)
    expected = read_json_lines(tmp_path / "predictions.jsonl")
    for result, wanted in zip(load("entities").predict(words), expected, strict=True):
        assert_close({key: vars(result)[key] for key in wanted}, wanted)


def test_answers_are_those_of_do_predict(load, models, tmp_path):
    pairs = list(zip(sentences(6, 1, most=12), sentences(6, most=80), strict=True))
    paragraphs = [{"context": c, "qas": [{"id": q, "question": q}]} for q, c in pairs]
    (tmp_path / "in.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}, indent=1))
    model, path = models / "squad", tmp_path / "in.json"
    run_bert(
        "run_squad", "--do_predict", init_checkpoint=model, predict_file=path, output_dir=tmp_path
    )
    run_bert("predict", init_checkpoint=model, input_file=path, output_file=tmp_path / "out.jsonl")
    expected = json.loads((tmp_path / "nbest_predictions.json").read_text())
    rows = read_json_lines(tmp_path / "out.jsonl")
    for result, row in zip(load("squad").predict(pairs), rows, strict=True):
        best = [[c["text"], c["probability"], c["start"], c["end"]] for c in expected[row["id"]]]
        assert_close([dataclasses.astuple(each) for each in result.candidates], best[:5])
        assert_close(result.candidates, row["candidates"])


@pytest.mark.parametrize(
    "setting", [{"max_seq_length": "64"}, {"score_unit": 0}, {"columns": {"text": "a"}}]
)
def test_a_setting_of_another_shape_is_named(models, tmp_path, setting):
    path = shutil.copytree(models / "reviews", tmp_path / "model") / "config.json"
    config = json.loads(path.read_text())
    config["bert_toolkit"]["settings"] |= setting
    path.write_text(json.dumps(config))
    with pytest.raises(bert.UserError, match=f"settings are not valid.*{next(iter(setting))}"):
        bert.Classifier.load(path.parent)
