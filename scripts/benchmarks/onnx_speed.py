"""Times our ONNX exports beside PyTorch's, both in ONNX Runtime, and compares their outputs.

Usage: python onnx_speed.py export FOLDER [MODEL...]
       python onnx_speed.py time FOLDER SST2_DEV_TSV [MODEL...]

`export` keeps what is in FOLDER already. It needs torch, transformers, onnxscript and the `onnx`
extra. Of PyTorch's variants, each row of the table counts the quickest.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from measuring import bert, run
from tokenizers import Tokenizer

ENCODER, CLASSIFIER = "AutoModel", "AutoModelForSequenceClassification"
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": ENCODER,
    "cross-encoder/ms-marco-MiniLM-L6-v2": CLASSIFIER,
    "dslim/bert-base-NER": "AutoModelForTokenClassification",
    "distilbert/distilbert-base-uncased": "AutoModelForMaskedLM",
    "FacebookAI/roberta-base": ENCODER,
    "answerdotai/ModernBERT-base": ENCODER,
    "sentence-transformers/all-mpnet-base-v2": ENCODER,
    "cross-encoder/nli-deberta-v3-xsmall": CLASSIFIER,
    "albert/albert-base-v2": ENCODER,
}
PRECISIONS = "float32", "int8"
SECONDS = 0.6  # for each graph and each input, and at least three rounds after a warm-up


def export(model, folder):
    pooling = {"pooling": "auto"} if MODELS[model] == ENCODER else {}
    for precision in PRECISIONS:
        if not (output := folder / precision).exists():
            flags = {"format": "onnx", "precision": precision, "output_dir": output}
            run(bert("export_model", init_checkpoint=model, **flags, **pooling))
    if not (folder / "peer.int8.onnx").exists():
        from peer_inference import fused_for_bert, quantize

        export_with_torch(model, folder)
        onnx.save(fused_for_bert(folder / "peer.float32.onnx"), folder / "peer_fused.float32.onnx")
        quantize(folder / "peer.float32.onnx", folder / "peer.int8.onnx")


def export_with_torch(model, folder):
    """With the inputs of ours, and only the output that Optimum's has."""
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, MODELS[model]).from_pretrained(model)

        def forward(self, input_ids, attention_mask, token_type_ids=None):
            types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
            return self.model(input_ids=input_ids, attention_mask=attention_mask, **types)[0]

    count = len(onnx.load(folder / "int8/model.onnx").graph.input)
    ids = torch.arange(5, 45).view(4, 10)
    sample = (ids, (ids % 10 != 4).long(), 0 * ids)[:count]
    axes = [dict.fromkeys(range(2), torch.export.Dim.DYNAMIC)] * count
    path = folder / "peer.float32.onnx"
    torch.onnx.export(FirstOutput().eval(), sample, path, dynamic_shapes=axes, verbose=False)


def session(path):
    options = onnxruntime.SessionOptions()
    # Or one graph's idle threads would take the cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    loaded = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in loaded.get_inputs()]
    return lambda feed: loaded.run(None, {name: feed[name] for name in names})[0]


def inputs(tokenizer, sentences):
    """Only the last batch has padding to speak of, which our export skips."""

    def feed(texts):
        rows = tokenizer.encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
        fields["token_type_ids"] = "type_ids"
        return {name: np.array([getattr(r, key) for r in rows]) for name, key in fields.items()}

    by_length = sorted(sentences, key=lambda text: len(tokenizer.encode(text)))
    middle = by_length[len(by_length) // 2 :]
    tokenizer.enable_padding()
    texts = {"sentence": middle[:1], "paragraph": [" ".join(middle[:10])]}
    texts |= {"16 alike": middle[:16], "16 unsorted": sentences[:16]}
    return {name: feed(each) for name, each in texts.items()}


def median_seconds(graphs, feed):
    """In turns, so that a drift in the machine's speed falls on all alike."""
    seconds = {name: [] for name in graphs}
    while min(map(len, seconds.values())) < 4 or max(map(sum, seconds.values())) < SECONDS:
        for name, graph in graphs.items():
            start = time.perf_counter()
            graph(feed)
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def compare(folder, sentences):
    feeds = inputs(Tokenizer.from_file(str(folder / "float32/tokenizer.json")), sentences)
    padded, exact = feeds["16 unsorted"], None
    for precision in PRECISIONS:
        peers = {path.name: session(path) for path in sorted(folder.glob(f"*.{precision}.onnx"))}
        graphs = {"ours": session(folder / precision / "model.onnx"), **peers}
        cells = [folder.name, precision]
        for feed in feeds.values():
            seconds = median_seconds(graphs, feed)
            ours, theirs = seconds.pop("ours"), min(seconds.values())
            cells.append(f"{1000 * ours:.3g} ms, {theirs / ours:.2f}×")
        outputs = [graphs[name](padded) for name in ("ours", f"peer.{precision}.onnx")]
        outputs = [o[padded["attention_mask"] > 0] if o.ndim == 3 else o for o in outputs]
        if exact is None:
            exact = outputs[1]
            cells.append(f"{abs(outputs[0] - exact).max() / max(abs(exact).max(), 1):.0e}")
        else:
            errors = (np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in outputs)
            cells.append("{:.1%} (theirs {:.1%})".format(*errors))
        print("|", " | ".join(cells), "|", flush=True)


def main(action, folder, *words):
    if action == "time":
        rows, *words = words
        sentences = [line.split("\t")[0] for line in Path(rows).read_text().splitlines()[1:]]
    for model in words or MODELS:
        own = Path(folder, Path(model).name)
        export(model, own) if action == "export" else compare(own, sentences)


if __name__ == "__main__":
    main(*sys.argv[1:])
