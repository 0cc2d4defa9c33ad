"""Which columns hold the words, the tags and the sentences' ids."""

import random

import pytest

from bert.errors import UserError
from bert.tables.conll import read_sentences

TREEBANK = """# newdoc
# text = Words can't, 10 000 do.
1|Words|word|NOUN|NNS|_|2|nsubj|_|_
2-3|can't|_|_|_|_|_|_|_|SpaceAfter=No
2|ca|can|AUX|MD|_|0|root|_|_
3|n't|not|PART|RB|_|2|advmod|_|_
3.1|go|go|VERB|VB|_|_|_|2:conj|_

# text = 10 000 #
1|10 000|10 000|NUM|CD|_|0|root|_|_
2|#|#|SYM|NN|_|1|dep|_|SpaceAfter=No
""".replace("|", "\t")
WORDS = [["Words", "ca", "n't"], ["10 000", "#"]]


def read(tmp_path, text, **options):
    (tmp_path / "a").write_text(text)
    return [(each.words, each.tags) for each in read_sentences(str(tmp_path / "a"), **options)]


def test_a_treebank_gives_its_forms_and_universal_tags(tmp_path):
    tags = [["NOUN", "AUX", "PART"], ["NUM", "SYM"]]
    assert read(tmp_path, TREEBANK) == list(zip(WORDS, tags, strict=True))


def test_a_header_picks_another_column_of_a_treebank(tmp_path):
    header = "id word lemma upos tag feats head deprel deps misc\n"
    tags = [["NNS", "MD", "RB"], ["CD", "NN"]]
    assert read(tmp_path, header + TREEBANK) == list(zip(WORDS, tags, strict=True))


def test_a_treebank_may_be_untagged(tmp_path):
    text = "1\tHi" + "\t_" * 8
    assert read(tmp_path, text) == [(["Hi"], None)]
    with pytest.raises(UserError, match="line 1: the words have no tags"):
        read(tmp_path, text, labelled=True)


@pytest.mark.parametrize(
    "text",
    [
        "1 a _ X _ _ _ _ _ B-PER\n2 b _ X _ _ _ _ _ O\n",
        "1-2 ab _\n1 a X\n2 b Y\n",
        "ID FORM UPOS\n1 a X\n2 b Y\n",
        "nr lexeme pos tag\n1 a X O\n2 b Y B-PER\n",
    ],
)
def test_numbers_never_become_the_words(tmp_path, text):
    with pytest.raises(UserError, match="column 1 numbers the words"):
        read(tmp_path, text)


@pytest.mark.parametrize("text", ["sent_id,tag\n0,O\n0,B-X", "word,tag\n,O\n,B-X"])
def test_a_file_without_words_is_refused(tmp_path, text):
    with pytest.raises(UserError, match="no column holds the words"):
        read(tmp_path, text)


def test_sentence_ids_under_another_name_are_not_ignored(tmp_path):
    with pytest.raises(UserError, match=r"line 1: nothing shows where .*`sentence_id`"):
        read(tmp_path, "Satz,word,tag\n0,a,O\n0,b,O\n1,c,B-X")


@pytest.mark.parametrize("name", ["sentence_idx", "Sent No", "SentenceID"])
@pytest.mark.parametrize("style", ["{}", "{}.0", "s-{}"])
def test_a_column_of_ids_parts_the_sentences_in_any_place(tmp_path, name, style):
    rng = random.Random(name + style)
    sizes = [rng.randint(1, 5) for _ in range(8)]
    wanted = [(rng.choices("ab7", k=n), rng.choices(["O", "B-X"], k=n)) for n in sizes]
    rows = [
        {"doc": f"d{number // 3}", name: style.format(number), "n": str(at), "word": w, "tag": t}
        for number, sentence in enumerate(wanted)
        for at, (w, t) in enumerate(zip(*sentence, strict=True))
    ]
    order = rng.sample(list(rows[0]), 5)
    lines = [order, *([row[column] for column in order] for row in rows)]
    assert read(tmp_path, "\n".join(map(rng.choice(",\t").join, lines))) == wanted


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("sentence_idx,word\n0,a\n0,b\n1,c", [(["a", "b"], None), (["c"], None)]),
        ("sent_idx,Wort,tag\n0,a,O\n1,c,B-X", [(["a"], ["O"]), (["c"], ["B-X"])]),
        ("sent_id,word\n0,a\n,\n0,b\n\n1,c", [(["a", "b"], None), (["c"], None)]),
        ("sent_id,word\n0,a\n\n0,b", [(["a"], None), (["b"], None)]),
        ("per-b\tAnn\no\tmet", [(["Ann", "met"], ["per-b", "o"])]),
    ],
)
def test_columns_keep_their_roles(tmp_path, text, wanted):
    assert read(tmp_path, text) == wanted
