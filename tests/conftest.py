import contextlib
import io
import json
import sys
from unittest import mock

import pytest

from bert.__main__ import main
from bert.commands import process

process.load_tensorflow()  # the quick import, before a test module does the slow one

WORDS = """the a an is was and not very in of to who what where lives works good great fine bad
awful poor film book meal trip ann bob cara paris rome oslo ##s ##ly ##ing"""
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"
VOCABULARY = list(
    dict.fromkeys(
        [
            *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
            *WORDS.split(),
            *LETTERS,
            *(f"##{letter}" for letter in LETTERS),
            *".,?!-'北京我住在，。",
        ]
    )
)
CONFIG = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "max_position_embeddings": 128,
    "type_vocab_size": 2,
}


def run_bert(command, *words, **flags):
    """Runs `bert COMMAND` in this process and returns its log. An error raises SystemExit."""
    return run_main(main, command, *words, **flags)


def run_main(main, *words, **flags):
    arguments = ["bert", *words, *(f"--{name}={value}" for name, value in flags.items())]
    with (
        mock.patch.object(sys, "argv", arguments),
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        main()
    return log.getvalue()


def read_results(folder):
    lines = (folder / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """An uncased encoder with random weights and no head, laid out as Google's releases are."""
    import keras

    from bert import BertConfig, BertModel
    from bert.checkpoints.google import write_checkpoint
    from bert.nn.layers import named_weights

    folder = tmp_path_factory.mktemp("small_model")
    keras.utils.set_random_seed(0)
    model = BertModel(BertConfig(**CONFIG, initializer_range=0.1))
    write_checkpoint(str(folder / "bert_model.ckpt"), model.config, dict(named_weights(model)), 0)
    (folder / "bert_config.json").write_text(json.dumps(CONFIG))
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return folder


@pytest.fixture(scope="session")
def models(small_model, tmp_path_factory):
    """A folder of Hugging Face folders: `small_model` with a random head of each kind."""
    import numpy as np

    from bert.checkpoints.head import Head
    from bert.checkpoints.hugging_face import write_model
    from bert.checkpoints.loading import open_checkpoint
    from bert.text.loading import load_tokenizer

    folder, source = tmp_path_factory.mktemp("models"), open_checkpoint(small_model)
    encoder = {name: source.read(name) for name in source.shapes}
    random, width, short = np.random.default_rng(0), CONFIG["hidden_size"], {"max_seq_length": 24}
    columns = {"text": ["review"], "text_pair": [], "label": ["label"], "label_separator": ","}
    own = short | {"columns": columns | {"problem_type": "single_label"}}
    words = {"dense/kernel": (width, width), "bias": (len(VOCABULARY),)}
    words |= dict.fromkeys(["dense/bias", "norm/gamma", "norm/beta"], (width,))
    nli = "neutral", "ENTAILMENT", "contradiction"
    heads = {
        "reviews": (Head("classifier", ("bad", "fine", "good"), "single_label", own), 3),
        "topics": (Head("classifier", ("film", "meal", "trip"), "multi_label", short), 3),
        "ranker": (Head("classifier", (), "regression"), 1),
        "entities": (Head("tagger", ("O", "B-PER", "I-PER", "B-LOC"), settings=short), 4),
        "squad": (Head("span", settings=short | {"doc_stride": 6, "max_query_length": 8}), 2),
        "pretrained": (Head("pretraining", settings=short), 0),
        "nli": (Head("classifier", nli, "single_label", {"max_seq_length": 32}), 3),
    }
    files = load_tokenizer(small_model).files()
    for name, (head, size) in heads.items():
        shapes = {"kernel": (width, size), "bias": (size,)} if size else words
        prefix = head.kind if size else "masked_lm"
        new = {f"{prefix}/{key}": random.normal(0, 0.4, shape) for key, shape in shapes.items()}
        write_model(str(folder / name), source.config, encoder | new, head, files)
    write_model(str(folder / "encoder"), source.config, encoder, None, files)
    return folder


@pytest.fixture(scope="session")
def translation_model(small_model, tmp_path_factory):
    """With the vocabulary of `small_model`, and one step of training."""
    import bert

    folder = tmp_path_factory.mktemp("translation_model")
    config = bert.BertConfig.transformer(len(VOCABULARY), hidden_size=16, num_hidden_layers=1)
    (folder / "config.json").write_text(config.to_json_string())
    files = {"bert_config_file": folder / "config.json", "vocab_file": small_model / "vocab.txt"}
    pairs = [("a good film", "a bad meal")] * 4
    bert.Translator.train(pairs, num_train_steps=1, **files).save(folder / "model")
    return folder / "model"
