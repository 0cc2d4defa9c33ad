"""Tokenizers whose rules come with a class of transformers, and not from a tokenizer.json."""

import functools
import io
import json
import random
import shutil

import pytest
import sentencepiece
import tokenizers

from bert.checkpoints.options import ModelOptions
from bert.checkpoints.start import find_start
from bert.config import BertConfig
from bert.errors import UserError
from bert.files.writing import write_folder
from bert.text.loading import load_tokenizer
from bert.text.sequences import join
from bert.text.settings import for_model

LINES = ["the cat sat", "The Cat", 'a "café" cafe', "北京 кот, σος"] * 3
WORDS = "the Cat CAFÉ cafe\u0301 `` '' , 北京 Кот ΣΟΣ ﬁ 😀 <e1> newword"
PARTS = [*WORDS.split(), *" \t\n\xa0\u200b"]
MPNET = "<s> <pad> </s> <unk> [PAD] [UNK] [CLS] [SEP] [MASK] the cat cafe , 北 σοσ <mask>"
CONTROLS = {"control_symbols": "[CLS],[SEP],[MASK]"}
DEBERTA = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "pad_piece": "[PAD]"}
DEBERTA |= {"bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
SENTENCEPIECE = {
    "albert": ("spiece.model", {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, **CONTROLS}),
    "deberta-v2": ("spm.model", DEBERTA),
    "xlm-roberta": ("sentencepiece.bpe.model", {}),
    "camembert": ("sentencepiece.bpe.model", {}),
}
FAMILIES = ["roberta", "mpnet", *SENTENCEPIECE]


@functools.cache
def vocabulary(family):
    if family == "mpnet":
        return {"vocab.txt": MPNET.replace(" ", "\n").encode()}
    if family == "roberta":
        trained = tokenizers.ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        trained.train_from_iterator(LINES, 300, special_tokens=special, show_progress=False)
        model = json.loads(trained.to_str())["model"]
        merges = "\n".join(["#version: 0.2", *map(" ".join, model["merges"]), ""])
        return {"vocab.json": json.dumps(model["vocab"]).encode(), "merges.txt": merges.encode()}
    (name, settings), model = SENTENCEPIECE[family], io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=model,
        vocab_size=50,
        hard_vocab_limit=False,
        minloglevel=2,
        **settings,
    )
    return {name: model.getvalue()}


def folder_of(path, family, files=None, **settings):
    config = json.dumps({"model_type": family}).encode()
    own = {"tokenizer_config.json": json.dumps(settings).encode(), "config.json": config}
    write_folder(str(path), own | (files or vocabulary(family)))
    return str(path)


def texts(count=200):
    generator = random.Random(0)
    return ["".join(generator.choices(PARTS, k=8)) + "a" for _ in range(count)]


def inputs(tokenizer, first, second=None):
    joined = join(tokenizer, tokenizer.encode(first), second and tokenizer.encode(second))
    return [[row.tolist() for row in rows] for rows in (joined.ids, joined.segments)]


@pytest.mark.parametrize(
    "family, expected, ends, last_segment",
    [
        ("roberta", "<s>TheĠCat</s></s>cafÃ©</s>", (0, 2), 0),
        ("mpnet", "<s>thecat</s></s>cafe</s>", (0, 2), 0),
        ("albert", "[CLS]▁the▁cat[SEP]▁cafe[SEP]", (2, 3), 1),
        ("deberta-v2", "[CLS]▁The▁Cat[SEP]▁café[SEP]", (1, 2), 1),
        ("xlm-roberta", "<s>▁The▁Cat</s></s>▁café</s>", (0, 2), 0),
        ("camembert", "<s>▁The▁Cat</s></s>▁café</s>", (5, 6), 0),
    ],
)
def test_each_class_has_its_rules_and_a_copy_keeps_them(
    tmp_path, family, expected, ends, last_segment
):
    files = vocabulary(family) | {
        "config.json": json.dumps({"model_type": family, "type_vocab_size": 2}).encode()
    }
    tokenizer = load_tokenizer(folder_of(tmp_path / "source", family, files))
    (ids,), (segments,) = inputs(tokenizer, ["The Cat"], ["café"])
    assert "".join(tokenizer.tokens(ids)) == expected
    assert (ids[0], ids[-1], segments[-1]) == (*ends, last_segment)
    assert tokenizer.pieces[tokenizer.require_mask_id()] == (
        "[MASK]" if "[" in expected else "<mask>"
    )
    typed = tokenizer.encode(["".join(tokenizer.tokens(tokenizer.special_ids))]).values
    assert set(typed) & set(tokenizer.special_ids) <= {tokenizer.unk_id}

    write_folder(str(tmp_path / "run"), tokenizer.files())  # as beside a checkpoint: no config.json
    copy = load_tokenizer(tmp_path / "run")
    assert copy.roles == tokenizer.roles
    assert copy.files()["tokenizer.json"] == tokenizer.files()["tokenizer.json"]
    assert inputs(copy, texts(), texts()) == inputs(tokenizer, texts(), texts())


@pytest.mark.parametrize(
    "version, settings, last_segment",
    [
        ("4.57.0", {}, 1),
        (None, {}, 1),
        ("5.0.0.dev0", {}, 0),
        ("4.2.0", {"model_input_names": ["input_ids"]}, 0),
    ],
)
def test_albert_gets_the_segments_that_it_was_trained_with(
    tmp_path, version, settings, last_segment
):
    config = json.dumps({"model_type": "albert", "transformers_version": version}).encode()
    files = vocabulary("albert") | {"config.json": config}
    tokenizer = load_tokenizer(folder_of(tmp_path / "source", "albert", files, **settings))
    saved = for_model(tokenizer.files(), BertConfig(50, model_type="albert"), None)
    names = json.loads(saved["tokenizer_config.json"])["model_input_names"]
    assert ("token_type_ids" in names) == last_segment
    for each in tokenizer, load_tokenizer(folder_of(tmp_path / "saved", "albert", saved)):
        assert inputs(each, ["The Cat"], ["café"])[1][0][-1] == last_segment


@pytest.mark.parametrize("length, declared", [(None, 512), (100, 100), (1024, 1024)])
def test_a_model_with_no_last_position_declares_its_trained_length(tmp_path, length, declared):
    tokenizer = load_tokenizer(folder_of(tmp_path, "deberta-v2", model_max_length=10**9))
    config = BertConfig(50, model_type="deberta-v2", position_biased_input=False)
    saved = for_model(tokenizer.files(), config, length)
    assert json.loads(saved["tokenizer_config.json"])["model_max_length"] == declared


def test_a_sentencepiece_model_follows_a_class_only_if_its_folder_names_one(tmp_path):
    folder, path = folder_of(tmp_path / "a", "albert"), tmp_path / "a/spiece.model"
    reference = sentencepiece.SentencePieceProcessor(model_file=str(path))

    def ids(source, **settings):
        return load_tokenizer(source, **settings).encode(["Café"])[0].tolist()

    assert ids(folder) == ids(path) == reference.encode("cafe")
    assert ids(path, as_first_release=True) == reference.encode("Café")
    (tmp_path / "a/config.json").unlink()
    assert ids(folder) == ids(path) == reference.encode("Café")


@pytest.mark.parametrize("family", ["albert", "electra"])
def test_a_wordpiece_vocabulary_is_read_as_berts_in_these_families(tmp_path, family):
    files = {"vocab.txt": b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\ncat\n"}
    files["config.json"] = json.dumps({"model_type": family, "type_vocab_size": 2}).encode()
    tokenizer = load_tokenizer(folder_of(tmp_path / "a", family, files))
    assert inputs(tokenizer, ["The"], ["cat"]) == [[[2, 5, 3, 6, 3]], [[0, 0, 0, 1, 1]]]


def test_merges_may_have_a_bom_crlf_blank_lines_and_no_version(tmp_path):
    files = vocabulary("roberta")
    merges = b"\xef\xbb\xbf" + files["merges.txt"].partition(b"\n")[2].replace(b"\n", b" \r\n\r\n")
    edited = load_tokenizer(folder_of(tmp_path / "a", "roberta", files | {"merges.txt": merges}))
    clean = load_tokenizer(f"{folder_of(tmp_path / 'b', 'roberta')}/vocab.json")
    assert edited.files() == clean.files()


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("merges.txt", None, "merges.txt is missing or empty"),
        ("merges.txt", b"#version: 0.2\nt h e\n", 'line 2: "t h e" is not two tokens'),
        ("merges.txt", b"z z\n", 'line 1: "z z" is not two tokens'),
        ("vocab.json", b'{"a": "0"}', "the id of \"a\" is '0'"),
        ("vocab.json", b'{"a": 0}', "is not byte-level BPE"),
        ("vocab.json", b"[]", "should hold a JSON object"),
    ],
)
def test_broken_byte_pairs_are_explained(tmp_path, name, content, message):
    files = {n: data for n, data in (vocabulary("roberta") | {name: content}).items() if data}
    with pytest.raises(UserError, match=message):
        load_tokenizer(folder_of(tmp_path / "a", "roberta", files))


def test_berts_vocabulary_is_refused_for_mpnet(tmp_path):
    with pytest.raises(UserError, match="has no <s> line"):
        load_tokenizer(folder_of(tmp_path / "a", "mpnet", {"vocab.txt": b"[UNK]\n[CLS]\n[SEP]\n"}))


def test_an_edited_copy_of_mpnets_vocabulary_is_not_read_as_berts(models, tmp_path):
    folder = shutil.copytree(models / "encoder", tmp_path / "model")
    mpnet = load_tokenizer(folder_of(tmp_path / "a", "mpnet"))
    (folder / "tokenizer.json").write_bytes(mpnet.files()["tokenizer.json"])
    (edited := tmp_path / "edited.txt").write_text(MPNET.replace("cat", "dog").replace(" ", "\n"))
    with pytest.raises(UserError, match="another vocabulary"):
        find_start(ModelOptions(init_checkpoint=str(folder), vocab_file=str(edited)))


@pytest.mark.interop
@pytest.mark.parametrize(
    "family, settings",
    [
        *((family, {}) for family in FAMILIES),
        *((family, {"additional_special_tokens": ["<e1>"]}) for family in FAMILIES),
        *((family, {"added_tokens_decoder": "newword"}) for family in FAMILIES),
        ("roberta", {"add_prefix_space": True}),
        ("mpnet", {"do_lower_case": False, "tokenize_chinese_chars": False}),
        ("albert", {"do_lower_case": False, "keep_accents": True}),
        ("deberta-v2", {"do_lower_case": True, "split_by_punct": True}),
        ("camembert", {"add_prefix_space": False}),
    ],
)
def test_transformers_agrees_on_the_source_on_our_copy_and_on_its_own(tmp_path, family, settings):
    from transformers import AutoTokenizer

    if word := settings.get("added_tokens_decoder"):
        size = load_tokenizer(folder_of(tmp_path / "plain", family)).size
        mask = {"content": "[MASK]", "special": True, "normalized": False}
        added = {size - 1: mask} if family == "deberta-v2" else {}
        settings = {"added_tokens_decoder": added | {size: {"content": word}}}
    source = folder_of(tmp_path / "source", family, **settings)
    AutoTokenizer.from_pretrained(source).save_pretrained(folder_of(tmp_path / "theirs", family))
    ours = load_tokenizer(source)
    for folder in source, folder_of(tmp_path / "ours", family, ours.files()), tmp_path / "theirs":
        theirs, again = AutoTokenizer.from_pretrained(folder), load_tokenizer(folder)
        for second in None, texts()[::-1]:
            expected = theirs(texts(), second)["input_ids"]
            assert inputs(ours, texts(), second)[0] == expected
            assert inputs(again, texts(), second)[0] == expected
        assert again.roles == {role: getattr(theirs, f"{role}_token_id") for role in ours.roles}
