"""A model trained by `run_squad` opens in transformers, and gives the same logits there."""

import json

import pytest
from conftest import run_bert

pytestmark = pytest.mark.interop

QUESTION = "Where does Ann live?"
CONTEXTS = ["Ann lives in Rome, not in Oslo.", "Bob works. Ann's home is  a café in 北京!"]
BERT = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
SIZES = {
    "google/bert_uncased_L-2_H-128_A-2": None,
    "FacebookAI/roberta-base": BERT,
    "FacebookAI/xlm-roberta-base": BERT,
    "distilbert/distilbert-base-uncased": {"dim": 16, "n_layers": 2, "n_heads": 2},
    "answerdotai/ModernBERT-base": BERT | {"layer_types": ["full_attention", "sliding_attention"]},
}


@pytest.mark.parametrize("source", SIZES)
def test_transformers_gives_the_same_logits(tmp_path, source):
    import torch
    import transformers

    if sizes := SIZES[source]:  # the real tokenizer, with a small random encoder
        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(source, initializer_range=0.3, **sizes)
        transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "start")
        transformers.AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path / "start")
        source = tmp_path / "start"
    paragraphs = []
    for context, city in zip(CONTEXTS, ["Rome", "北京"], strict=True):
        answers = [{"text": city, "answer_start": context.index(city)}]
        entry = {"id": context, "question": QUESTION, "answers": answers}
        paragraphs.append({"context": context, "qas": [entry]})
    data, run = tmp_path / "data.json", tmp_path / "run"
    data.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    flags = {"train_file": data, "predict_file": data, "init_checkpoint": source, "output_dir": run}
    run_bert("run_squad", "--do_train", "--do_predict", learning_rate=1e-3, **flags)

    model, report = transformers.AutoModelForQuestionAnswering.from_pretrained(
        run / "model", output_loading_info=True
    )
    assert not any(report.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
    for context, candidates in json.loads((run / "nbest_predictions.json").read_text()).items():
        inputs = tokenizer(QUESTION, context, return_tensors="pt", return_offsets_mapping=True)
        offsets = inputs.pop("offset_mapping")[0].tolist()
        with torch.no_grad():
            output = model(**inputs)
        own = [index for index, part in enumerate(inputs.sequence_ids()) if part == 1]
        for each in candidates:
            for side, inside in ("start", each["start"]), ("end", each["end"] - 1):
                logits = output[f"{side}_logits"][0]
                theirs = [logits[i].item() for i in own if offsets[i][0] <= inside < offsets[i][1]]
                assert pytest.approx(each[f"{side}_logit"], abs=1e-4) in theirs
