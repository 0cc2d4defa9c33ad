import gzip
import json
import logging
import random
import string
from pathlib import Path

import numpy as np
import pytest

from bert.corpus.cache import open_cache
from bert.corpus.documents import MAX_DOCUMENT_CHARACTERS, Corpus, CorpusOptions
from bert.corpus.permutation import permute
from bert.corpus.sentences import MAX_SENTENCE_CHARACTERS, split_sentences
from bert.errors import UserError
from bert.text.wordpiece import wordpiece_tokenizer

DOCUMENTS = [
    ["The tide rose.", "Boats left."],
    ["下雨了。", "我们回家。"],
    ["It is late.", "Go home!"],
]
LAYOUTS = {
    "sentences": "\n \n\n".join("\n".join(lines) for lines in DOCUMENTS),
    "paragraphs": "\n\n".join(" ".join(lines) for lines in DOCUMENTS),
    "documents": "".join(" ".join(lines) + "\n" for lines in DOCUMENTS) + "\n",
    "wiki": "".join(f'<doc id="1" title="a > b">\n{a}\n\n{b}\n</doc>\n' for a, b in DOCUMENTS),
    "json": "".join(json.dumps({"text": "\n\n".join(lines)}) + "\n" for lines in DOCUMENTS),
}
PIECES = ["[UNK]", "[CLS]", "[SEP]", ".", *string.ascii_lowercase]
TOKENIZER = wordpiece_tokenizer(PIECES, lower_case=True)


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return str(path)


def visible(texts):
    return "".join("".join(texts).split())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("as_on_windows_and_gzipped", [False, True])
def test_every_layout_gives_the_same_sentences(tmp_path, caplog, layout, as_on_windows_and_gzipped):
    if as_on_windows_and_gzipped:
        data = LAYOUTS[layout].replace("\n", "\r\n").encode("utf-8-sig")
        (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    else:
        write(tmp_path / "a", LAYOUTS[layout])
    with caplog.at_level(logging.INFO, "bert"):
        assert list(map(split_sentences, Corpus(str(tmp_path)))) == DOCUMENTS
    assert "Read 3 documents" in caplog.text


def test_the_end_of_a_file_ends_a_document(tmp_path):
    write(tmp_path / "a", "One.\nTwo.")
    write(tmp_path / "b", "Three.\nFour.\n")
    assert list(Corpus(f"{tmp_path}/*")) == ["One.\nTwo.", "Three.\nFour."]


def test_a_table_gives_its_column_of_texts(tmp_path):
    (tmp_path / "a.csv").write_text('id;Text;label\n1;"One.\nTwo.";x\n2;Three.;y\n')
    assert list(Corpus(str(tmp_path / "a.csv"))) == ["One.\nTwo.", "Three."]
    with pytest.raises(UserError, match=r"line 2: .*\(id, Text, label\).*--text_column"):
        list(Corpus(str(tmp_path / "a.csv"), CorpusOptions(text_column="body")))


@pytest.mark.parametrize("header", ["id,Body", '"body";"id"', "id\tbody"])
def test_a_table_under_another_name_is_not_learnt_as_text(tmp_path, header):
    options = CorpusOptions(text_column="body")
    with pytest.raises(UserError, match=r"a\.txt starts with a table's header"):
        Corpus(write(tmp_path / "a.txt", f"{header}\n1,One."), options)
    assert list(Corpus(write(tmp_path / "b.txt", "Well, my body."), options)) == ["Well, my body."]


def test_options_override_what_a_file_looks_like(tmp_path):
    path = write(tmp_path / "a", "One.\nTwo.")
    assert list(Corpus(path, CorpusOptions(corpus_format="lines"))) == ["One.", "Two."]
    (tmp_path / "a").write_bytes('{"body": "Café"}\n{"body": null}'.encode("cp1252"))
    assert list(Corpus(path, CorpusOptions(text_column="body", encoding="cp1252"))) == ["Café"]


@pytest.mark.parametrize("text", ["A line.\n" * 40_000, "word " * 60_000, "字" * 300_000], ids=len)
def test_a_file_without_blank_lines_comes_in_bounded_parts(tmp_path, text):
    parts = list(Corpus(write(tmp_path / "a", text)))
    assert max(map(len, parts)) <= MAX_DOCUMENT_CHARACTERS
    sentences = [sentence for part in parts for sentence in split_sentences(part)]
    assert max(map(len, sentences)) <= MAX_SENTENCE_CHARACTERS
    assert visible(sentences) == visible(text)


def test_splitting_loses_no_character():
    draw = random.Random(0)
    for _ in range(500):
        text = "".join(draw.choices('aB .?!。"\n\r\0\u0301\u2028😀猫', k=draw.randrange(60)))
        assert visible(split_sentences(text)) == visible(text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a", " \n\n", "no text"),
        ("a", '{"text": "A"}\n{"body": "B"}', r"line 2: .*\(body\).*--text_column"),
        ("a", '{"text": 7}', "line 1: .* 7, which is not text"),
        ("a.json", '["A", "B"]', "line 1: item 1 of the array"),
    ],
)
def test_bad_files_are_named(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        list(Corpus(write(tmp_path / name, text)))


def test_the_cache_holds_every_document_and_sentence(tmp_path, monkeypatch):
    monkeypatch.setattr("bert.corpus.cache._BATCH_CHARACTERS", 200)
    draw = random.Random(0)
    documents = [
        [draw.choices(range(4, 30), k=draw.randint(1, 9)) for _ in range(draw.randint(1, 5))]
        for _ in range(100)
    ]
    texts = ["\n".join(" ".join(TOKENIZER.tokens(row)) for row in rows) for rows in documents]
    corpus = Corpus(write(tmp_path / "a", "\n\u200b\n\n\u200b\n\n".join(texts)))  # no tokens there
    cache = open_cache(corpus, TOKENIZER, str(tmp_path / "cache"), workers=2)

    def rows_between(bounds):
        return [row.tolist() for row in cache.read(bounds[:-1], np.diff(bounds))]

    sentences = [row for rows in documents for row in rows]
    assert rows_between(cache.sentence_bounds[:]) == sentences
    assert rows_between(cache.document_bounds[:]) == [np.hstack(d).tolist() for d in documents]
    assert np.diff(cache.document_sentences[:]).tolist() == list(map(len, documents))
    assert cache.token_counts.tolist() == np.bincount(np.hstack(sentences)).tolist()


def test_the_cache_is_reused_only_for_the_same_text_and_tokenizer(tmp_path):
    def open_for(name, text, tokenizer=TOKENIZER):
        return open_cache(Corpus(write(tmp_path / name, text)), tokenizer, f"{tmp_path}/cache", 1)

    first = open_for("a", "a b.")
    ids = Path(first.ids.path)
    inode = ids.stat().st_ino
    assert open_for("copy", "a b.").fingerprint == first.fingerprint
    assert ids.stat().st_ino == inode
    assert open_for("a", "a c.").fingerprint != first.fingerprint
    assert (
        open_for("a", "a b.", wordpiece_tokenizer(PIECES, False)).fingerprint != first.fingerprint
    )
    ids.write_bytes(ids.read_bytes()[:-1])
    with pytest.raises(UserError, match="cut short"):
        open_for("a", "a b.")


def test_a_failure_leaves_no_cache(tmp_path):
    corpus = Corpus(write(tmp_path / "a", '{"text": "a"}\n{"text": broken}'))
    with pytest.raises(UserError, match="line 2"):
        open_cache(corpus, TOKENIZER, str(tmp_path / "cache"), workers=2)
    assert not list(tmp_path.glob("cache/*/*"))


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000])
def test_a_permutation_holds_every_item_once(size):
    order = permute(np.arange(size), size, seed=size)
    assert sorted(order) == list(range(size))
    assert permute(np.arange(size)[::-3], size, seed=size).tolist() == order[::-3].tolist()


def test_a_permutation_mixes():
    order = permute(np.arange(20_000), 20_000, seed=0)
    assert abs(np.corrcoef(order, np.arange(20_000))[0, 1]) < 0.03
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.03
