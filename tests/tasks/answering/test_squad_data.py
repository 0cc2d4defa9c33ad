"""Reading, labelling, decoding and scoring, none of which needs a model."""

import json
import random

import numpy as np
import pytest
import tokenizers
from conftest import LETTERS, VOCABULARY

from bert.errors import UserError
from bert.files.squad import Gold, Question, Squad, read_squad
from bert.tasks.answering.decoding import Rules, decode
from bert.tasks.answering.labels import check_answers, label_windows
from bert.tasks.answering.metrics import best_thresholds, measure
from bert.tasks.answering.windows import SpanSettings, make_windows
from bert.text.loading import load_tokenizer
from bert.text.wordpiece import wordpiece_tokenizer

WORDPIECE = wordpiece_tokenizer(VOCABULARY, lower_case=True)


def read(tmp_path, *entries, **top):
    paragraph = {"context": "ann lives in rome", "qas": entries}
    path = tmp_path / "squad.json"
    path.write_text(json.dumps({**top, "data": [{"paragraphs": [paragraph]}]}))
    return read_squad(str(path))


def entry(name="a", **fields):
    return {"id": name, "question": "where?", **fields}


def question(context, *answers, name="q"):
    return Question(name, "who?", context, tuple(Gold(*answer) for answer in answers))


def windows_of(questions, tokenizer=WORDPIECE, length=64, stride=8):
    settings = SpanSettings(max_seq_length=length, doc_stride=stride, max_query_length=6)
    return make_windows(
        tokenizer, [q.text for q in questions], [q.context for q in questions], settings
    )


def labelled(questions, abstains=False, verbose=False, **layout):
    squad = Squad("train.json", questions, True, abstains)
    return label_windows(windows_of(questions, **layout), squad, abstains, verbose)


def answers_by_labels(windows):
    """The answers of a model that has learnt its labels."""
    logits = windows.examples().targets["span"].labels
    return [each.answer for each in decode(windows, logits, Rules(null_threshold=1e-3))]


@pytest.fixture(scope="module")
def byte_level(tmp_path_factory):
    """As RoBERTa's: two separators, tokens for spaces, and several tokens for one character."""
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(["ann lives in rome"] * 3, special_tokens=["<s>", "</s>"])
    backend.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    folder = tmp_path_factory.mktemp("byte_level")
    backend.save(str(folder / "tokenizer.json"))
    return load_tokenizer(str(folder))


def test_reader_takes_numbers_and_text_for_each_other(tmp_path):
    answers = [{"text": 1990, "answer_start": "4"}, {"text": "rome", "answer_start": 13.0}]
    squad = read(tmp_path, entry(7, answers=answers, is_impossible="false"))
    assert squad.questions == [("7", "where?", "ann lives in rome", (("1990", 4), ("rome", 13)))]
    assert not squad.is_version_2


def test_reader_tells_no_answer_from_no_label(tmp_path):
    squad = read(
        tmp_path,
        entry("a", answers=[{"text": "rome", "answer_start": 13}]),
        entry("b", answers=[]),
        entry("c", is_impossible=True),
        entry("d"),
        entry("e", answers=[{"text": "", "answer_start": -1}]),
    )
    assert [q.answers for q in squad.questions[1:]] == [(), (), None, None]
    assert squad.is_version_2


@pytest.mark.parametrize("version", ["1.1", "v2.0"])
def test_empty_answers_throughout_are_placeholders(tmp_path, version):
    squad = read(tmp_path, entry(answers=[]), version=version)
    assert (squad.is_labelled, squad.is_version_2) == (False, version == "v2.0")
    assert squad.questions[0].answers is None


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry(), entry()], r'qas\[1\]: the id "a" is used twice'),
        ([{"id": "a"}], r'data\[0\].paragraphs\[0\].qas\[0\]: "question" is missing'),
        (["where?"], '"question" is missing'),
        ([entry(answers="rome")], "\"answers\" must be a list, not 'rome'"),
        ([entry(answers=[{"text": "a", "answer_start": 1.5}])], "must be a whole number"),
        ([entry(is_impossible="perhaps")], "must be true or false"),
        ([], "has no questions"),
    ],
)
def test_reader_names_the_fault(tmp_path, entries, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, *entries)


@pytest.mark.parametrize(
    ("context", "answers", "start", "end"),
    [
        ("北京，我住在北京。", [("北京", 6)], 6, 8),
        ("1-2-1", [("1", 4)], 4, 5),
        ("ann ☃ bob", [("☃ bob", 4)], 4, 9),
        ("in Rome\u3000or\u200b Oslo!", [("Rome\u3000or\u200b Oslo", 3)], 3, 16),
        ("in 10\xa0000 a", [("10\xa0000", 3)], 3, 9),
        ("in 10\xa0000 a", [("10 000", 3)], 3, 9),
        ("a Cafe\u0301 b", [("Cafe\u0301", 2)], 2, 7),
        ("ann and bob and ann", [("ann", 13)], 16, 19),
        ("ann and bob and ann", [("ann", 3)], 0, 3),
        ("ann and bob", [(" bob ", 7)], 8, 11),
        ("ann and bob", [("cara", 0), ("ann", 5), ("bob", 8), ("and", 4)], 8, 11),
    ],
)
@pytest.mark.parametrize("kind", ["wordpiece", "byte_level"])
def test_labels_decode_to_the_answer_at_its_place(byte_level, kind, context, answers, start, end):
    tokenizer = WORDPIECE if kind == "wordpiece" else byte_level
    (found,) = answers_by_labels(labelled([question(context, *answers)], tokenizer=tokenizer))
    assert (found.text, found.start, found.end) == (context[start:end], start, end)


@pytest.mark.parametrize("seed", range(3))
def test_each_window_is_labelled_with_the_answer_if_it_holds_it(seed):
    generator, questions, spans = random.Random(seed), [], []
    for _ in range(20):
        words = generator.sample(LETTERS, generator.randint(1, 36))
        first = generator.randrange(len(words))
        spans.append(words[first : first + generator.randint(1, 4)])
        questions.append(question(" ".join(words), (" ".join(spans[-1]), 2 * first)))
    windows = labelled(questions, length=16, stride=5)
    assert set(windows.question) == set(range(20))
    for row, ids, (start, end) in zip(
        windows.question, windows.examples().ids, windows.labels, strict=True
    ):
        tokens = WORDPIECE.tokens(ids)
        assert tokens[:4] == ["[CLS]", "who", "?", "[SEP]"] and len(tokens) <= 16
        holds = set(spans[row]) <= set(tokens)
        assert tokens[start : end + 1] == (spans[row] if holds else ["[CLS]"])


def test_unusable_questions_are_totalled_with_their_ids(caplog):
    long = " ".join(LETTERS)
    questions = [
        *(question("ann", ("bob", 0), name=f"absent{n}") for n in range(7)),
        question("a \u200b b", ("\u200b", 2), name="invisible"),
        question(long, (long, 0), name="long"),
        question("ann", name="impossible"),
        question("", ("bob", 0), name="empty"),
        question("ann bob", ("bob", 2), name="moved"),
        question("ann", ("ann", 0)),
    ]
    assert list(labelled(questions, length=16).question) == [11, 12]
    assert "8 of 13 questions are left out, as the answer is not in the context" in caplog.text
    assert all(f": {name}." in caplog.text for name in ("invisible", "long", "impossible", "moved"))
    assert "absent6" not in caplog.text
    assert list(labelled(questions, abstains=True, verbose=True, length=16).question) == [9, 11, 12]
    assert "absent6" in caplog.text
    with pytest.raises(UserError, match="no question with an answer"):
        labelled(questions[:7])


def test_a_file_is_refused_if_most_of_its_answers_cannot_be_learnt():
    good, absent = question("ann", ("ann", 0)), question("ann", ("Bob", 0), name="q7")
    check_answers(Squad("a.json", [good, absent], True, False))
    with pytest.raises(UserError, match=r'a\.json: 2 of 3 answers .* "Bob" for question "q7"'):
        check_answers(Squad("a.json", [good, absent, absent, *[question("ann")] * 5], True, True))
    long = question(" ".join(LETTERS), (" ".join(LETTERS), 0))
    with pytest.raises(UserError, match="only 1 of 3 answers fit in a window"):
        labelled([good, long, long], length=16)


@pytest.mark.parametrize("kind", ["uncased", "cased", "byte_level"])
def test_no_answer_starts_or_ends_inside_a_character(byte_level, kind):
    pieces = [*VOCABULARY, "##\u0301", "##\u0308"]
    tokenizer = wordpiece_tokenizer(pieces, lower_case=kind == "uncased")
    characters = ["a", " ", "e\u0301", "o\u0308\u0301", "北\ufe00", "!\u0301", "\u0915\u093f"]
    characters += ["\u1112\u1161\u11ab", "👍🏽", "👩\u200d🔬", "🇳🇴", "\ud83c"]
    generator = np.random.default_rng(0)
    texts = [generator.choice(characters, 12).tolist() for _ in range(20)]
    questions = [question("".join(text)) for text in texts]
    windows = windows_of(questions, byte_level if kind == "byte_level" else tokenizer)
    ids = windows.examples().ids
    logits = ids.with_values(generator.normal(size=(len(ids.values), 2)))
    for text, prediction in zip(texts, decode(windows, logits, Rules()), strict=True):
        bounds = set(np.cumsum([0, *map(len, text)]))
        for each in prediction.candidates:
            assert {each.start, each.end} <= bounds
            assert each.text == "".join(text)[each.start : each.end] != ""


def test_an_answer_keeps_an_accent_that_is_a_token_of_its_own():
    tokenizer = wordpiece_tokenizer([*VOCABULARY, "##\u0301"], lower_case=False)
    windows = labelled([question("🎉 by rene\u0301 in", ("rene", 5))], tokenizer=tokenizer)
    (found,) = answers_by_labels(windows)
    assert (found.text, found.start, found.end) == ("rene\u0301", 5, 10)


def test_the_fingerprint_follows_the_labels():
    one, same, other = (labelled([question("a a", ("a", start))]) for start in (0, 0, 2))
    assert one.fingerprint == same.fingerprint != other.fingerprint


def every_span(windows, logits, row, longest):
    """The texts of a question's spans, best first, and its null odds, by trying everything."""
    own = np.flatnonzero(windows.question == row)
    words, spans = windows.contexts[row].split(), []

    def centrality(window, word):
        left, length = word - windows.starts[window], windows.lengths[window]
        return min(left, length - 1 - left) + length / 100 if 0 <= left < length else -1

    for window in own:
        start, values = windows.starts[window], logits[window][4:-1]
        for i in range(len(values)):
            if window == max(own, key=lambda other: centrality(other, start + i)):
                for j in range(i, min(i + longest, len(values))):
                    text = " ".join(words[start + i : start + j + 1])
                    spans.append((values[i, 0] + values[j, 1], text))
    spans.sort(reverse=True)
    null = min(logits[window][0].sum() for window in own)
    return list(dict.fromkeys(text for _, text in spans)), null - spans[0][0]


@pytest.mark.parametrize(("n_best", "longest"), [(1, 1), (1, 30), (5, 3), (1000, 4)])
def test_decoding_equals_a_search_of_every_span(n_best, longest):
    generator = np.random.default_rng(n_best)
    contexts = [" ".join(generator.choice(list(LETTERS), n)) for n in (1, 40, 7, 25, 12)]
    windows = windows_of([question(context) for context in contexts], length=16, stride=4)
    ids = windows.examples().ids
    logits = ids.with_values(generator.normal(size=(len(ids.values), 2)))
    predictions = list(decode(windows, logits, Rules(n_best, longest, null_threshold=-3)))
    assert len(predictions) == len(contexts)
    for row, (answer, candidates, odds) in enumerate(predictions):
        texts, expected_odds = every_span(windows, logits, row, longest)
        assert [each.text for each in candidates if each.text] == texts[:n_best]
        assert odds == pytest.approx(expected_odds)
        assert answer.text == ("" if odds > -3 else texts[0])
        assert all(each.text == contexts[row][each.start : each.end] for each in candidates)
        scores = np.exp([each.start_logit + each.end_logit for each in candidates])
        assert len(scores) == len(texts[:n_best]) + 1 and all(np.diff(scores) <= 0)
        assert [each.probability for each in candidates] == pytest.approx(scores / scores.sum())


@pytest.mark.parametrize("threshold", [None, 0.0, 1e9])
@pytest.mark.parametrize("contexts", [[""], ["", "ann", " \u200b"]])
def test_no_span_gives_the_empty_answer_and_finite_odds(contexts, threshold):
    windows = windows_of([question(context) for context in contexts])
    logits = windows.examples().targets["span"].labels
    predictions = list(decode(windows, logits, Rules(null_threshold=threshold)))
    for answer, candidates, odds in predictions[::2]:
        assert (answer.text, answer.probability, candidates) == ("", 1, [answer])
        assert np.isfinite(odds)


@pytest.mark.parametrize(
    ("context", "golds", "answer", "exact", "f1"),
    [
        ("a b", ["The  Eiffel Tower."], "eiffel tower", 1, 1),
        ("a b", ["in old Rome", "Rome"], "old Rome, Italy", 0, 2 / 3),
        ("a b", ["no no no"], "no", 0, 1 / 2),
        ("a b", ["theatre"], "atre", 0, 0),
        ("a b", ["."], "", 1, 0),
        ("it is called 北京 in China", ["北京"], "北", 0, 0),
        ("我住在北京。", ["北京"], "在北京", 0, 4 / 5),
        ("我读《战国3》。", ["战国3"], "《战国3》", 1, 1),
        ("私はパンダです", ["パンダ"], "パン", 0, 4 / 5),
    ],
)
def test_scores(context, golds, answer, exact, f1):
    metrics = measure([question(context, *((gold, 0) for gold in golds))], [answer])
    assert metrics == pytest.approx({"questions": 1, "exact_match": 100 * exact, "f1": 100 * f1})


def test_questions_without_an_answer_are_scored_apart():
    questions = [question("a b", ("ann bob", 0), (".", 0)), *[question("a b")] * 3]
    metrics = measure(questions, ["", "", "", "ann"])
    assert (metrics["f1"], metrics["has_answer_exact_match"]) == (50, 0)
    assert metrics["no_answer_f1"] == pytest.approx(200 / 3)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_threshold_gives_the_best_score(seed):
    generator = random.Random(seed)
    questions = [question("a b", *[("ann bob", 0)] * generator.randint(0, 1)) for _ in range(12)]
    spans = generator.choices(["ann", "ann bob", "cara"], k=12)
    odds = [generator.randint(-3, 3) / 10 for _ in spans]
    best = best_thresholds(questions, spans, odds)

    def at(threshold):
        pairs = zip(spans, odds, strict=True)
        return measure(questions, ["" if odd > threshold else span for span, odd in pairs])

    for name in "exact_match", "f1":
        highest = pytest.approx(max(at(threshold)[name] for threshold in [-9, *odds]))
        assert best[f"best_{name}"] == highest
        assert at(float(np.float32(best[f"best_{name}_threshold"])))[name] == highest
