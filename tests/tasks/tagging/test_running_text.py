"""Running text gives what training taught, whether that was lists of words or spans."""

import itertools
import json
import random
import re

import numpy as np
import pytest
import tokenizers
from conftest import VOCABULARY, read_json_lines, read_results, run_bert

import bert
from bert.tables.conll import Sentence
from bert.tasks.tagging.data import suited_unit
from bert.tasks.tagging.entities import Entity, complete_tags, find_entities
from bert.tasks.tagging.scheme import Scheme
from bert.tasks.tagging.units import Units
from bert.text.loading import load_tokenizer
from bert.text.wordpiece import wordpiece_tokenizer
from bert.text.words import graphemes, join_words

KANA = "アナルカトムはにさん"
PIECES = [*VOCABULARY, *KANA, *(f"##{letter}" for letter in KANA)]
QUICK = {"learning_rate": 1e-2, "num_train_epochs": 6, "eval_share": 0}


@pytest.fixture(scope="module", params=["wordpiece", "bytes"])
def tokenizer(request, tmp_path_factory):
    if request.param == "wordpiece":
        return wordpiece_tokenizer(PIECES, lower_case=True)
    trained, path = (
        tokenizers.ByteLevelBPETokenizer(),
        tmp_path_factory.mktemp("b") / "tokenizer.json",
    )
    trained.train_from_iterator([f"ann, {KANA}."], 280, 1, False, ["<s>", "</s>"])
    trained.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    trained.save(str(path))
    return load_tokenizer(str(path))


@pytest.mark.parametrize("unit", ["parts", "tokens"])
def test_spacing_around_marks_and_symbols_changes_no_token(tokenizer, unit):
    words = ["(", "ann.b@c.org", ")", "paid", "€", "6,336.96", "😀", "北京", "."]
    units = Units.encode(tokenizer, [words, "(ann.b@c.org) paid €6,336.96😀北京."], unit)
    ids, firsts = units.tokens.ids, units.tokens.firsts
    assert ids[0].tolist() == ids[1].tolist()
    assert firsts[0].tolist() == (firsts[1] - len(ids[0])).tolist()


@pytest.mark.parametrize("unit", ["parts", "tokens"])
def test_units_cover_a_text_in_whole_characters(tokenizer, unit):
    rng, letters = random.Random(0), [*KANA, *"ab1 ,北ネ", "e\u0301", "👍🏽", "น้", "서"]
    texts = ["".join(rng.choices(letters, k=rng.randrange(12))) for _ in range(200)]
    units = Units.encode(tokenizer, texts, unit)
    assert (np.diff(units.tokens.firsts.values) > 0).all()
    for text, places in zip(texts, units.places, strict=True):
        found = [letter for start, end in places for letter in graphemes(text[start:end])]
        assert found == graphemes(text.replace(" ", ""))


def test_an_unknown_letter_hides_no_others():
    units = Units.encode(wordpiece_tokenizer(PIECES, lower_case=True), ["アナネは"], "tokens")
    assert [PIECES[each] for each in units.tokens.ids.values] == ["ア", "ナ", "[UNK]", "は"]


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("Ann|left|.", "Ann left ."),
        ("NHK|の|New|York|支局", "NHKのNew York支局"),
        ("서|울| |2|0", "서울 20"),
        ("ไป|กรุงเทพ", "ไปกรุงเทพ"),
    ],
)
def test_words_are_joined_as_their_script_is_written(words, text):
    joined, offsets = join_words(words.split("|"))
    assert joined == text and [text[a:b] for a, b in offsets] == words.split("|")


@pytest.mark.parametrize(
    ("seen", "pattern"),
    [
        ("B-A I-Z", r"(O |B-(.) (I-\2 )*)*"),
        ("S-A E-Z", r"(O |S-. |B-(.) (I-\2 )*E-\2 )*"),
        ("U-A", r"(O |U-. |B-(.) (I-\2 )*L-\2 )*"),
        ("B-A M-A", r"(O |S-. |B-(.) (M-\2 )*E-\2 )*"),
    ],
)
def test_the_best_path_is_the_best_of_all_valid_ones(seen, pattern):
    labels, rng = np.array(complete_tags(seen.split())), np.random.default_rng(0)
    scheme = Scheme(labels.tolist())
    for length in 1, 2, 3:
        paths = map(list, itertools.product(range(len(labels)), repeat=length))
        valid = [path for path in paths if re.fullmatch(pattern, " ".join([*labels[path], ""]))]
        for tags in labels[valid].tolist():
            assert scheme.tags(find_entities(tags), length) == tags
        for scores in rng.normal(size=(10, length, len(labels))):
            best = max(valid, key=lambda path, own=scores: own[range(len(path)), path].sum())
            assert scheme.best_path(scores).tolist() == best


def test_spans_are_widened_and_the_longest_is_learnt():
    units = Units.encode(
        wordpiece_tokenizer(PIECES, lower_case=True), ["ann bobs in rome"], "parts"
    )
    inner, cut, whole = Entity("A", 0, 3), Entity("B", 0, 7), Entity("C", 12, 16)
    (found,) = units.align([[inner, cut, whole]])
    assert found == ([("B", 0, 2), ("C", 3, 4)], [cut], [inner])


@pytest.mark.parametrize(("others", "unit"), [(5, "tokens"), (200, "parts")])
def test_a_stray_sentence_does_not_decide_the_unit(others, unit):
    cut = Sentence([1], ["アナ"], ["B-PER"], text="アナは", offsets=[(0, 2)])
    rows = [cut, *[Sentence([2], ["Ann"], ["B-PER"])] * others]
    scheme, tokenizer = Scheme(["O", "B-PER", "I-PER"]), wordpiece_tokenizer(PIECES, True)
    assert suited_unit(tokenizer, rows, scheme) == unit


def amounts(count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        amount = f"{rng.randrange(1, 9)},{rng.randrange(100, 999)}.{rng.randrange(10, 99)}"
        words = [*rng.choices(["the", "film", "is", "ann's"], k=rng.randint(1, 3)), amount, "!"]
        yield words, [*["O"] * (len(words) - 2), "S-SUM", "O"]


def test_words_with_punctuation_are_found_whole_in_text(small_model):
    rows = [{"tokens": words, "tags": tags} for words, tags in amounts(120, 0)]
    model = bert.Tagger.train(rows, small_model, **QUICK)
    for words, tags in amounts(5, 1):
        text = " ".join(words[:-1]) + "!"
        in_words, in_text = model.predict([words, text])
        assert in_words.tags == tags
        assert (in_text.words[-2:], in_text.tags[-2:]) == (words[-2:], tags[-2:])
        assert [each.text for each in in_text.entities] == [words[-2]]


@pytest.mark.slow
@pytest.mark.parametrize("tags", [("B-PER", "O", "B-LOC"), ("NAME", "PARTICLE", "PLACE")])
def test_a_script_without_spaces_is_found_in_text(tmp_path, tags):
    rng = random.Random(0)
    kinds = dict(zip(tags, [["アナ", "トム"], ["は", "さん"], ["北京", "ルカ"]], strict=True))
    orders = [rng.sample(tags, 3) for _ in range(200)]
    rows = [{"tokens": [rng.choice(kinds[tag]) for tag in own], "tags": own} for own in orders]
    (tmp_path / "vocab.txt").write_text("\n".join(PIECES))
    config = {"vocab_size": len(PIECES), "hidden_size": 32, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "intermediate_size": 64}
    (tmp_path / "config.json").write_text(json.dumps(config))
    files = {"vocab_file": tmp_path / "vocab.txt", "bert_config_file": tmp_path / "config.json"}
    model = bert.Tagger.train(rows, **files, **QUICK)
    for row in rows[:10]:
        for result in model.predict([row["tokens"], "".join(row["tokens"])]):
            assert (result.words, result.tags) == (row["tokens"], row["tags"])


@pytest.mark.slow
def test_spans_that_end_inside_words_are_learnt_and_scored(small_model, tmp_path):
    rng, rows = random.Random(0), []
    for _ in range(150):
        before = " ".join(rng.choices(["the", "film", "is"], k=rng.randint(1, 4))) + "  "
        name, ending = rng.choice(["Ann", "Cara", "Bob"]), rng.choice(["", "s", "ly"])
        spans = [[len(before), len(before + name), "first name"]]
        rows.append({"text": f"{before}{name}{ending} in", "label": spans})
    path, out = tmp_path / "rows.jsonl", tmp_path / "out"
    path.write_text("\n".join(map(json.dumps, rows)))
    flags = {"train_file": path, "predict_file": path, "output_dir": out, "eval_share": 0.2}
    log = run_bert("run_tagger", "--do_train", init_checkpoint=small_model, **QUICK | flags)
    assert "each token gets a tag" in log and read_results(out)["eval_f1"] == 1
    for row, line in zip(rows, read_json_lines(out / "predictions.jsonl"), strict=True):
        found = [[each["start"], each["end"], each["type"]] for each in line["entities"]]
        assert {"text": line["text"], "label": found} == row
