"""Classifiers pass between `bert run_classifier` and transformers with the same probabilities."""

import json

import numpy as np
import pytest
from conftest import VOCABULARY, read_json_lines, read_results, run_bert

pytestmark = pytest.mark.interop

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 24}
MODERN = SIZES | {f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "cls", "sep")}
FAMILIES = [
    ("bert", SIZES),
    ("roberta", SIZES | {"pad_token_id": 0, "type_vocab_size": 1}),
    ("distilbert", {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}),
    ("modernbert", MODERN | {"local_attention": 4, "classifier_pooling": "cls"}),
    ("modernbert", MODERN | {"local_attention": 4, "classifier_pooling": "mean"}),
]
ROWS = [
    ("the film was very good", "ann lives in paris", "entailment"),
    ("a bad meal", "who works?", "neutral"),
    ("bob is not in rome", "great", "contradiction"),
]


def save_random(folder, auto, family, settings):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(VOCABULARY), max_position_embeddings=40, **settings
    )
    model = getattr(transformers, auto).from_config(config)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    kind = "BertTokenizer" if family == "bert" else "DistilBertTokenizer"  # gives no segments
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
    return folder


def their_predictions(folder):
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    first, second, _ = map(list, zip(*ROWS, strict=True))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(first, second, padding=True, return_tensors="pt")
    rows = model(**inputs).logits.softmax(-1).tolist()
    return [{model.config.id2label[index]: p for index, p in enumerate(row)} for row in rows]


def write_rows(path):
    lines = [("sentence1", "sentence2", "gold_label"), *ROWS]
    path.write_text("".join("\t".join(line) + "\n" for line in lines))
    return path


def assert_same(out, folder):
    theirs = their_predictions(folder)
    assert (
        np.ptp([row["neutral"] for row in theirs]) > 2e-5
    )  # the texts matter, beyond the tolerance
    ours = [line["scores"] for line in read_json_lines(out / "predictions.jsonl")]
    assert ours == [pytest.approx(row, abs=2e-6) for row in theirs]


@pytest.mark.parametrize(("family", "settings"), FAMILIES)
def test_transformers_gives_our_probabilities(tmp_path, family, settings):
    table, out = write_rows(tmp_path / "rows.tsv"), tmp_path / "out"
    run_bert(
        "run_classifier",
        *("--do_train", "--do_predict", "--eval_share=0", "--learning_rate=0.02"),
        train_file=table,
        predict_file=table,
        init_checkpoint=save_random(tmp_path / "start", "AutoModel", family, settings),
        output_dir=out,
    )
    assert_same(out, out / "model")


def test_a_hub_style_head_keeps_its_labels_in_its_own_order(tmp_path):
    names = {"id2label": dict(enumerate(["neutral", "entailment", "contradiction"]))}
    auto, out = "AutoModelForSequenceClassification", tmp_path / "out"
    flags = {"init_checkpoint": save_random(tmp_path / "hub", auto, "bert", SIZES | names)}
    table = write_rows(tmp_path / "rows.tsv")
    modes = "--do_eval", "--do_predict"
    run_bert("run_classifier", *modes, **flags, eval_file=table, predict_file=table, output_dir=out)
    assert_same(out, tmp_path / "hub")
    theirs, loss = their_predictions(tmp_path / "hub"), read_results(out)["eval_loss"]
    chances = [row[label] for row, (_, _, label) in zip(theirs, ROWS, strict=True)]
    assert loss == pytest.approx(-np.log(chances).mean(), abs=1e-5)

    for split in "dev_matched", "dev_mismatched", "test_matched", "test_mismatched":
        write_rows(tmp_path / f"{split}.tsv")
    run_bert("run_classifier", *modes, **flags, task_name="mnli", data_dir=tmp_path, output_dir=out)
    assert read_results(out)["eval_loss"] == pytest.approx(loss)
    in_mnli_order = [[row[name] for name in sorted(row)] for row in theirs]
    np.testing.assert_allclose(np.loadtxt(out / "test_results.tsv"), in_mnli_order, atol=2e-6)
