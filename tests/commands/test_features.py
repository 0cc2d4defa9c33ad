"""`bert extract_features` writes the original's format, with `BertModel`'s hidden states."""

import json

import numpy as np
import pytest
from conftest import VOCABULARY, read_json_lines, run_bert

from bert import BertModel
from bert.inference import predictor

LINES = {
    "Ann lives in Paris\u00a0|||\twho?": "ann lives in paris [SEP] who ?",
    "": "",
    "北京 films": "北 京 film ##s",
    "a ||| b ||| c": "a [UNK] [UNK] [UNK] b [SEP] c",
    "good " * 20: "good " * 10,
}


def extract(model, folder, **flags):
    files = {"input_file": folder / "in.txt", "output_file": folder / "out.jsonl"}
    return run_bert("extract_features", init_checkpoint=model, **files | flags)


def test_every_line_gets_the_models_states_in_the_originals_format(
    small_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(predictor, "CHUNK_INPUTS", 3)
    (tmp_path / "in.txt").write_bytes("\r\n".join(LINES).encode("utf-8-sig"))
    log = extract(small_model, tmp_path, max_seq_length=12)
    assert "1 row (20.0%) is longer than 12 tokens" in log
    assert (tmp_path / "out.jsonl").read_bytes().isascii()

    expected = [["[CLS]", *text.split(), "[SEP]"] for text in LINES.values()]
    ids, mask, types = np.zeros((3, len(expected), 12), np.int32)
    for row, tokens in enumerate(expected):
        ids[row, : len(tokens)] = [VOCABULARY.index(token) for token in tokens]
        mask[row, : len(tokens)] = types[row, tokens.index("[SEP]") + 1 : len(tokens)] = 1
    layers = BertModel.from_pretrained(small_model)(ids, mask, types).all_encoder_layers

    records = read_json_lines(tmp_path / "out.jsonl")
    assert [record["linex_index"] for record in records] == list(range(len(LINES)))
    for row, record in enumerate(records):
        assert [feature["token"] for feature in record["features"]] == expected[row]
        for place, feature in enumerate(record["features"]):
            assert [layer["index"] for layer in feature["layers"]] == [-1, -2]
            for layer in feature["layers"]:
                values = layer["values"]
                assert values == [round(value, 6) for value in values]
                np.testing.assert_allclose(values, layers[layer["index"]][row, place], atol=1e-5)


def test_layers_keep_the_order_and_numbers_that_were_typed(small_model, tmp_path):
    (tmp_path / "in.txt").write_text("a good film\n")
    extract(small_model, tmp_path, layers="0, -1,-2", use_one_hot_embeddings=True)
    first, last, same = json.loads((tmp_path / "out.jsonl").read_text())["features"][0]["layers"]
    assert (first["index"], last["index"], same["index"]) == (0, -1, -2)
    assert first["values"] == same["values"] != last["values"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"layers": "-1,-3"}, 'no layer "-3". This model has 2'),
        ({"layers": "last"}, 'no layer "last"'),
        ({"output_file": "in.txt"}, "both an input and an output"),
        ({"input_file": "none.txt"}, "none.txt: No such file"),
        ({"input_file": "latin.txt"}, "latin.txt, line 2: this is not utf-8"),
        ({"max_seq_length": 4}, "leaves no room for text"),
    ],
)
def test_a_mistake_leaves_no_output(small_model, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("good ||| bad\n")
    (tmp_path / "latin.txt").write_bytes("good\ncafé\n".encode("latin-1"))
    with pytest.raises(SystemExit, match=message):
        extract(small_model, tmp_path, **flags)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.txt", "latin.txt"]
    assert (tmp_path / "in.txt").read_text() == "good ||| bad\n"
