"""Times other runtimes, for `run.py`. Prints [[who, rates], ...].

Usage: python peer_inference.py encode RUNTIME ONNX_FILE MODEL PRECISION TEXT_FILE...
       python peer_inference.py predict CLASS MODEL INPUTS_JSON
       python peer_inference.py export MODEL [fused] ONNX_FILE
       python peer_inference.py quantize ONNX_FILE INT8_FILE
       python peer_inference.py calibrate ONNX_FILE MODEL TEXT_FILE XML_FILE
       python peer_inference.py embed MODEL TEXT_FILE
       python peer_inference.py first_result MODEL
       python peer_inference.py whole_run MODEL TRAIN_JSON DEV_JSON FOLDER

`encode` gets lines that are already tokenized, and sorted by length into 16 batches.
"""

import functools
import json
import statistics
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


def with_fused_attention(model):
    """BERT with ONNX Runtime's own attention, which its optimizer doesn't find in an export."""
    import torch

    network = last_layer(model)
    layers, heads = network.encoder.encoder.layer, network.encoder.config.num_attention_heads
    for layer in layers:
        parts = [getattr(layer.attention.self, name) for name in ("query", "key", "value")]
        layer.register_buffer("qkv", torch.cat([each.weight.data.T for each in parts], 1))
        layer.register_buffer("qkv_bias", torch.cat([each.bias.data for each in parts]))

    def forward(input_ids, attention_mask):
        hidden, lengths = network.encoder.embeddings(input_ids), attention_mask.sum(1).int()
        for layer in layers:
            inputs = hidden, layer.qkv, layer.qkv_bias, lengths
            result = {"dtype": hidden.dtype, "shape": hidden.shape, "version": 1}
            name = "com.microsoft::Attention"
            context = torch.onnx.ops.symbolic(name, inputs, {"num_heads": heads}, **result)
            hidden = layer.feed_forward_chunk(layer.attention.output(context, hidden))
        return hidden

    network.forward = forward
    return network


def export(model, *words):
    import torch

    *fused, path = words
    network = with_fused_attention(model) if fused else last_layer(model)
    sample = torch.arange(40).view(4, 10), (torch.arange(40).view(4, 10) % 10 < 8).long()
    axes = dict.fromkeys(range(2), torch.export.Dim.DYNAMIC)
    torch.onnx.export(network, sample, path, dynamic_shapes=(axes, axes), verbose=False)


def fused_for_bert(path):
    """The model after ONNX Runtime's own fusions for BERT."""
    import onnx
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    plain, fusions = onnx.load(path), FusionOptions("bert")
    norms = (node for node in plain.graph.node if node.op_type == "LayerNormalization")
    fusions.enable_skip_layer_norm = all(len(node.input) == 3 for node in norms)  # it needs a bias
    fused = optimize_model(plain, optimization_options=fusions, opt_level=0).model
    fused.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return fused


def quantize(path, output):
    """ONNX Runtime's dynamic int8, after those fusions."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    fused = fused_for_bert(path)
    del fused.graph.value_info[:]  # the quantizer transposes weights, and then trips over these
    settings = {"DefaultTensorType": onnx.TensorProto.FLOAT, "MatMulConstBOnly": True}
    products = ["MatMul", "Attention"]
    quantize_dynamic(fused, output, products, per_channel=True, extra_options=settings)


def calibrate(path, model, text, output):
    """OpenVINO's int8, by NNCF's recipe for Transformers. Its scales are fixed from these lines."""
    import nncf
    import openvino

    lines = [[line] for line in Path(text).read_text().splitlines()]
    network, data = openvino.Core().read_model(path), nncf.Dataset(lines, batch_maker(model))
    narrow = nncf.quantize(network, data, model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(narrow, output, compress_to_fp16=False)


def batch_maker(model):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    settings = {"padding": True, "return_tensors": "np", "return_token_type_ids": False}
    return lambda lines: dict(tokenizer(lines, **settings))


def load_runtime(model, runtime, precision, path, overlaps):
    """The runtime's ways to run a list of batches. The quickest one counts."""
    if runtime == "OpenVINO":
        import openvino

        hint = {"INFERENCE_PRECISION_HINT": "f32" if precision == "float32" else "bf16"}
        network = openvino.Core().compile_model(path, "CPU", hint)
        ways = [lambda batches: list(map(network, batches))]
        if not overlaps:
            return ways
        hint["PERFORMANCE_HINT"] = "THROUGHPUT"
        queue = openvino.AsyncInferQueue(openvino.Core().compile_model(path, "CPU", hint))

        def overlapped(batches):
            for batch in batches:
                queue.start_async(batch)
            queue.wait_all()

        return [*ways, overlapped]
    if runtime == "ONNX Runtime":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return [lambda batches: [session.run(None, batch) for batch in batches]]
    import torch
    import torch._inductor.config

    torch.set_grad_enabled(False)
    network = last_layer(model).to(getattr(torch, precision))
    if runtime == "torch, compiled":
        torch._inductor.config.freezing = True
        network = torch.compile(network, dynamic=True)
    return [lambda batches: [network(*map(torch.from_numpy, b.values())) for b in batches]]


def encode(runtime, path, model, precision, *files):
    as_batch = batch_maker(model)
    texts = [Path(each).read_text().splitlines() for each in files]
    texts = [sorted(each, key=lambda line: as_batch([line])["input_ids"].size) for each in texts]
    ways = load_runtime(model, runtime, precision, path, overlaps=len(texts[0]) > 1)

    def rates(lines):
        size = max(len(lines) // 16, 1)
        batches = [as_batch(lines[start : start + size]) for start in range(0, len(lines), size)]
        tries = (repeated(functools.partial(way, batches), len(lines)) for way in ways)
        return max(tries, key=statistics.median)

    print(json.dumps([(runtime, rates(lines)) for lines in texts]))


def predict(kind, model, path):
    """A pipeline, on inputs sorted by length. There is none for answers, which get logits alone."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    inputs = json.loads(Path(path).read_text())
    inputs.sort(key=lambda each: len(tokenizer.tokenize(str(each))))
    settings = {"batch_size": max(len(inputs) // 8, 1)}
    if kind == "QuestionAnswerer":
        network = transformers.AutoModelForQuestionAnswering.from_pretrained(model)

        def pipeline(pairs, **_):
            return [network(**tokenizer(*pair, return_tensors="pt")) for pair in pairs]
    else:
        tasks = {"Classifier": "text-classification", "Tagger": "ner", "MaskFiller": "fill-mask"}
        pipeline = transformers.pipeline(tasks[kind], model)
    if kind == "Classifier":
        inputs = [{"text": first, "text_pair": second} for first, second in inputs]
    rates = repeated(lambda: pipeline(inputs, **settings), len(inputs))
    print(json.dumps([("transformers", rates)]))


def embed(model, text):
    from sentence_transformers import SentenceTransformer

    network, lines = SentenceTransformer(model), Path(text).read_text().splitlines()
    rates = repeated(lambda: network.encode(lines), len(lines))
    print(json.dumps([("sentence-transformers", rates)]))


def first_result(model):
    import transformers

    print(transformers.pipeline("fill-mask", model)("The capital of France is [MASK]."))


def whole_run(model, train, dev, folder, frozen="0"):
    """Three epochs, an evaluation and a saved model, in bfloat16 and grouped by length."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.BertForSequenceClassification.from_pretrained(model)
    if count := int(frozen):
        for part in network.bert.embeddings, *network.bert.encoder.layer[:count]:
            part.requires_grad_(False)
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
