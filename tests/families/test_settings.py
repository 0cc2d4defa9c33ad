"""A config.json's settings are followed or refused, and are written back as they were read."""

import json

import pytest

from bert.checkpoints.configs import load_config
from bert.checkpoints.hugging_face_config import config_json
from bert.config import BertConfig
from bert.errors import UserError

V3 = {"model_type": "deberta-v2", "relative_attention": True, "share_att_key": True}
V3 |= {"norm_rel_ebd": "layer_norm", "pos_att_type": ["p2c", "c2p"], "position_buckets": 256}
V3 |= {"position_biased_input": False, "max_relative_positions": -1}
V2 = V3 | {"conv_kernel_size": 3, "conv_act": "gelu"}


def read(folder, keys):
    (folder / "config.json").write_text(json.dumps(keys | {"transformers_version": "5"}))
    return load_config(str(folder / "config.json"))


@pytest.mark.parametrize(
    ("keys", "key", "value"),
    [
        ({"model_type": "mpnet"}, "relative_attention_num_buckets", 64),
        ({"model_type": "albert"}, "inner_group_num", 2),
        ({"model_type": "albert"}, "num_hidden_groups", 5),
        ({"model_type": "electra"}, "position_embedding_type", "relative_key"),
        (V3, "relative_attention", False),
        (V3, "share_att_key", False),
        (V3, "norm_rel_ebd", "none"),
        (V3, "pos_att_type", "c2p"),
        (V3, "position_buckets", 255),
        (V3, "position_buckets", 1022),
        (V3, "embedding_size", 128),
        (V3, "attention_head_size", 32),
        (V3, "pooler_hidden_act", "tanh"),
        (V3 | {"architectures": ["DebertaV2ForMaskedLM"]}, "legacy", False),
        (V2, "conv_act", "tanh"),
        (V2, "conv_groups", 2),
        (V2, "conv_kernel_size", 2),
    ],
)
def test_a_setting_that_we_do_not_compute_is_refused_by_name(tmp_path, keys, key, value):
    read(tmp_path, keys)
    with pytest.raises(UserError, match=rf"config\.json: .*{key}"):
        read(tmp_path, keys | {key: value})


@pytest.mark.parametrize(
    "keys",
    [
        V2 | {"cls_dropout": 0.3, "pooler_dropout": 0.2},
        {"model_type": "albert", "num_hidden_groups": 3, "classifier_dropout_prob": 0.2},
        {"model_type": "electra", "embedding_size": 256},
    ],
)
def test_settings_are_written_back(tmp_path, keys):
    written = json.loads(config_json(read(tmp_path, keys), None, 0, False))
    assert written["bert_toolkit"]["config"] == {}
    spelled_otherwise = {"pos_att_type", "max_relative_positions"}
    assert all(written[key] == keys[key] for key in keys.keys() - spelled_otherwise)


@pytest.mark.parametrize(("key", "value"), [("conv_kernel_size", 2), ("position_buckets", 7)])
def test_a_config_that_could_not_be_saved_is_refused_before_training(key, value):
    with pytest.raises(UserError, match=f"{key} is {value}, but must be"):
        BertConfig.from_dict({"vocab_size": 9, "model_type": "deberta-v2", key: value})


def test_another_familys_setting_in_a_bert_config_changes_nothing():
    config = BertConfig.from_dict({"vocab_size": 9, "embedding_size": 128, "num_hidden_groups": 1})
    assert (config.embedding_width, config.block_count) == (768, 12)
    assert json.loads(config_json(config, None, 0, False))["model_type"] == "bert"
