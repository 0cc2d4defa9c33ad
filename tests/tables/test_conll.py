"""Which columns hold the words, the tags and the sentences' ids."""

import random

import pytest

from bert.errors import UserError
from bert.files.frames import Frame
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
        "1 a B-PER\n1 b O\n2 c O\n",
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


ANN = [(["Ann", "met"], ["B-PER", "O"])]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("#|news|[2001]\n1|Ann|B-PER|O\n2|met|O|O", {}),
        ("1|Ann|B-NP|B-PER\n2|met|B-VP|O", {}),
        ("1 Ann _ X _ _ _ _ _ B-PER\n2 met _ X _ _ _ _ _ O", {}),
        ("## about\n## s1|<Ann:PER> met\nAnn|B-PER\nmet|O", {}),
        ("Ann|noun|name|ANN|B-PER\nmet|verb|O", {}),
        ("Ann|noun|B-PER\nmet|verb|past|MEET|O", {}),
        ("x Ann B-PER N\ny met O V", {"word_column": "2", "tag_column": "3"}),
        ("1 Ann B-PER N\n2 met O V", {"tag_column": "3"}),
        ("Marke;Wort\nB-PER;Ann\nO;met", {"tag_column": "marke"}),
        ("Ann 1\nmet 0", {"tag_names": ["O", "B-PER"]}),
        ('{"tokens": ["Ann", "met"], "ner_tags": [1, 0]}', {"tag_names": ["O", "B-PER"]}),
        ('{"w": ["Ann", "met"], "t": ["B-PER", "O"]}', {"word_column": "w", "tag_column": "2"}),
        ('{"word": "Ann", "tag": "B-PER"}\n{"word": "met", "tag": "O"}', {}),
    ],
)
def test_layouts_give_the_same_sentence(tmp_path, text, flags):
    assert read(tmp_path, text.replace("|", "\t"), labelled=True, **flags) == ANN


@pytest.mark.parametrize("separator", "\t ")
def test_a_space_and_a_hash_may_be_words(tmp_path, separator):
    words, tags = ["##", "a", " ", "b"], ["O", "B-X", "I-X", "O"]
    text = "\n".join(map(separator.join, zip(words, tags, strict=True)))
    assert read(tmp_path, text) == [(words, tags)]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("a|N|B-NP|O\nb|N|B-NP\nc|V|B-VP|O", {}, "line 2: 3 columns"),
        ("a|N|x|O\nb|N|x\nc|V|x|O", {}, "line 2: 3 columns"),
        ("a O\nb B-X", {"tag_column": "3"}, "line 1: --tag_column=3 is no column.* 1 to 2"),
        ("word,tag\na,O", {"word_column": "form"}, "line 1: .*one of word, tag"),
        ("a 0\nb 2", {"tag_names": ["O", "B-X"]}, "line 2: the tag 2 has no name"),
        ('{"tokens": ["a"], "tags": [0]}', {}, "line 1: .*--tag_names"),
    ],
)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, text, flags, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text.replace("|", "\t"), labelled=True, **flags)


def test_a_file_to_predict_on_may_lack_the_flags_columns(tmp_path):
    assert read(tmp_path, "a\nb", word_column="2", tag_column="3") == [(["a", "b"], None)]
    assert read(tmp_path, '{"tokens": ["a"], "tags": [-1]}') == [(["a"], None)]


def test_a_treebank_with_entities_needs_a_choice(tmp_path):
    text = "1|Ann|_|PROPN|NNP|_|0|root|_|A=b!name=B-PER\n2|met|_|VERB|VBD|_|1|dep|_|_"
    text = text.replace("|", "\t").replace("!", "|")
    with pytest.raises(UserError, match=r"line 1: .*--tag_column=name or --tag_column=upos"):
        read(tmp_path, text, labelled=True)
    assert read(tmp_path, text, labelled=True, tag_column="name") == ANN
    assert read(tmp_path, text, labelled=True, tag_column="XPOS")[0][1] == ["NNP", "VBD"]


@pytest.mark.parametrize("moods", [("pos", "neg"), ("1", "0"), ("1", "1")])
def test_a_sentiment_parts_no_sentence(tmp_path, moods):
    text = "word sent tag\n" + "Ann {} B-PER\nmet {} O\n\n".format(*moods) * 3
    assert read(tmp_path, text) == ANN * 3


@pytest.mark.parametrize("name", ["sentence_idx", "sent"])
def test_a_new_document_starts_a_sentence_in_a_file_and_in_a_frame(tmp_path, name):
    rows = [
        {"doc_id": document, name: 0, "word": word, "tag": tag}
        for document in range(3)
        for word, tag in zip(*ANN[0], strict=True)
    ]
    lines = [rows[0], *(map(str, row.values()) for row in rows)]
    assert read(tmp_path, "\n".join(map(",".join, lines))) == ANN * 3
    assert [(s.words, s.tags) for s in read_sentences(Frame("data", rows))] == ANN * 3


def test_a_dataset_names_its_own_tags():
    rows = [{"tokens": ["Ann", "met"], "ner_tags": [1, 0]}]
    (sentence,) = read_sentences(Frame("data", rows, {"ner_tags": ["O", "B-PER"]}), labelled=True)
    assert (sentence.lines, sentence.tags) == ([0, 0], ["B-PER", "O"])
