"""Using a model, beside its peers. A case yields comparisons, whose first timing is ours."""

import functools
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import BASE, MINI_LM, Bench, Comparison, base_flops
from measuring import HERE, Timing, bert, script, whole
from own_python import OURS

from bert.checkpoints.loading import open_checkpoint
from bert.text.loading import load_tokenizer

TUNED = f"{OURS} after `tune_process`"
LARGE_SQUAD = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"


def peers(bench: Bench, precision: str) -> list[tuple[str, str]]:
    if precision == "int8":
        return [("OpenVINO", precision), ("ONNX Runtime", precision)]
    runtimes = ["torch", *["torch, compiled"] * bench.compile, "OpenVINO"]
    return [(each, precision) for each in runtimes + ["ONNX Runtime"] * (precision == "float32")]


def peer_model(bench: Bench, runtime: str, precision: str) -> Path:
    if runtime == "ONNX Runtime":
        return (bench.onnx_int8 if precision == "int8" else bench.onnx)(BASE, "fused")
    if precision != "int8":
        return bench.onnx(BASE)
    sample = bench.sentences(64)
    return bench.converted("nncf.xml", "calibrate", bench.onnx(BASE), BASE, sample)


def encoded(bench: Bench, sides: list[tuple[str, str]], *files: Path) -> Iterator[list[Timing]]:
    """For each file, the timing of each runtime in its precision."""

    def timings(runtime: str, precision: str) -> Iterator[Timing]:
        arguments = BASE, precision, *files
        if runtime in (OURS, TUNED):
            words = ["tuned"] * (runtime == TUNED)
            found = script([sys.executable], "own_python.py", *words, "encode", *arguments)
        else:
            model = peer_model(bench, runtime, precision)
            found = script(bench.peer, "peer_inference.py", "encode", runtime, model, *arguments)
        return (each._replace(who=f"{runtime}, {precision}") for each in found)

    return map(list, zip(*itertools.starmap(timings, sides), strict=True))


def one_sentence(bench: Bench) -> Iterator[Comparison]:
    """That of median length among the 512."""
    lines = bench.sentences(512).read_text().splitlines()
    order = load_tokenizer(open_checkpoint(BASE).folder).encode(lines).lengths.argsort()
    path = bench.write("one.txt", lines[order[len(lines) // 2]])
    for precision in "float32", "bfloat16", "int8":
        sides = [(TUNED, precision), (OURS, precision), *peers(bench, precision)]
        (timings,) = encoded(bench, sides, path)
        yield Comparison("One sentence with bert-base-uncased", "lines/s", timings)


def batches(bench: Bench, sides: list[tuple[str, str]]) -> Iterator[Comparison]:
    files = {"512 sentences": bench.sentences(512), "48 paragraphs": bench.paragraphs(48)}
    precision = sides[0][1]
    for name, timings in zip(files, encoded(bench, sides, *files.values()), strict=True):
        work = f"Encoding {name} with bert-base-uncased", "lines/s", timings
        flops = base_flops([[line] for line in files[name].read_text().splitlines()], 1, 512)
        yield Comparison(*work) if precision == "int8" else Comparison(*work, flops, precision)


def encoding(bench: Bench) -> Iterator[Comparison]:
    for precision in "float32", "bfloat16":
        yield from batches(bench, [(OURS, precision), *peers(bench, precision)])


def int8_encoding(bench: Bench) -> Iterator[Comparison]:
    wider = [(TUNED, "bfloat16"), ("OpenVINO", "bfloat16")]
    return batches(bench, [(TUNED, "int8"), (OURS, "int8"), *peers(bench, "int8"), *wider])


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
    (ours,) = script([sys.executable], "own_python.py", "encode", MINI_LM, "float32", text)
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
