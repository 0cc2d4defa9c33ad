"""Times other runtimes, for `run.py`. Prints {who: rates}.

Usage: python peer_inference.py encode MODEL TEXT_FILE RUNTIME PRECISION ONNX_FILE
       python peer_inference.py export MODEL ONNX_FILE
       python peer_inference.py embed MODEL TEXT_FILE
       python peer_inference.py first_result MODEL
       python peer_inference.py whole_run MODEL TRAIN_JSON DEV_JSON FOLDER

`encode` gets lines that are already tokenized, and sorted by length into batches of 32.
"""

import json
import sys
from pathlib import Path

from measuring import repeated


def last_layer(model):
    import torch
    import transformers

    class LastLayer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = transformers.AutoModel.from_pretrained(model)

        def forward(self, input_ids, attention_mask):
            return self.encoder(input_ids, attention_mask).last_hidden_state

    return LastLayer().eval()


def export(model, path):
    import torch

    sample = torch.arange(40).view(4, 10), (torch.arange(40).view(4, 10) % 10 < 8).long()
    axes = dict.fromkeys(range(2), torch.export.Dim.DYNAMIC)
    torch.onnx.export(last_layer(model), sample, path, dynamic_shapes=(axes, axes), verbose=False)


def load_runtime(model, runtime, precision, path):
    if runtime == "ONNX Runtime":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda batch: session.run(None, batch)
    if runtime == "OpenVINO":
        import openvino

        hint = {"INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision]}
        return openvino.Core().compile_model(path, "CPU", hint)
    import torch

    torch.set_grad_enabled(False)
    network = last_layer(model).to(getattr(torch, precision))
    return lambda batch: network(*map(torch.from_numpy, batch.values()))


def encode(model, text, runtime, precision, path):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    lines = sorted(Path(text).read_text().splitlines(), key=lambda s: len(tokenizer.tokenize(s)))
    settings = {"padding": True, "return_tensors": "np", "return_token_type_ids": False}
    batches = [dict(tokenizer(lines[n : n + 32], **settings)) for n in range(0, len(lines), 32)]
    one = dict(tokenizer(lines[len(lines) // 2], **settings))
    network = load_runtime(model, runtime, precision, path)
    single = repeated(lambda: network(one), 1, 25)[4:]
    many = repeated(lambda: list(map(network, batches)), len(lines), 2)
    print(json.dumps({f"{runtime}": many, f"{runtime}: one": single}))


def embed(model, text):
    from sentence_transformers import SentenceTransformer

    network, lines = SentenceTransformer(model), Path(text).read_text().splitlines()
    network.encode(lines[:64])
    rates = repeated(lambda: network.encode(lines), len(lines))
    print(json.dumps({"sentence-transformers": rates}))


def first_result(model):
    import transformers

    print(transformers.pipeline("fill-mask", model)("The capital of France is [MASK]."))


def whole_run(model, train, dev, folder):
    """Three epochs, an evaluation and a saved model, in bfloat16 and grouped by length."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.BertForSequenceClassification.from_pretrained(model)
    splits = []
    for path in train, dev:
        sides = map(list, zip(*json.loads(Path(path).read_text()), strict=True))
        encoded = tokenizer(*sides, truncation=True, max_length=128)
        rows = (dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True))
        splits.append([row | {"labels": number % 2} for number, row in enumerate(rows)])
    settings = {"bf16": True, "use_cpu": True, "train_sampling_strategy": "group_by_length"}
    settings |= {"per_device_train_batch_size": 32, "per_device_eval_batch_size": 64}
    arguments = transformers.TrainingArguments(folder, num_train_epochs=3, report_to=[], **settings)
    collator = transformers.DataCollatorWithPadding(tokenizer)
    trainer = transformers.Trainer(network, arguments, collator, *splits)
    trainer.train()
    trainer.evaluate()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
