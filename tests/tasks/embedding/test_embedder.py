"""Pooled and word vectors, and what a sentence-transformers folder declares."""

import json
import shutil

import numpy as np
import pytest
from conftest import VOCABULARY, read_json_lines, run_bert
from numpy.testing import assert_allclose

import bert
from bert.checkpoints.declarations import read_declared
from bert.inference import predictor

LINES = {"Good films": "good film ##s", "": "", "北京, Oslo": "北 京 , oslo", " ": ""}
MODULES = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]


@pytest.fixture(scope="module")
def encode(small_model):
    model = bert.BertModel.from_pretrained(small_model)
    return lambda text: model([[VOCABULARY.index(t) for t in f"[CLS] {text} [SEP]".split()]])


@pytest.fixture(scope="module")
def embedder(small_model):
    return bert.Embedder.load(small_model, max_seq_length=12)


def states(output):
    return output.sequence_output[0].numpy()


def unit(vector):
    return vector / np.linalg.norm(vector)


def declare(folder, modules=MODULES, pooling=(), encoder=(), model=()):
    kinds = [
        (kind if "." in kind else f"sentence_transformers.models.{kind}", p) for kind, p in modules
    ]
    files = {
        "modules.json": [{"type": kind, "path": path} for kind, path in kinds],
        "1_Pooling/config.json": dict(pooling),
        "sentence_bert_config.json": dict(encoder),
        "config_sentence_transformers.json": dict(model),
    }
    (folder / "1_Pooling").mkdir(parents=True)
    for name, value in files.items():
        (folder / name).write_text(json.dumps(value))
    return folder


def extract(model, folder, output, lines=LINES, **flags):
    (folder / "in.txt").write_text("".join(f"{line}\n" for line in lines))
    files = {"input_file": folder / "in.txt", "output_file": folder / output}
    run_bert("extract_features", init_checkpoint=model, **files | flags)
    return (np.load if output.endswith(".npy") else read_json_lines)(folder / output)


def test_the_mean_is_the_default(embedder, encode):
    vectors = embedder.embed(iter(LINES))
    assert vectors.dtype == np.float32
    assert_allclose(vectors, [states(encode(text)).mean(0) for text in LINES.values()], atol=1e-5)
    assert_allclose(embedder.embed("Good films"), vectors[0], atol=1e-5)
    assert embedder.embed([]).shape == (0, 32)


@pytest.mark.parametrize(
    ("flags", "pool"),
    [
        ({"pooling": "cls", "normalize": True}, lambda output: unit(states(output)[0])),
        ({"pooling": "max"}, lambda output: states(output).max(0)),
        ({"pooling": "pooler"}, lambda output: output.pooled_output[0]),
        ({"layers": "-1,0"}, lambda o: np.concatenate(o.all_encoder_layers[::-1], 2)[0].mean(0)),
    ],
)
def test_row_n_of_an_array_is_line_n(small_model, tmp_path, encode, monkeypatch, flags, pool):
    monkeypatch.setattr(predictor, "CHUNK_INPUTS", 3)
    vectors = extract(small_model, tmp_path, "out.npy", **flags)
    assert_allclose(vectors, [pool(encode(text)) for text in LINES.values()], atol=1e-5)


def test_pooled_json_and_an_empty_file(small_model, tmp_path, embedder):
    rows = extract(small_model, tmp_path, "out.jsonl", pooling="mean")
    assert [row["linex_index"] for row in rows] == [0, 1, 2, 3]
    assert_allclose([row["embedding"] for row in rows], embedder.embed(list(LINES)), atol=1e-5)
    assert extract(small_model, tmp_path, "out.npy", lines=()).shape == (0, 32)


def test_a_words_vector_comes_from_its_tokens(small_model, tmp_path, embedder, encode):
    tokens = states(encode("good film ##s"))
    result = embedder.embed_words(" Good films")
    assert (result.words, result.offsets) == (["Good", "films"], [(1, 5), (6, 11)])
    assert_allclose(result.vectors, [tokens[1], tokens[2:4].mean(0)], atol=1e-5)
    first, blank, long = embedder.embed_words([["good", "films"], "", "films " * 50], "first")
    assert_allclose(first.vectors, tokens[1:3], atol=1e-5)
    assert blank.vectors.shape == embedder.embed_words("").vectors.shape == (0, 32)
    assert long.vectors.shape == (50, 32)

    rows = extract(small_model, tmp_path, "out.jsonl", ["", " Good films"], word_pooling="mean")
    assert rows[0] == {"linex_index": 0, "features": []}
    word = rows[1]["features"][1]
    assert (word["token"], word["start"], word["end"]) == ("films", 6, 11)
    assert_allclose(word["layers"][0]["values"], result.vectors[1], atol=1e-5)


def test_a_model_gets_what_it_declares(models, tmp_path, encode):
    folder = declare(
        shutil.copytree(models / "pretrained", tmp_path / "model"),
        pooling={"pooling_mode_mean_tokens": 1, "pooling_mode_max_tokens": 1, "include_prompt": 0},
        encoder={"max_seq_length": 7},
        model={
            "prompts": {"q": "who is ", "d": ""},
            "default_prompt_name": "q",
            "truncate_dim": 40,
        },
    )

    def expected(tokens, first):
        own = states(encode(tokens))[first:]
        return unit(np.concatenate([own.max(0), own.mean(0)]))[:40]

    text, model = "ann bob cara rome oslo paris", bert.Embedder.load(folder)
    query, document = expected("who is ann bob cara", 3), expected("ann bob cara rome oslo", 0)
    assert_allclose(model.embed(text), query, atol=1e-5)
    assert_allclose(model.embed(text, prompt_name="d"), document, atol=1e-5)
    assert_allclose(model.embed("ann", prompt="the "), expected("the ann", 2), atol=1e-5)
    with pytest.raises(bert.UserError, match=r'no prompt named "query" \(it has q, d\)'):
        model.embed(text, prompt_name="query")
    assert_allclose(extract(folder, tmp_path, "out.npy", [text]), [query], atol=1e-5)
    run_bert("export_model", init_checkpoint=folder, output_dir=tmp_path / "copy", format="google")
    files = {"input_file": tmp_path / "in.txt", "output_file": tmp_path / "copy.npy"}
    run_bert("predict", init_checkpoint=tmp_path / "copy", prompt_name="d", **files)
    assert_allclose(np.load(tmp_path / "copy.npy"), [document], atol=1e-5)


def test_newer_files_name_the_pooling_and_keep_the_length_with_the_tokenizer(tmp_path):
    declare(tmp_path, MODULES[:2], {"pooling_mode": "cls"})
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 9}')
    declared = read_declared(str(tmp_path))
    assert (declared.pooling, declared.normalize, declared.max_length) == (("cls",), False, 9)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules": [*MODULES[:2], ("LayerNorm", "2")]}, "Transformer, Pooling, LayerNorm"),
        ({"modules": [MODULES[0], ("custom.Pooling", "1_Pooling")]}, "custom.Pooling"),
        ({"modules": [("Transformer", "0_Transformer"), MODULES[1]]}, "in a subfolder"),
        ({"modules": [MODULES[0], ("Pooling", "../outside")]}, "leaves the model's folder"),
        ({"modules": [MODULES[0], ("Pooling", "/outside")]}, "leaves the model's folder"),
        ({"modules": [MODULES[0], ("Pooling", "link")]}, "leaves the model's folder"),
        ({"modules": [MODULES[0], ("Pooling", 1)]}, "do not describe"),
        ({"pooling": {"pooling_mode_lasttoken": True}}, "lasttoken pooling"),
        ({"encoder": {"max_seq_length": -1}}, "not a size"),
        ({"model": {"default_prompt_name": "query"}}, "do not describe"),
    ],
)
def test_declarations_that_cannot_be_followed(tmp_path, files, message):
    folder = declare(tmp_path / "model", **files)
    (folder / "link").symlink_to(tmp_path)
    with pytest.raises(bert.UserError, match=message):
        read_declared(str(folder))


@pytest.mark.parametrize(
    ("output", "flags", "message"),
    [
        ("out.npy", {"word_pooling": "mean"}, "several vectors"),
        ("out.npy", {"pooling": "pooler", "layers": "0"}, "last layer only"),
        ("out.jsonl", {"prompt": "who"}, "Add --pooling"),
        ("out.npz", {}, "can't be written"),
    ],
)
def test_flags_that_do_not_go_together(small_model, tmp_path, output, flags, message):
    with pytest.raises(SystemExit, match=message):
        extract(small_model, tmp_path, output, **flags)


def test_bfloat16_is_close_to_float32(small_model):
    exact, narrow = (
        bert.Embedder.load(small_model, precision=precision).embed(list(LINES))
        for precision in ("float32", "bfloat16")
    )
    assert 0 < np.abs(narrow - exact).max() < 0.05
