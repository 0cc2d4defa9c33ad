import io
import json
import pickle
import random
import string
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import sentencepiece
import tokenizers

from bert import tokenization
from bert.errors import UserError
from bert.files.writing import write_folder
from bert.text.loading import load_tokenizer
from bert.text.tokenizer import warn_if_many_unknown

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = string.ascii_lowercase + "οδσςα"
UNCASED = [*SPECIAL, *LETTERS, *(f"##{c}" for c in LETTERS), *"[],$北京", "cafe", "play", "##ing"]
CASED = [*UNCASED, *string.ascii_uppercase, "Σ", "##Σ", "##A", "##é", "##\u0301", "Play"]
ODD = (
    "aAbé  ,$[北京Σα'İ\t\n\r\x00\x85\xa0\xad\u0301\u200b\u2028\u3000\ufffd\ue000\u2e42\U0002b820😀"
)
SENTENCES = [
    f"{who} {does} {what}."
    for who in ("The cat", "A dog", "Some birds", "İpek")
    for does in ("watches", "is playing with", "jumps over")
    for what in ("the café", "a ball [or two]", "MASKS <s>", "北京")
]


def random_texts(seed, count=400):
    generator = random.Random(seed)
    parts = [*ODD, "play", "Playing", "cafe", " "]
    return ["".join(generator.choices(parts, k=generator.randrange(12))) for _ in range(count)]


def folder_with(path, pieces=None, **json_files):
    path.mkdir(exist_ok=True)
    if pieces:
        (path / "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
    for name, value in json_files.items():
        (path / f"{name}.json").write_text(json.dumps(value))
    return str(path)


def split(tokenizer, text):
    return tokenizer.tokens(tokenizer.encode([text])[0])


def as_lists(rows):
    return [row.tolist() for row in rows]


def plain_words(text, lower_case):
    """The original's rules, a character at a time."""
    kind = unicodedata.category
    text = "".join(c for c in text if c in "\t\n\r" or not (kind(c)[0] == "C" or c == "\ufffd"))
    if lower_case:
        text = "".join(c for c in unicodedata.normalize("NFD", text.lower()) if kind(c) != "Mn")

    def alone(c):
        is_han = unicodedata.name(c, "").startswith(("CJK UNIFIED", "CJK COMPATIBILITY IDEO"))
        return c in string.punctuation or kind(c)[0] == "P" or is_han

    return "".join(f" {c} " if alone(c) else c for c in text).split()


def plain_pieces(word, vocab):
    pieces, rest = [], word
    while rest:
        prefix = "##" if pieces else ""
        size = max((n for n in range(1, len(rest) + 1) if prefix + rest[:n] in vocab), default=0)
        if not size:
            return ["[UNK]"]
        pieces.append(prefix + rest[:size])
        rest = rest[size:]
    return pieces


def train_sentencepiece(path, sentences=SENTENCES, **settings):
    model = io.BytesIO()
    settings = {"user_defined_symbols": ["[CLS]", "[SEP]", "[MASK]"], **settings}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        vocab_size=70,
        hard_vocab_limit=False,
        minloglevel=2,
        **settings,
    )
    path.write_bytes(model.getvalue())
    return str(path)


def train_library(kind):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if kind == "bpe":
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(SENTENCES, 300, special_tokens=special, show_progress=False)
    else:
        trained = tokenizers.SentencePieceUnigramTokenizer()
        trained.train_from_iterator(SENTENCES, 70, False, special, unk_token="<unk>")
    backend = tokenizers.Tokenizer.from_str(trained.to_str())
    backend.post_processor = tokenizers.processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), add_prefix_space=False
    )
    return backend


@pytest.fixture(scope="module", params=["wordpiece", "sentencepiece", "bpe", "unigram"])
def any_tokenizer(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param)
    if request.param == "wordpiece":
        return load_tokenizer(folder_with(path, CASED))
    if request.param == "sentencepiece":
        return load_tokenizer(train_sentencepiece(path / "x.model"))
    return load_tokenizer(
        folder_with(path, tokenizer=json.loads(train_library(request.param).to_str()))
    )


@pytest.mark.parametrize("lower_case", [True, False])
def test_ids_follow_the_originals_rules(tmp_path, lower_case):
    vocab = UNCASED if lower_case else CASED
    folder = folder_with(tmp_path, vocab)
    tokenizer = load_tokenizer(folder, lower_case)
    old = tokenization.FullTokenizer(f"{folder}/vocab.txt", lower_case)
    texts = random_texts(0, 2000)
    for text, ids in zip(texts, tokenizer.encode(texts), strict=True):
        words = plain_words(text, lower_case)
        expected = [piece for word in words for piece in plain_pieces(word, vocab)]
        assert old.basic_tokenizer.tokenize(text) == words
        assert tokenizer.tokens(ids) == old.tokenize(text) == expected
        assert old.convert_tokens_to_ids(expected) == ids.tolist()
        assert old.convert_ids_to_tokens(ids) == expected


@pytest.mark.parametrize(
    "text, expected",
    [
        ("CAFÉ", ["cafe"]),
        ("ΟΣ Σ ΣΟ", ["ο", "##ς", "σ", "σ", "##ο"]),
        ("a" * 200, ["a"] + ["##a"] * 199),
        ("a" * 201, ["[UNK]"]),
        ("b " + "a" * 1_000_000, ["b", "[UNK]"]),
        ("[SEP]", ["[", "s", "##e", "##p", "]"]),
    ],
    ids=["accent", "sigma", "longest word", "too long", "huge", "literal"],
)
def test_wordpiece_edges(tmp_path, text, expected):
    assert split(load_tokenizer(folder_with(tmp_path, UNCASED)), text) == expected


def test_the_originals_smaller_names():
    pieces = tokenization.WordpieceTokenizer({"a": 0, "##b": 1}, "?", max_input_chars_per_word=3)
    assert pieces.tokenize(b"abb abbb c") == ["a", "##b", "##b", "?", "?"]
    assert tokenization.convert_to_unicode("é".encode() + b"\xff") == "é"
    with pytest.raises(ValueError, match="int"):
        tokenization.convert_to_unicode(3)


def test_how_a_vocabulary_was_saved_changes_no_id(tmp_path):
    lines = [*SPECIAL, "a ", "\u2028", "b", "a", "", ""]
    (tmp_path / "vocab.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    tokenizer = load_tokenizer(str(tmp_path))
    assert tokenizer.encode(["a b"])[0].tolist() == [8, 7]
    write_folder(str(tmp_path / "model"), tokenizer.files())
    saved = load_tokenizer(str(tmp_path / "model"))
    assert saved.encode(["a b"])[0].tolist() == [8, 7]
    assert tokenizer.size == saved.size == 9
    assert tokenization.load_vocab(tmp_path / "vocab.txt")["[PAD]"] == 0


def test_wordpiece_offsets_point_at_their_tokens(tmp_path):
    tokenizer = load_tokenizer(folder_with(tmp_path, UNCASED))
    texts = [text.replace("Σ", "Δ") for text in random_texts(1)]  # Σ's form depends on its place
    for text, ids, offsets in zip(texts, *tokenizer.encode_with_offsets(texts), strict=True):
        assert np.all(np.diff(offsets.ravel()) >= 0)
        for token, (start, end) in zip(tokenizer.tokens(ids), offsets, strict=True):
            assert token == "[UNK]" or plain_words(text[start:end], True) == [token.lstrip("#")]


def test_a_span_keeps_its_last_accent(tmp_path):
    tokenizer = load_tokenizer(folder_with(tmp_path, UNCASED))
    _, offsets = tokenizer.encode_with_offsets(["cafe\u0301\u0301, a", "\u0301b"])
    assert as_lists(offsets) == [[[0, 6], [6, 7], [8, 9]], [[1, 2]]]


def test_offsets_and_word_starts_recover_the_words(any_tokenizer):
    texts = ["", "The dog is  playing over the café", " Some cats watch"]
    for text, ids, offsets in zip(texts, *any_tokenizer.encode_with_offsets(texts), strict=True):
        words = np.split(offsets, np.flatnonzero(~any_tokenizer.continues_word[ids]))
        found = [text[word[:, 0].min() : word[-1, 1]] for word in words if len(word)]
        assert [word for word in found if word] == text.split()


def test_every_kinds_offsets_point_at_their_tokens(any_tokenizer):
    generator, words = random.Random(4), [*" ".join(SENTENCES).split(), "😀", "İ", "  "]
    texts = [" ".join(generator.choices(words, k=generator.randrange(9))) for _ in range(200)]
    checked = 0
    for text, ids, offsets in zip(texts, *any_tokenizer.encode_with_offsets(texts), strict=True):
        for token, (start, end) in zip(any_tokenizer.tokens(ids), offsets, strict=True):
            if (letters := token.lstrip("#▁Ġ")).isascii() and letters.isalpha():
                assert text[start:end] == letters
                checked += 1
    assert checked > 500


def test_a_long_text_goes_in_parts_that_change_nothing(any_tokenizer):
    texts = ["a", " ".join(SENTENCES + random_texts(5, 100)), "", "北京，" * 700]
    sizes = []

    def split(chunk, with_offsets):
        sizes.extend(map(len, chunk))
        return any_tokenizer.split(chunk, with_offsets)

    small = replace(any_tokenizer, chunk_characters=200, split=split)
    small.encode(texts[1:2])
    assert max(sizes) < 600 < len(texts[1])
    whole = any_tokenizer.encode_with_offsets(texts)
    assert list(map(as_lists, small.encode_with_offsets(texts))) == list(map(as_lists, whole))


def test_added_tokens_that_the_library_would_trip_over(tmp_path, capfd):
    entries = [{"content": "\ufe0f"}, {"content": "covid", "__type": "AddedToken"}]
    config = {"added_tokens_decoder": dict(enumerate(entries, len(UNCASED)))}
    tokenizer = load_tokenizer(folder_with(tmp_path, UNCASED, tokenizer_config=config))
    assert split(tokenizer, "a\ufe0f Covid 北") == ["a", "\ufe0f", "covid", "北"]
    assert capfd.readouterr().out == ""


def test_an_added_token_has_the_id_that_the_library_gives_it(tmp_path):
    backend = train_library("bpe")
    backend.add_tokens(["covid"])
    spec = json.loads(backend.to_str())
    spec["added_tokens"][-1]["id"] += 3
    assert split(load_tokenizer(folder_with(tmp_path, tokenizer=spec)), "covid") == ["covid"]


def test_chunks_and_offsets_change_no_id(any_tokenizer):
    texts = random_texts(2)
    ids, offsets = any_tokenizer.encode_with_offsets(texts)
    small = replace(any_tokenizer, chunk_characters=20)
    assert ids.values.dtype == np.int32
    assert as_lists(small.encode(iter(texts))) == as_lists(ids)
    assert as_lists(small.encode_with_offsets(texts)[1]) == as_lists(offsets)
    assert len(small.encode([])) == len(small.encode_with_offsets([])[1]) == 0


def test_half_a_surrogate_pair_reads_as_a_broken_character(any_tokenizer):
    ids, offsets = any_tokenizer.encode_with_offsets(["a\ud83d cat", "a\ufffd cat"])
    assert ids[0].tolist() == ids[1].tolist() == any_tokenizer.encode(["a\ud83d cat"])[0].tolist()
    assert offsets[0].tolist() == offsets[1].tolist()


def test_typed_special_tokens_stay_text_also_after_pickling(any_tokenizer):
    special = [any_tokenizer.cls_id, any_tokenizer.sep_id, any_tokenizer.require_mask_id()]
    typed = any_tokenizer.tokens(special)
    for tokenizer in (any_tokenizer, pickle.loads(pickle.dumps(any_tokenizer))):
        ids = tokenizer.encode([*typed, "a".join(typed)])
        assert ids.lengths.all() and not np.isin(ids.values, special).any()
    assert set(special) < set(any_tokenizer.special_ids)


def test_saved_files_give_the_same_tokenizer(any_tokenizer, tmp_path):
    write_folder(str(tmp_path / "model"), any_tokenizer.files())
    loaded = load_tokenizer(str(tmp_path / "model"))
    texts = SENTENCES + random_texts(3)
    assert as_lists(loaded.encode(texts)) == as_lists(any_tokenizer.encode(texts))
    assert (loaded.roles, loaded.pieces) == (any_tokenizer.roles, any_tokenizer.pieces)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_tokenizer_json_keeps_its_ids_but_not_its_cutting_and_padding(tmp_path, kind):
    backend = train_library(kind)
    texts = [text for text in SENTENCES if "<s>" not in text]
    expected = [backend.encode(text, add_special_tokens=False).ids for text in texts]
    backend.enable_truncation(4)
    backend.enable_padding(length=50)
    folder = folder_with(tmp_path, tokenizer=json.loads(backend.to_str()))
    tokenizer = load_tokenizer(folder)
    assert as_lists(tokenizer.encode(texts)) == expected
    assert (tokenizer.separators, tokenizer.second_segment, tokenizer.roles["pad"]) == (2, 0, 1)
    with pytest.raises(UserError, match="Leave out --do_lower_case"):
        load_tokenizer(folder, do_lower_case=True)


def test_a_bert_tokenizer_json_follows_the_originals_rules_and_keeps_added_words(tmp_path):
    library = tokenizers.BertWordPieceTokenizer({piece: i for i, piece in enumerate(UNCASED)})
    library.add_tokens(["new york", "covid"])
    tokenizer = load_tokenizer(folder_with(tmp_path, tokenizer=json.loads(library.to_str())))
    write_folder(str(tmp_path / "model"), tokenizer.files())
    for each in (tokenizer, load_tokenizer(str(tmp_path / "model"))):
        assert split(each, "ΟΣ COVID New York") == ["ο", "##ς", "covid", "new york"]
        assert "[MASK]" not in split(each, "[MASK]")
        assert each.size == len(UNCASED) + 2


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
@pytest.mark.parametrize("lower_case", [False, True])
def test_sentencepiece_and_its_saved_json_give_its_own_ids(tmp_path, model_type, lower_case):
    prepare = (lambda text: text.replace("İ", "i").lower()) if lower_case else str
    path = train_sentencepiece(tmp_path / "x.model", map(prepare, SENTENCES), model_type=model_type)
    texts = [*SENTENCES, "", "  The   ｃａｔ\tjumps ", "a ☃☃ dog"]
    reference = sentencepiece.SentencePieceProcessor(model_file=path)
    expected = reference.encode([prepare(text) for text in texts])
    tokenizer = load_tokenizer(path)
    assert as_lists(tokenizer.encode(texts)) == expected
    saved = tokenizers.Tokenizer.from_buffer(tokenizer.files()["tokenizer.json"])
    for text, ids in zip(texts, expected, strict=True):
        assert "<s>" in text or saved.encode(text).ids == [tokenizer.cls_id, *ids, tokenizer.sep_id]


@pytest.mark.parametrize(
    "vocab, declared, flag, has_task_head, expected",
    [
        (UNCASED, None, None, False, True),
        ([*UNCASED, "<S>", "COVID"], None, None, False, True),
        (CASED, None, None, False, False),
        (UNCASED, True, False, False, False),
        (CASED, True, False, False, False),
        (UNCASED, False, None, False, True),
        (UNCASED, False, None, True, False),
        (CASED, True, None, True, True),
    ],
)
def test_casing_is_chosen_and_survives_saving(
    tmp_path, vocab, declared, flag, has_task_head, expected
):
    folder = folder_with(tmp_path, vocab, tokenizer_config={"do_lower_case": declared})
    tokenizer = load_tokenizer(folder, flag, has_task_head)
    write_folder(str(tmp_path / "model"), tokenizer.files())
    for each in (tokenizer, load_tokenizer(str(tmp_path / "model"))):
        assert each.lower_case == expected == (split(each, "PLAY") == ["play"])


def test_overruling_a_config_is_logged(tmp_path, caplog):
    load_tokenizer(folder_with(tmp_path, UNCASED, tokenizer_config={"do_lower_case": False}))
    assert "no capitals" in caplog.text


def test_a_vocabulary_with_accents_but_no_capitals_keeps_them(tmp_path):
    tokenizer = load_tokenizer(folder_with(tmp_path, [*SPECIAL, "schön", "schon", "パンダ"]))
    assert split(tokenizer, "Schön パンダ") == ["schön", "パンダ"]


def test_accent_and_chinese_settings_are_honoured(tmp_path):
    config = {"do_lower_case": True, "strip_accents": False, "tokenize_chinese_chars": False}
    folder = folder_with(tmp_path, [*UNCASED, "café", "北京"], tokenizer_config=config)
    assert split(load_tokenizer(folder), "CAFÉ 北京") == ["café", "北京"]


@pytest.mark.parametrize(
    "pieces, files, flag, message",
    [
        (CASED, {}, True, "cased vocabulary.*--do_lower_case=false"),
        (UNCASED[3:], {}, None, r"no \[UNK\]"),
        (["[UNK]", "[SEP]"], {}, None, r"no \[CLS\]"),
        (None, {}, None, "no vocab.txt"),
        (None, {"tokenizer": {"a": 0}}, None, "not describe a tokenizer"),
        (None, {"tokenizer": {"model": {"vocab": 3}}}, None, "not describe a tokenizer"),
        (UNCASED, {"config": {"tokenizer_class": "BertJapaneseTokenizer"}}, None, "reproduced"),
        (UNCASED, {"tokenizer_config": {"word_tokenizer_type": "mecab"}}, None, "reproduced"),
        (UNCASED, {"tokenizer_config": []}, None, "JSON object"),
        (UNCASED, {"added_tokens": {"new": 999}}, None, '"new" has id 999'),
    ],
)
def test_an_unusable_folder_is_explained(tmp_path, pieces, files, flag, message):
    with pytest.raises(UserError, match=message):
        load_tokenizer(folder_with(tmp_path, pieces, **files), flag)


def test_an_unusable_sentencepiece_model_is_explained(tmp_path):
    path = tmp_path / "x.model"
    with pytest.raises(UserError, match=r"x.model has no \[CLS\]"):
        load_tokenizer(train_sentencepiece(path, user_defined_symbols=[]))
    for data in (b"", b"[PAD]\n[UNK]\n", path.read_bytes()[:100]):
        path.write_bytes(data)
        with pytest.raises(UserError, match="not a SentencePiece model"):
            load_tokenizer(str(path))


def test_a_missing_mask_token_matters_only_when_needed(tmp_path):
    tokenizer = load_tokenizer(folder_with(tmp_path, SPECIAL[:4]))
    with pytest.raises(UserError, match=r"vocab.txt has no \[MASK\]"):
        tokenizer.require_mask_id()


def test_only_a_high_unknown_share_is_reported(tmp_path, caplog):
    tokenizer = load_tokenizer(folder_with(tmp_path, UNCASED))
    warn_if_many_unknown(tokenizer, tokenizer.encode(["a " * 99 + "я"]), "en.txt")
    assert not caplog.text
    warn_if_many_unknown(tokenizer, tokenizer.encode(["я ты мы a"]), "ru.txt")
    assert "75% of the tokens in ru.txt" in caplog.text
