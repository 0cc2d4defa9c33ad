"""Every family computes what transformers does."""

import numpy as np
import pytest
import reference
from conftest import read_results, run_bert

from bert import BertModel

pytestmark = pytest.mark.interop

WORDS = 40
SIZES = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
BERT = SIZES | {"intermediate_size": 24}
DEBERTA = BERT | {"relative_attention": True, "share_att_key": True, "pos_att_type": "p2c|c2p"}
DEBERTA |= {"norm_rel_ebd": "layer_norm", "position_biased_input": False}
FAMILIES = {
    "bert": BERT,
    "roberta": BERT | {"layer_norm_eps": 1e-2},
    "xlm-roberta": BERT | {"type_vocab_size": 1, "hidden_act": "gelu_new"},
    "distilbert": {"dim": 16, "n_layers": 4, "n_heads": 2, "hidden_dim": 24},
    "modernbert": BERT
    | {f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "cls", "sep")}
    | {"local_attention": 10, "local_rope_theta": 50.0, "global_rope_theta": 700.0},
    "mpnet": BERT,
    "deberta-v2": DEBERTA | {"position_buckets": 64, "max_relative_positions": 200},
    "electra": BERT | {"embedding_size": 6, "hidden_act": "relu"},
    "albert": BERT | {"embedding_size": 6, "num_hidden_groups": 2},
}


def random_model(family, folder, head="MaskedLM", **changes):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "max_position_embeddings": 640, **FAMILIES.get(family, BERT)}
    config = transformers.AutoConfig.for_model(family, **sizes | changes)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    for name, parameter in model.named_parameters():
        is_gamma = parameter.ndim == 1 and name.endswith("weight")
        torch.nn.init.normal_(parameter, mean=float(is_gamma), std=0.3)
    model.save_pretrained(folder)
    return model


def assert_same_layers(ours, theirs, ids, mask, types=None):
    import torch

    inputs = {"input_ids": ids, "attention_mask": mask}
    inputs |= {} if types is None else {"token_type_ids": types}
    with torch.no_grad():
        tensors = {name: torch.tensor(array) for name, array in inputs.items()}
        expected = theirs(**tensors, output_hidden_states=True)
    out, real = ours(ids, mask, types), mask > 0
    layers = [*expected.hidden_states[:-1], expected.last_hidden_state]
    for states, wanted in zip([out.embedding_output, *out.all_encoder_layers], layers, strict=True):
        np.testing.assert_allclose(states.numpy()[real], wanted.numpy()[real], rtol=0, atol=1e-4)
    return out, expected


@pytest.mark.parametrize("length", [30, 600])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_layer_of_a_random_model(tmp_path, family, length):
    theirs, random = random_model(family, tmp_path).base_model, np.random.default_rng(0)
    mask = 1 * (np.arange(length) < [[length], [length - 9], [3]])
    ids = np.where(mask, random.integers(2, WORDS, mask.shape), theirs.config.pad_token_id)
    types = random.integers(2, size=mask.shape) if family == "bert" else None
    assert_same_layers(BertModel.from_pretrained(tmp_path), theirs, ids, mask, types)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_attention_weights_of_a_random_model(tmp_path, family):
    import torch

    theirs, random = random_model(family, tmp_path).base_model, np.random.default_rng(0)
    theirs.set_attn_implementation("eager")  # the others keep no weights
    mask = 1 * (np.arange(30) < [[30], [21], [3]])
    ids = np.where(mask, random.integers(2, WORDS, mask.shape), theirs.config.pad_token_id)
    types = {"token_type_ids": random.integers(2, size=mask.shape)} if family == "bert" else {}
    inputs = {"input_ids": ids, "attention_mask": mask, **types}
    with torch.no_grad():
        tensors = {name: torch.tensor(array) for name, array in inputs.items()}
        expected = theirs(**tensors, output_attentions=True).attentions
    ours = BertModel.from_pretrained(tmp_path).attention_weights(ids, mask, **types)
    for weights, wanted in zip(ours, expected, strict=True):
        without_padding = wanted.numpy() * mask[:, None, :, None]
        np.testing.assert_allclose(weights, without_padding, rtol=0, atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "modernbert"])
def test_transformers_gets_our_loss_from_a_model_that_we_trained(tmp_path, family):
    import torch
    import transformers

    random_model(family, tmp_path / "start")
    batch = reference.write_records(tmp_path / "records", WORDS, count=4, seed=0)
    run_bert(
        "run_pretraining",
        "--do_train",
        "--do_eval",
        input_file=tmp_path / "records",
        init_checkpoint=tmp_path / "start",
        output_dir=tmp_path / "out",
        train_batch_size=4,
        num_train_steps=3,
        learning_rate=1e-2,
    )
    labels = np.full_like(batch["input_ids"], -100)
    rows, columns = np.nonzero(batch["masked_lm_weights"])
    labels[rows, batch["masked_lm_positions"][rows, columns]] = batch["masked_lm_ids"][
        rows, columns
    ]
    inputs = {"input_ids": batch["input_ids"], "attention_mask": batch["input_mask"]}
    if family in ("bert", "roberta"):
        inputs["token_type_ids"] = batch["segment_ids"]
    tensors = {name: torch.tensor(array) for name, array in (inputs | {"labels": labels}).items()}
    before, after = (
        transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / name)(**tensors).loss.item()
        for name in ("start", "out/model")
    )
    assert after < before
    assert read_results(tmp_path / "out")["masked_lm_loss"] == pytest.approx(after, abs=1e-5)


def test_every_layer_of_bert_base():
    import transformers

    name = "google-bert/bert-base-uncased"
    pairs = (
        ["Who wrote it?", "The ferry to Oslo leaves at nine."],
        ["Nobody knows.", "Tickets: €40."],
    )
    encoded = transformers.AutoTokenizer.from_pretrained(name)(*pairs, padding=True)
    inputs = [np.array(encoded[each]) for each in ("input_ids", "attention_mask", "token_type_ids")]
    theirs = transformers.AutoModel.from_pretrained(name)
    out, expected = assert_same_layers(BertModel.from_pretrained(name), theirs, *inputs)
    np.testing.assert_allclose(out.pooled_output, expected.pooler_output, rtol=0, atol=1e-4)
