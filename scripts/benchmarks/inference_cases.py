"""Using a model, beside its peers. A case yields comparisons, whose first timing is ours."""

import functools
import json
import sys
from collections.abc import Iterator

from bench import BASE, MINI_LM, Bench, Comparison, base_flops
from measuring import HERE, bert, run, script, whole

LARGE_SQUAD = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"


def encoding(bench: Bench) -> Iterator[Comparison]:
    onnx, work = bench.folder / "model.onnx", "with bert-base-uncased"
    run([*bench.peer, HERE / "peer_inference.py", "export", BASE, onnx])
    files = {"512 sentences": bench.sentences(512), "48 paragraphs": bench.paragraphs(48)}
    for precision in "float32", "bfloat16":
        arguments = BASE, precision, *files.values()
        timings = list(script([sys.executable], "own_python.py", "encode", *arguments))
        runtimes = ["torch", *["torch, compiled"] * bench.compile, "OpenVINO"]
        for runtime in runtimes + ["ONNX Runtime"] * (precision == "float32"):
            timings += script(bench.peer, "peer_inference.py", "encode", runtime, onnx, *arguments)
        yield Comparison(f"One sentence {work}, {precision}", "lines/s", timings[::3])
        for number, (name, path) in enumerate(files.items(), start=1):
            flops = base_flops([[line] for line in path.read_text().splitlines()], 1, 512)
            title = f"Encoding {name} {work}, {precision}"
            yield Comparison(title, "lines/s", timings[number::3], flops, precision)


def int8_encoding(bench: Bench) -> Iterator[Comparison]:
    files = {"512 sentences": bench.sentences(512), "48 paragraphs": bench.paragraphs(48)}
    peer = "peer_inference.py", "encode", "ONNX Runtime", bench.onnx_int8(BASE), BASE, "int8"
    timings = []
    for precision in "int8", "bfloat16", "float32":
        own = script([sys.executable], "own_python.py", "encode", BASE, precision, *files.values())
        timings += [each._replace(who=f"{each.who}, {precision}") for each in own]
    theirs = script(bench.peer, *peer, *files.values())
    timings += [each._replace(who=f"{each.who}, int8") for each in theirs]
    for number, name in enumerate(["One sentence", *files]):
        yield Comparison(f"{name} with bert-base-uncased", "lines/s", timings[number::3])


def int8_command(bench: Bench) -> Iterator[Comparison]:
    flags = {"input_file": bench.sentences(512), "output_file": bench.folder / "out.jsonl"}
    command = bert("predict", init_checkpoint=BASE, pooling="mean", **flags)
    timings = [
        whole(f"bert-toolkit, {precision}", [*command, f"--precision={precision}"], 512, 2)
        for precision in ("int8", "bfloat16", "float32")
    ]
    yield Comparison("`bert predict` on the 512 sentences, whole process", "lines/s", timings)


def predictors(bench: Bench) -> Iterator[Comparison]:
    sentences, pairs = bench.sentences(128).read_text().splitlines(), bench.questions()[::30]
    for kind, model, inputs in (
        ("Classifier", "cross-encoder/ms-marco-MiniLM-L6-v2", pairs[:64]),
        ("Tagger", "dslim/bert-base-NER", sentences),
        ("MaskFiller", BASE, [f"{sentence}[MASK] ." for sentence in sentences]),
        ("QuestionAnswerer", LARGE_SQUAD, pairs[:8]),
    ):
        arguments = "predict", kind, model, bench.write("inputs.json", json.dumps(inputs))
        timings = [*script([sys.executable], "own_python.py", *arguments)]
        timings += script(bench.peer, "peer_inference.py", *arguments)
        yield Comparison(f"`bert.{kind}` on {len(inputs)} inputs", "inputs/s", timings)


def embedding(bench: Bench) -> Iterator[Comparison]:
    text = bench.sentences(2000)
    _, ours = script([sys.executable], "own_python.py", "encode", MINI_LM, "float32", text)
    theirs = script(bench.peer, "peer_inference.py", "embed", MINI_LM, text)
    yield Comparison("Embedding 2,000 lines with all-MiniLM-L6-v2", "lines/s", [ours, *theirs])


def features(bench: Bench) -> Iterator[Comparison]:
    words = [f"--input_file={bench.sentences(512)}", f"--output_file={bench.folder / 'out.jsonl'}"]
    words += bench.original_flags()
    timings = [whole("bert-toolkit", [*bert("extract_features"), *words], 512, 2)]
    if bench.original:
        command = [bench.original, "-m", "bert.extract_features", *words]
        timings.append(whole("the original", command, 512, 1, bench.folder))
    yield Comparison("`extract_features` on 512 lines, whole process", "lines/s", timings)


def first_result(bench: Bench) -> Iterator[Comparison]:
    text = bench.write("one.txt", "The capital of France is [MASK].\n")
    ours = bert("predict", init_checkpoint=BASE, input_file=text)
    theirs = [*bench.peer, HERE / "peer_inference.py", "first_result", BASE]
    timings = [whole("bert-toolkit", ours, 60, 3), whole("transformers", theirs, 60, 3)]
    yield Comparison("Start to first result, bert-base-uncased", "runs/minute", timings)


def preparation(bench: Bench) -> Iterator[Comparison]:
    own = functools.partial(script, [sys.executable], "own_python.py")
    yield Comparison("Tokenizing", "lines/s", [*own("tokenize", BASE, bench.sentences(100_000))])
    corpus = bench.data / "wiki_en/wiki_0[0-3].gz"
    timings = [*own("feed", BASE, corpus, bench.folder / "cache")]
    yield Comparison("Making pretraining batches, one thread", "tokens/s", timings)
