"""What a model's files declare is followed or refused. tests/interop compares with transformers."""

import json
import shutil

import numpy as np
import pytest
from conftest import VOCABULARY, read_json_lines, run_bert

import bert
from bert.checkpoints.configs import load_config
from bert.checkpoints.loading import open_checkpoint
from bert.errors import UserError
from bert.files.writing import write_folder
from bert.text.fitting import Texts
from bert.text.loading import load_tokenizer

PAIR = "who lives in paris", "ann is in the film"
TOKENIZER = "tokenizer_config.json"
SIGMOID = "torch.nn.modules.activation.Sigmoid"


def edit(path, drop=(), **changes):
    values = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({k: v for k, v in values.items() if k not in drop} | changes))


@pytest.fixture
def foreign(models, tmp_path):
    """A one-score classifier, as another program would have saved it."""
    folder = shutil.copytree(models / "ranker", tmp_path / "foreign")
    edit(folder / TOKENIZER, drop=["saved_by_bert_toolkit", "model_input_names"])
    edit(folder / "config.json", drop=["bert_toolkit", "sentence_transformers"])
    return folder


def cross_encoder(folder, **settings):
    module = {"path": "", "type": "sentence_transformers.models.Transformer"}
    (folder / "modules.json").write_text(json.dumps([module]))
    edit(folder / "config_sentence_transformers.json", model_type="CrossEncoder", **settings)
    return folder


def mark_special(folder, name):
    spec = json.loads((folder / "tokenizer.json").read_text())
    token = spec["added_tokens"][0] | {"id": VOCABULARY.index(name), "content": name}
    edit(folder / "tokenizer.json", added_tokens=[*spec["added_tokens"], token])


def with_saved_copy(folder):
    tokenizer = load_tokenizer(folder)
    write_folder(str(folder.parent / "copy"), tokenizer.files())
    return tokenizer, load_tokenizer(folder.parent / "copy")


def score(folder, pair=PAIR, **settings):
    return bert.Classifier.load(folder, **settings).predict(*pair).score


@pytest.mark.parametrize("place", ["tokenizer.json", "special_tokens_map.json"])
def test_an_added_special_token_is_whole_but_sep_and_mask_stay_text(foreign, place):
    if place == "tokenizer.json":
        mark_special(foreign, "##ing")
    else:
        (foreign / "tokenizer.json").unlink()
        edit(foreign / place, additional_special_tokens=["##ing", "[SEP]"])
    for tokenizer in with_saved_copy(foreign):
        marked, typed = tokenizer.encode(["a ##ing film", "[SEP] [MASK]"])
        assert tokenizer.tokens(marked) == ["a", "##ing", "film"]
        assert not {tokenizer.sep_id, tokenizer.require_mask_id()} & set(typed)


@pytest.mark.parametrize("seed", range(3))
def test_texts_are_cut_at_the_declared_side(foreign, seed):
    edit(foreign / TOKENIZER, truncation_side="left")
    random = np.random.default_rng(seed)
    rows = [random.choice(VOCABULARY[5:25], n).tolist() for n in random.integers(1, 12, 20)]
    for tokenizer in with_saved_copy(foreign):
        cut = Texts.encode(tokenizer, [" ".join(row) for row in rows]).cut(7)
        assert [tokenizer.tokens(ids[1:-1]) for ids in cut.ids] == [row[-5:] for row in rows]


@pytest.mark.parametrize(
    ("settings", "last"),
    [
        ({}, 1),
        ({"model_input_names": ["input_ids", "attention_mask"]}, 0),
        ({"tokenizer_class": "PreTrainedTokenizerFast"}, 0),
    ],
)
def test_segments_are_given_only_if_the_tokenizer_gives_them(foreign, settings, last):
    edit(foreign / TOKENIZER, **settings)
    for tokenizer in with_saved_copy(foreign):
        assert Texts.encode(tokenizer, ["a"], ["b"]).cut(9).segments[0][-1] == last


def test_the_longest_word_is_that_of_tokenizer_json(foreign):
    model = json.loads((foreign / "tokenizer.json").read_text())["model"]
    edit(foreign / "tokenizer.json", model=model | {"max_input_chars_per_word": 100})
    for tokenizer in with_saved_copy(foreign):
        assert tokenizer.encode(["x" * 100, "x" * 101]).lengths.tolist() == [100, 1]
    alone = load_tokenizer(foreign / "vocab.txt")
    assert alone.encode(["x" * 200, "x" * 201]).lengths.tolist() == [200, 1]


def test_a_declared_length_is_the_default(foreign):
    whole, short = score(foreign), score(foreign, max_seq_length=7)
    edit(foreign / TOKENIZER, model_max_length=7)
    assert score(foreign) == short != whole == score(foreign, max_seq_length=64)
    assert bert.Embedder.load(foreign).max_length == 7


def test_a_model_of_the_first_release_ignores_what_its_training_did(foreign):
    before = score(foreign, ("a ##ing film", "is good"))
    mark_special(foreign, "##ing")
    settings = {"model_input_names": ["input_ids"], "model_max_length": 7}
    edit(foreign / TOKENIZER, saved_by_bert_toolkit=True, **settings)
    assert score(foreign, ("a ##ing film", "is good")) == before
    edit(foreign / TOKENIZER, backend="tokenizers")  # transformers has saved it since
    assert score(foreign, ("a ##ing film", "is good")) != before


def test_a_run_goes_on_with_the_tokenizer_and_dropout_that_it_began_with(foreign, tmp_path):
    (table := tmp_path / "rows.csv").write_text("text,label\n" + "a ##ing film,x\nbad,y\n" * 2)
    flags = {"train_file": table, "init_checkpoint": foreign, "eval_share": 0}
    flags |= {"output_dir": tmp_path / "out", "num_train_epochs": 1}
    run_bert("run_classifier", "--do_train", **flags)
    weights = (tmp_path / "out/model/model.safetensors").read_bytes()
    edit(foreign / TOKENIZER, additional_special_tokens=["##ing"])  # as if unread until now
    edit(foreign / "config.json", classifier_dropout=0.5)
    run_bert("run_classifier", "--do_train", **flags)
    assert (tmp_path / "out/model/model.safetensors").read_bytes() == weights


@pytest.mark.parametrize("place", ["own file", "default", "config", "older config"])
def test_a_cross_encoders_sigmoid(foreign, place):
    logit = score(foreign)
    if place == "config":
        edit(foreign / "config.json", sentence_transformers={"activation_fn": SIGMOID})
    elif place == "older config":
        edit(foreign / "config.json", sbert_ce_default_activation_function=SIGMOID)
    else:
        cross_encoder(foreign, activation_fn=SIGMOID if place == "own file" else None)
    assert score(foreign) == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-6)


def test_a_cross_encoders_prompt_precedes_the_first_text(foreign, tmp_path):
    expected = score(foreign, ("what is " + PAIR[0], PAIR[1]))
    prompts = {"prompts": {"query": "what is "}, "default_prompt_name": "query"}
    cross_encoder(foreign, activation_fn="torch.nn.Identity", **prompts)
    assert score(foreign) == expected
    (table := tmp_path / "pairs.csv").write_text("sentence1,sentence2\n" + ",".join(PAIR))
    run_bert(
        "run_classifier", init_checkpoint=foreign, predict_file=table, output_dir=tmp_path / "o"
    )
    (line,) = read_json_lines(tmp_path / "o/predictions.jsonl")
    assert line["label"] == pytest.approx(expected, abs=1e-5)


def test_an_unknown_activation_is_refused_only_where_it_would_apply(foreign):
    cross_encoder(foreign, activation_fn="torch.nn.Tanh")
    with pytest.raises(UserError, match=r"activation torch\.nn\.Tanh, which is not supported"):
        score(foreign)
    assert bert.Embedder.load(foreign).embed("a film").shape == (32,)


def test_settings_of_a_head_that_is_not_there_are_not_refused(tmp_path):
    path, settings = tmp_path / "config.json", {"classifier_activation": "silu"}
    edit(path, model_type="modernbert", architectures=["ModernBertModel"], **settings)
    assert load_config(str(path)).hidden_act == "gelu_erf"
    edit(path, architectures=["ModernBertForSequenceClassification"])
    with pytest.raises(UserError, match="classifier_activation"):
        load_config(str(path))


def test_the_heads_dropout_applies_in_training(foreign, tmp_path):
    (table := tmp_path / "rows.csv").write_text("text,label\n" + "a film,x\nbad,y\n" * 2)

    def trained(rate):
        edit(foreign / "config.json", classifier_dropout=rate)
        flags = {"train_file": table, "init_checkpoint": foreign, "num_train_epochs": 3}
        flags["pooling"] = "pooler"
        out = tmp_path / str(rate)
        run_bert("run_classifier", "--do_train", "--eval_share=0", output_dir=out, **flags)
        return open_checkpoint(out).read("classifier/kernel").tolist()

    assert trained(None) == trained(0.1) != trained(0.5)


def test_a_saved_model_declares_its_length_inputs_and_activation(models):
    for name, length, function in ("topics", 24, "Sigmoid"), ("ranker", 128, "Identity"):
        tokenizer = json.loads((models / name / TOKENIZER).read_text())
        config = json.loads((models / name / "config.json").read_text())
        assert tokenizer["model_max_length"] == length
        assert "token_type_ids" in tokenizer["model_input_names"]
        assert config["sentence_transformers"]["activation_fn"].endswith(function)
