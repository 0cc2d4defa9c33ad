import errno
import gzip
import json
import os
import random
import subprocess
import sys
import tracemalloc

import pytest

from bert.errors import UserError
from bert.files import storage, writing
from bert.files.json_files import read_json, read_json_lines
from bert.files.lines import read_lines
from bert.tables.conll import read_sentences


def write(tmp_path, data, name="file.txt"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return str(tmp_path / name)


@pytest.fixture(params=["local", "remote"])
def folder(request, tmp_path):
    """file:// takes the same way through tf.io.gfile as gs://."""
    return str(tmp_path) if request.param == "local" else f"file://{tmp_path}"


def test_files_round_trip(folder):
    data = b"a\rb\r\n" + random.Random(0).randbytes(3_000_000)
    writing.write_bytes(f"{folder}/new/a.bin", b"old")
    writing.write_bytes(f"{folder}/new/a.bin", data)
    writing.write_bytes(f"{folder}/new/empty", b"")
    assert storage.read_bytes(f"{folder}/new/a.bin") == data
    with storage.open_binary(f"{folder}/new/a.bin") as file:
        file.seek(2_000_000)
        assert file.read(5) == data[2_000_000:2_000_005]
        assert file.tell() == 2_000_005
        file.seek(-3, os.SEEK_END)
        assert file.read() == data[-3:]
    assert storage.list_dir(f"{folder}/new") == ["a.bin", "empty"]
    writing.remove(f"{folder}/new/a.bin")
    writing.remove(f"{folder}/new/a.bin")
    assert storage.list_dir(f"{folder}/new") == ["empty"]
    with pytest.raises(UserError, match=r"a\.bin: No such file"):
        storage.open_binary(f"{folder}/new/a.bin")


def test_a_limit_on_bytes(folder):
    writing.write_bytes(f"{folder}/a", b"12345")
    assert storage.read_bytes(f"{folder}/a", 5) == b"12345"
    with pytest.raises(UserError, match="over the limit of 4 bytes"):
        storage.read_bytes(f"{folder}/a", 4)


def test_a_failed_write_keeps_the_old_file(folder):
    writing.write_bytes(f"{folder}/a", b"old")
    with pytest.raises(KeyboardInterrupt), writing.atomic_writer(f"{folder}/a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert storage.read_bytes(f"{folder}/a") == b"old"
    assert storage.list_dir(folder) == ["a"]


def test_a_folder_is_replaced_or_kept_when_the_disk_is_full(folder, monkeypatch):
    writing.write_folder(f"{folder}/model", {"stale": b"0"})
    writing.write_folder(f"{folder}/model", {"a": b"1", "sub/b": b"2"}, stale=["stale"])

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="model: the disk is full"):
        writing.write_folder(f"{folder}/model", {"a": b"3"})
    assert storage.list_dir(folder) == ["model"]
    assert storage.list_dir(f"{folder}/model") == ["a", "sub"]
    assert storage.read_bytes(f"{folder}/model/a") == b"1"


def test_a_killed_writer_leaves_only_a_partial_and_needs_no_tensorflow(tmp_path):
    code = f"""
import os, sys
from bert.files import storage, writing
import bert.tables.columns, bert.tasks.classification.glue
with writing.atomic_writer({str(tmp_path / "a")!r}) as file:
    os._exit(7 + ("tensorflow" in sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 7
    assert len(os.listdir(tmp_path)) == 1
    writing.remove_partials(str(tmp_path))
    assert os.listdir(tmp_path) == []


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    writing.write_bytes(str(tmp_path / "pipe"), b"hello")
    assert os.read(reader, 10) == b"hello"
    os.close(reader)


def test_patterns(folder):
    for name in ("b.txt", "a.txt", "sub/c[1].txt", "sub/.hidden"):
        writing.write_bytes(f"{folder}/{name}", b"x")
    found = storage.expand_patterns(f"{folder}/*.txt, {folder}/sub,{folder}/sub/c[1].txt")
    assert found == [f"{folder}/{name}" for name in ("a.txt", "b.txt", "sub/c[1].txt")]
    with pytest.raises(UserError, match=r"No file matches .*\*\.gz"):
        storage.expand_patterns(f"{folder}/a.txt,{folder}/*.gz")


def test_outputs_are_checked(tmp_path):
    source = write(tmp_path, "x")
    os.symlink(source, tmp_path / "link")
    for path, cause in [("link", "both an input"), ("", "is a folder"), ("file.txt/a", "Cannot")]:
        with pytest.raises(UserError, match=cause):
            writing.check_output(str(tmp_path / path), [source])
    writing.check_output(str(tmp_path / "out"), [source])
    assert sorted(os.listdir(tmp_path)) == ["file.txt", "link"]


def test_an_unknown_scheme_is_refused():
    with pytest.raises(UserError, match="nowhere:// is not supported"):
        storage.exists("nowhere://bucket/a")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines(tmp_path, end, encoding):
    lines = ["é one", "", " two\u2028\x0c\x85 "]
    given = encoding.removesuffix("-sig")
    for final in ("", end):
        data = (end.join(lines) + final).encode(encoding)
        assert list(read_lines(write(tmp_path, data), given)) == lines
        assert list(read_lines(write(tmp_path, gzip.compress(data), "a.gz"), given)) == lines


def test_a_stray_cr_does_not_shift_lines(tmp_path):
    assert list(read_lines(write(tmp_path, "a\rb\nc\n"))) == ["a\rb", "c"]


@pytest.mark.parametrize("line", [1, 2, 745, 746, 5000])
def test_a_bad_byte_is_placed_on_its_line(tmp_path, line):
    path = write(tmp_path, "déjà vu!\n".encode() * (line - 1) + b"caf\xe9\nmore\n")
    with pytest.raises(UserError, match=rf"line {line}: .*0xe9.*--encoding"):
        list(read_lines(path, "utf-8"))
    with pytest.raises(UserError, match=r"as UTF-8\.$"):  # no flag governs a config or a vocabulary
        read_json(path)
    assert list(read_lines(path, "cp1252"))[-2] == "café"


@pytest.mark.parametrize(
    ("name", "data", "keywords", "cause"),
    [
        ("a.gz", b"plain", {}, "Not a gzipped file"),
        ("a.gz", gzip.compress(b"text\n" * 100, mtime=0)[:-9], {}, "ended before"),
        ("a", "text\n".encode("utf-16-le"), {"encoding": "utf-8"}, "utf-16"),
        ("a", b"text", {"encoding": "klingon"}, "no such text encoding"),
        (
            "a.gz",
            gzip.compress(b"ok\n", mtime=0) + gzip.compress(b"x" * 10**6, mtime=0) * 101,
            {},
            "line 2: .* limit",
        ),
    ],
)
def test_unreadable_text(tmp_path, name, data, keywords, cause):
    with pytest.raises(UserError, match=cause):
        list(read_lines(write(tmp_path, data, name), **keywords))


def test_json(tmp_path):
    assert read_json(write(tmp_path, '\ufeff{"a":\r\n [1, "é"]}')) == {"a": [1, "é"]}
    assert list(read_json_lines(write(tmp_path, '{}\n \n{"a": 2}'))) == [(1, {}), (3, {"a": 2})]
    with pytest.raises(UserError, match="line 3, column"):
        read_json(write(tmp_path, '{\n"a": 1,\n oops}'))
    with pytest.raises(UserError, match="line 3, column"):
        list(read_json_lines(write(tmp_path, "{}\n\n{oops")))
    with pytest.raises(UserError, match="depth limit"):
        read_json(write(tmp_path, "[" * 1025 + "]" * 1025))
    assert read_json(write(tmp_path, "[" * 240 + "]" * 240))
    with pytest.raises(UserError, match="nested over the limit"):
        read_json(write(tmp_path, "[" * 260 + "]" * 260))
    with pytest.raises(UserError, match="line 1: expected one JSON object on each line"):
        list(read_json_lines(write(tmp_path, '[\n {"a": 1}\n]')))
    with pytest.raises(UserError, match="limit of 50"):
        read_json(write(tmp_path, "[\n" + "1,\n" * 50 + "1]"), limit=50)


@pytest.mark.parametrize(
    ("read", "most_bytes"),
    [(lambda path: list(read_lines(path)), 3e8), (lambda path: read_json(path, limit=10**6), 1e7)],
)
def test_a_refusal_costs_the_memory_of_the_limit_and_not_of_the_file(tmp_path, read, most_bytes):
    path = write(tmp_path, gzip.compress(b" " * 10**6) * 1000, "a.gz")
    tracemalloc.start()
    with pytest.raises(UserError, match="over the limit"):
        read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < most_bytes


SENTENCES = [(["#", "Ada", "\u3000"], ["O", "B-PER", "O"]), (["NA", '"'], ["B-LOC", "O"])]


@pytest.mark.parametrize("layout", ["{}\t{}", "{} {}", "{}  NN I-NP   {} ", "{}\tx y\t{}\t"])
@pytest.mark.parametrize("between", ["\n\n", "\n\t\n \n", "\n\n-DOCSTART- -X- O\n\n# id = 2\n"])
def test_conll_columns(tmp_path, layout, between):
    text = between.join("\n".join(map(layout.format, *sentence)) for sentence in SENTENCES)
    sentences = read_sentences(write(tmp_path, text), labelled=True)
    assert [(each.words, each.tags) for each in sentences] == SENTENCES
    assert sentences[1].lines == [text.count("\n"), text.count("\n") + 1]


@pytest.mark.parametrize(
    "text",
    [
        'Ann\tB-PER\n""""\tO\n\n","\tO\n',
        '"Ann" "B-PER"\n"""" "O"\n\n"," "O"\n',
        'word\tner\nAnn\tB-PER\n"\tO\n\n,\tO\n',
        'token\tner_tag\nAnn\tB-PER\n"\tO\n\n,\tO\n',
        'text\tlabel\nAnn\tB-PER\n"\tO\n\n,\tO\n',
        'Word POS NE\nAnn N B-PER\n" P O\n\n, P O\n',
        '# newdoc\nAnn\tB-PER\n"\tO\n\n# newpar\n,\tO\n',
        'B-PER\tAnn\nO\t"\n\nO\t,\n',
        'Tags by word\n\nTag\tToken\nB-PER\tAnn\nO\t"\n\nO\t,\n',
        '# Source: news\nid word tag note\n1 Ann B-PER x\n2 " O x\n\n1 , O x\n',
        '"word";"label"\nAnn;B-PER\n"""";O\n;\n,;O\n',
        'Sentence #,Word,POS,Tag\nSentence: 1,Ann,N,B-PER\n,"""",P,O\nSentence: 2,",",P,O\n',
        'sentence_id\twords\tlabels\n7\tAnn\tB-PER\n7\t"\tO\n8\t,\tO\n',
    ],
)
def test_conll_with_a_header_or_from_a_spreadsheet(tmp_path, text):
    found = [(each.words, each.tags) for each in read_sentences(write(tmp_path, text))]
    assert found == [(["Ann", '"'], ["B-PER", "O"]), ([","], ["O"])]


def test_a_word_in_quotes_keeps_them(tmp_path):
    assert read_sentences(write(tmp_path, 'a O\n"fine" O\n'))[0].words == ["a", '"fine"']


@pytest.mark.parametrize("keys", [("tokens", "ner_tags"), ("Words", "labels")])
def test_conll_as_json_lines(tmp_path, keys):
    text = "\n".join(json.dumps(dict(zip(keys, each, strict=True))) for each in SENTENCES)
    assert [(each.words, each.tags) for each in read_sentences(write(tmp_path, text))] == SENTENCES


def test_conll_without_tags(tmp_path):
    path = write(tmp_path, "a\n\u3000\nb\n\nc\n")
    assert [(s.words, s.tags) for s in read_sentences(path)] == [
        (["a", "\u3000", "b"], None),
        (["c"], None),
    ]
    with pytest.raises(UserError, match="line 1: the words have no tags"):
        read_sentences(path, labelled=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a O\nb\nc O\n", "line 2: 1 columns"),
        ("a O\nNew York B-LOC\nc O\n", "line 2: 3 columns"),
        ("tokens\ttags\nA\tO\n\ntokens\ttags\nB\tO", "line 4: this is a header"),
        ("The\tO\nfirst\tO\nword\tlabel\nx\tO", "line 1: this looks like data, but line 3"),
        ("Wort\tMarke\nAnn\tB-PER\nmet\tO", 'line 1: "Marke" is unlike the other tags'),
        ("Hi Bob\tO B-PER\n", "line 1: .* is several tags"),
        ("1\ta\tO\n2\tb\tO\n", "numbers the words"),
        ("word,tag\na,O\nb,\n", "line 3: the tag is empty"),
        ("word,tag\n,,O\n", "line 2: 3 columns, but the header has 2"),
        ('{"tokens": ["a", "b"], "tags": ["O"]}', "2 words, but 1 tags"),
        ('{"id": 1}', "no list named"),
        ("\n\n", "no sentences"),
    ],
)
def test_conll_errors(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_sentences(write(tmp_path, text))
