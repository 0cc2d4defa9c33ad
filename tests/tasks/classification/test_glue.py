import csv

import pytest

from bert.errors import UserError
from bert.tasks.classification.glue import load_task, submission_text

PARSES = "sentence1_binary_parse|sentence2_binary_parse|sentence1_parse|sentence2_parse"
MNLI = f"index|promptID|pairID|genre|{PARSES}|sentence1|sentence2"
STS = "index|genre|filename|year|old_index|source1|source2|sentence1|sentence2"
MRPC = "#1 ID|#2 ID|#1 String|#2 String"
PAIR = "index|sentence1|sentence2"
# The official training and test headers, and a row under each; A and B are the texts.
LAYOUTS = {
    "CoLA": ("", "gj04|1|*|A", "index|sentence", "0|A", "1"),
    "sst2": ("sentence|label", "A|1", "index|sentence", "0|A", "1"),
    "MRPC": (f"\ufeffQuality|{MRPC}", "1|5|6|A|B", f"index|{MRPC}", "0|5|6|A|B", "1"),
    "sts-b": (f"{STS}|score", "0|g|f|y|0|n|n|A|B|3.200", STS, "0|g|f|y|0|n|n|A|B", 3.2),
    "qqp": (
        *("id|qid1|qid2|question1|question2|is_duplicate", "7|8|9|A|B|0"),
        *("id|question1|question2", "0|A|B", "0"),
    ),
    "mnli": (
        *(f"{MNLI}|label1|gold_label", "0|1|2|g|p|p|p|p|A|B|entailment|neutral"),
        *(MNLI, "0|1|2|g|p|p|p|p|A|B", "neutral"),
    ),
    "qnli": (
        *("index|question|sentence|label", "0|A|B|entailment"),
        *("index|question|sentence", "0|A|B", "entailment"),
    ),
    "rte": (f"{PAIR}|label", "0|A|B|not_entailment", PAIR, "0|A|B", "not_entailment"),
    "wnli": (f"{PAIR}|label", "0|A|B|0", PAIR, "0|A|B", "0"),
}


def write(folder, name, *lines, encoding="utf-8"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("\n".join(lines).replace("|", "\t") + "\n\n", encoding=encoding)


@pytest.mark.parametrize("with_header", [True, False])
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_task_reads_every_row(tmp_path, name, with_header):
    header, row, test_header, test_row, label = LAYOUTS[name]
    task = load_task(name, str(tmp_path))
    for split, read in {"train": task.train, **task.dev, **task.test}.items():
        top, line = (test_header, test_row) if split in task.test else (header, row)
        write(tmp_path, f"{split}.tsv", top * with_header, line, line.replace("A", '"A'))
        rows = read()
        assert (rows.lines, rows.first) == ([2, 3], ["A", '"A'])
        assert rows.second == (["B", "B"] if "B" in row else None)
        assert rows.labels == (None if split in task.test else [label, label])


def test_a_renamed_or_reordered_header(tmp_path):
    write(tmp_path, "SST-2/train.tsv", "text|label", "fine|1")
    write(tmp_path, "SST-2/dev.tsv", "label|sentence", "1|fine")
    task = load_task("SST-2", str(tmp_path))
    assert task.train().first == task.dev["dev"]().first == ["fine"]


@pytest.mark.parametrize(
    "lines",
    [
        ["sentence|label", '"No"|0', "a, b|1"],
        ['"No"|0', "a, b|1"],
        ['"sentence"|"label"', '"""No"""|"0"', '"a, b"|"1"'],
        ["Reviews", "", "Sentence;Label", '"""No""";0', ";", "a, b; 1"],
        ["sentence,label", '"""No""",0', '"a, b",1.0'],
    ],
)
def test_a_file_as_it_came_or_as_a_spreadsheet_saved_it(tmp_path, lines):
    write(tmp_path, "train.tsv", *lines)
    rows = load_task("sst-2", str(tmp_path)).train()
    assert (rows.first, rows.labels) == (['"No"', "a, b"], ["0", "1"])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["sentence|label", "a|1", "b|2"], r'train.tsv, line 3: label "2" .* \(0, 1\)'),
        (["good|2", "b|1"], 'line 1: label "2"'),
        (["a fine film|n/a", "b|1"], "line 1: this is neither a row of SST-2 nor a header"),
        (["Satz|Klasse", "b|1"], "line 1: .* names sentence, label"),
        (["sentence|label", "a|b|1"], "line 2: 3 cells"),
        (["sentence|label", "café|1"], "line 2: .*--encoding"),
        (["sentence", "a"], "line 1: .*don't fit SST-2"),
        (["good|", "fine|1", "bad|0"], "line 1: .*don't fit SST-2"),
        (["sentence|label"], "no rows"),
    ],
)
def test_bad_files(tmp_path, lines, cause):
    write(tmp_path, "train.tsv", *lines, encoding="latin-1")
    with pytest.raises(UserError, match=cause):
        load_task("sst-2", str(tmp_path)).train()


def test_quotes_are_text_as_in_the_original(tmp_path):
    texts = ['"Hello he said', 'it is 5"', '"No"', '"a ""b"""']
    write(tmp_path, "train.tsv", *(f"g|1||{text}" for text in texts))
    assert load_task("cola", str(tmp_path)).train().first == texts
    write(tmp_path, "train.tsv", '0|1|a|"Hello he said', "1|0|a|b|c", '2|0|a|it is 5"', "3|1|a|b")
    with pytest.raises(UserError, match="line 2: 5 cells"):
        load_task("cola", str(tmp_path)).train()


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("with_index", [False, True])
@pytest.mark.parametrize("top", ["names", "numbers", "none"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_file_that_pandas_saved_again_is_the_same_or_refused(
    tmp_path, name, top, with_index, quoting
):
    """`to_csv` writes through the csv module, with its index under an empty name."""
    header, row, test_header, test_row, label = LAYOUTS[name]
    task, texts = load_task(name, str(tmp_path)), ['He said "no".', "Plain", '"Yes"']
    for split, read in {"train": task.train, **task.test}.items():
        names, cells = (test_header, test_row) if split in task.test else (header, row)
        names, cells = names.lstrip("\ufeff").split("|"), cells.split("|")
        if split == "train" and label in ("0", "1"):
            cells[{"CoLA": 1, "MRPC": 0}.get(name, -1)] += ".0"
        table = [[text if cell == "A" else cell for cell in cells] for text in texts]
        if names[0] in ("index", "id"):
            table = [[number, *cells[1:]] for number, cells in enumerate(table)]
        table = [[number] * with_index + cells for number, cells in enumerate(table)]
        if top != "none":
            is_named = top == "names" and names != [""]
            table.insert(0, [""] * with_index + (names if is_named else [*range(len(cells))]))
        with open(tmp_path / f"{split}.tsv", "w", newline="") as file:
            csv.writer(file, delimiter="\t", quoting=quoting).writerows(table)
        if with_index and (top != "names" or names == [""]):
            with pytest.raises(UserError, match=f"{split}.tsv, line"):
                read()
        else:
            assert read().first == texts
            assert read().labels == (None if split in task.test else [label] * 3)


def test_qqp_comes_quoted(tmp_path):
    write(tmp_path, "train.tsv", LAYOUTS["qqp"][0], '1|2|3|"A ""shot""?"|B|0')
    assert load_task("qqp", str(tmp_path)).train().first == ['A "shot"?']


@pytest.mark.parametrize(
    ("name", "split", "lines"),
    [
        ("cola", "test", ["id|text", "0|A"]),
        ("cola", "test", ["guid|text", "test-a|A"]),
        ("mrpc", "train", ["label|a|b|s1|s2", "1|5|6|A|B"]),
        ("mrpc", "train", ["0|1|2|3|4", "1|5|6|A|B"]),
        ("mrpc", "test", ["label|a|b|s1|s2", "1|5|6|A|B"]),
    ],
)
def test_a_users_own_header(tmp_path, name, split, lines):
    write(tmp_path, f"{split}.tsv", *lines)
    task = load_task(name, str(tmp_path))
    assert {"train": task.train, **task.test}[split]().first == ["A"]


def test_a_test_file_never_loses_a_first_row_that_may_be_data(tmp_path):
    write(tmp_path, "test.tsv", "a|One", "b|Two")
    with pytest.raises(UserError, match="line 1: this is neither a row of CoLA nor a header"):
        load_task("cola", str(tmp_path)).test["test"]()


def test_xnli_in_one_language(tmp_path):
    write(tmp_path, "multinli/multinli.train.de.tsv", "premise|hypo|label", "A|B|contradictory")
    rows = [f"{language}|neutral|||||{language} A|B" for language in ("zh", "de")]
    write(tmp_path, "xnli.dev.tsv", f"language|gold_label|{PARSES}|sentence1|sentence2", *rows)
    task = load_task("XNLI", str(tmp_path), "de")
    assert task.train().labels == ["contradiction"]
    assert task.dev["dev"]().first == ["de A"]
    with pytest.raises(UserError, match='no language "xx"'):
        load_task("xnli", str(tmp_path), "xx")


def test_submissions():
    files = load_task("mnli", "").submission_files
    assert files == {"test_matched": "MNLI-m.tsv", "test_mismatched": "MNLI-mm.tsv"}
    assert submission_text(["neutral", "1"]) == "index\tprediction\n0\tneutral\n1\t1\n"
    assert submission_text([-0.2, 2.5, 5.3]).split()[3::2] == ["0.000", "2.500", "5.000"]


PROCESSOR = """
from bert.tasks.classification.processors import DataProcessor, InputExample

class Mine(DataProcessor):
    def get_labels(self):
        return ["pos", "neg"]

    def get_train_examples(self, data_dir):
        rows = self._read_tsv(data_dir + "/mine.tsv")
        return [InputExample(i, text, label=label) for i, (text, label) in enumerate(rows)]

    def get_test_examples(self, data_dir):
        return [InputExample("test-0", "a", "b", label="0")]
"""


def test_a_users_processor(tmp_path):
    (tmp_path / "mine.py").write_text(PROCESSOR)
    write(tmp_path, "mine.tsv", '"café|pos', "bad|neg", encoding="cp1252")
    task = load_task(f"{tmp_path}/mine.py:Mine", str(tmp_path), encoding="cp1252")
    assert task.labels == ("pos", "neg")
    assert (task.train().first, task.train().labels) == (['"café', "bad"], ["pos", "neg"])
    assert (task.test["test"]().second, task.test["test"]().labels) == (["b"], None)
    with pytest.raises(UserError, match="Mine must define get_dev_examples"):
        task.dev["dev"]()
    write(tmp_path, "mine.tsv", "a" * 200_000 + "|pos", "b|other")
    with pytest.raises(UserError, match='line 2: label "other"'):
        task.train()
    for name, cause in [("mine.py:Yours", "no subclass"), ("no.py:Mine", "not a Python file")]:
        with pytest.raises(UserError, match=cause):
            load_task(f"{tmp_path}/{name}", "")


def test_an_unknown_task_lists_the_known_ones():
    with pytest.raises(UserError, match=r"cola, sst-2, .*--train_file"):
        load_task("imdb", "")
