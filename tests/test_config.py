import json

import pytest

from bert.checkpoints.configs import load_config
from bert.config import CONFIGS, BertConfig
from bert.errors import UserError

GOOGLE_KEYS = [
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"),
    *("intermediate_size", "hidden_act", "hidden_dropout_prob", "attention_probs_dropout_prob"),
    *("max_position_embeddings", "type_vocab_size", "initializer_range"),
]


def saved(tmp_path, values):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(values))
    return str(path)


def test_order_defaults_and_file_format_are_the_originals():
    values = [99, 32, 3, 4, 37, "relu", 0.2, 0.3, 64, 5, 0.01]
    assert BertConfig(*values).to_dict() == dict(zip(GOOGLE_KEYS, values, strict=True))
    defaults = [7, 768, 12, 12, 3072, "gelu", 0.1, 0.1, 512, 16, 0.02]
    expected = dict(zip(GOOGLE_KEYS, defaults, strict=True))
    assert BertConfig(7).to_json_string() == json.dumps(expected, indent=2, sort_keys=True) + "\n"


def test_extra_keys_of_the_chinese_model_and_assignments_survive(tmp_path):
    values = BertConfig(21128).to_dict() | {
        "directionality": "bidi",
        "pooler_fc_size": 768,
        "pooler_num_attention_heads": 12,
        "pooler_num_fc_layers": 3,
        "pooler_size_per_head": 128,
        "pooler_type": "first_token_transform",
    }
    config = BertConfig.from_json_file(saved(tmp_path, values))
    config.hidden_dropout_prob, config.position_offset = 0, 2
    assert config.to_dict() == values | {"hidden_dropout_prob": 0, "position_offset": 2}
    assert config.max_length == 510


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("hiden_size", "hidden_size"),
        ("num_layers", "num_hidden_layers"),
        ("Hidden_Act", "hidden_act"),
        ("layer_norm_epsilon", "layer_norm_eps"),
    ],
)
def test_a_misspelt_key_names_the_right_one(tmp_path, typed, meant):
    with pytest.raises(UserError, match=f'config.json: "{typed}".*"{meant}"'):
        load_config(saved(tmp_path, {"vocab_size": 9, typed: 1}))


@pytest.mark.parametrize(
    "values, message",
    [
        ({"hidden_size": "768"}, "hidden_size is '768'.*whole number"),
        ({"num_hidden_layers": True}, "whole number"),
        ({"num_attention_heads": 0}, "above 0"),
        ({"num_attention_heads": 7}, "multiple"),
        ({"hidden_dropout_prob": 1}, "less than 1"),
        ({"initializer_range": float("nan")}, "above 0"),
        ({"type_vocab_size": -1}, "at least 0"),
        ({"hidden_act": "swish"}, "one of gelu"),
        ({"position_offset": 512}, "less than max_position"),
        ({"model_type": "modernbert", "hidden_size": 36}, "even head size"),
        ({"vocab_size": 10**9}, "limit"),
        ({"local_attention": 10**12}, "limit"),
        ({"to_dict": 1}, "hide a method"),
        ({"num_hidden_layers": 10**5, "hidden_size": 12, "intermediate_size": 1}, "limit"),
    ],
)
def test_impossible_values_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        BertConfig.from_dict({"vocab_size": 9} | values)


@pytest.mark.parametrize("values, message", [([], "JSON object"), ({}, "vocab_size")])
def test_a_file_that_is_no_config_is_refused(tmp_path, values, message):
    with pytest.raises(UserError, match=message):
        load_config(saved(tmp_path, values))


def test_every_size_loads_by_name_even_beside_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny").mkdir()
    for path in CONFIGS.glob("*.json"):
        assert load_config(path.stem).to_json_string() == path.read_text()
    with pytest.raises(UserError, match=r"huge is neither.*modern-tiny.*tiny"):
        load_config("huge")


@pytest.mark.parametrize("theirs, ours", [("gelu", "gelu_erf"), ("gelu_new", "gelu")])
def test_gelu_means_another_function_in_a_hugging_face_file(tmp_path, theirs, ours):
    path = saved(tmp_path, {"architectures": ["BertModel"], "hidden_act": theirs})
    assert load_config(path).hidden_act == ours
    with pytest.raises(UserError, match="load_config"):
        BertConfig.from_json_file(path)


@pytest.mark.parametrize(
    "model_type, key, value",
    [
        ("bert", "model_type", "gpt2"),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "hidden_act", "silu"),
        ("bert", "auto_map", {"AutoModel": "code.Model"}),
        ("modernbert", "mlp_bias", True),
        ("modernbert", "classifier_activation", "silu"),
        ("modernbert", "rope_parameters", {"full_attention": {"rope_type": "yarn"}}),
        ("modernbert", "layer_types", ["sliding_attention", "full_attention"]),
    ],
)
def test_unsupported_hugging_face_settings_are_named(tmp_path, model_type, key, value):
    path = saved(tmp_path, {"architectures": [], "model_type": model_type, key: value})
    with pytest.raises(UserError, match=f"{key}.* is not supported"):
        load_config(path)
