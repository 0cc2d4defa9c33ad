"""The benchmarks. Each yields comparisons, whose first timing is this toolkit's."""

import dataclasses
import functools
import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from measuring import HERE, Timing, bert, run, script, training, whole

from bert.checkpoints.configs import load_config
from bert.checkpoints.hugging_face_config import config_json
from bert.checkpoints.loading import open_checkpoint
from bert.files.conll import read_sentences
from bert.files.squad import read_squad
from bert.text.fitting import Texts
from bert.text.loading import load_tokenizer

BASE, CASED = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
TINY, MODERN = "google/bert_uncased_L-2_H-128_A-2", "answerdotai/ModernBERT-base"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
BASE_WEIGHTS = 12 * 12 * 768**2  # of the blocks
ROWS = 3668  # as in MRPC, so that every fine-tuning run has as many steps


class Comparison(NamedTuple):
    work: str
    unit: str
    timings: list[Timing]
    flops: float = 0.0  # in the blocks' dense layers, for each unit
    precision: str = "bfloat16"


@dataclasses.dataclass
class Bench:
    data: Path
    peer: str  # a Python with torch, transformers, sentence-transformers, onnxruntime and openvino
    original: str | None  # a Python with bert-tensorflow
    compile: bool
    folder: Path  # for one benchmark's files

    def write(self, name: str, text: str) -> Path:
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def glue(self, task: str, split: str = "train") -> list[list[str]]:
        lines = (self.data / f"glue/{task}/{split}.tsv").read_text("utf-8-sig").split("\n")[1:]
        return [
            line.split("\t")[slice(3, 5) if task == "MRPC" else slice(1)] for line in lines if line
        ]

    def sentences(self, count: int) -> Path:
        rows = self.glue("SST-2", "dev") + self.glue("SST-2")
        return self.write(
            f"{count}.txt", "".join(f"{rows[n % len(rows)][0]}\n" for n in range(count))
        )

    def peer_training(self, rows: object = None, **settings: object) -> list[Timing]:
        settings |= {"data": str(self.write("rows.json", json.dumps(rows)))}
        return list(
            script(self.peer, "peer_training.py", json.dumps({"compile": self.compile} | settings))
        )

    def original_flags(self) -> list[str]:
        """BERT-Base in Google's layout."""
        folder = self.folder / "google"
        run(
            bert(
                "export_model",
                init_checkpoint=BASE,
                format="google",
                pooling="auto",
                output_dir=folder,
            )
        )
        files = {"vocab_file": "vocab.txt", "bert_config_file": "bert_config.json"}
        return [
            f"--{k}={folder / v}"
            for k, v in (files | {"init_checkpoint": "bert_model.ckpt"}).items()
        ]


def base_flops(rows: list, passes: int, length: int = 128, model: str = BASE) -> float:
    tokenizer = load_tokenizer(open_checkpoint(model).folder)
    lengths = Texts.encode(tokenizer, *zip(*rows, strict=True)).lengths
    return 2 * passes * BASE_WEIGHTS * lengths.clip(max=length).mean()


def classification(bench: Bench, task: str, model: str, precision: str) -> Iterator[Comparison]:
    lines = (bench.data / f"glue/{task}/train.tsv").read_text("utf-8-sig").split("\n")[: ROWS + 1]
    data, rows = bench.write("data/train.tsv", "\n".join(lines)).parent, bench.glue(task)[:ROWS]
    flags = {"task_name": task, "data_dir": data, "init_checkpoint": model, "precision": precision}
    intervals = 2 if precision == "float32" or model == MODERN else 3
    ours = training("run_classifier", bench.folder / "run", intervals, learning_rate=2e-5, **flags)
    theirs = bench.peer_training(
        rows, task="classify", model=model, size=32, steps=9, precision=precision
    )
    if bench.original and task == "MRPC":
        theirs.append(original_fine_tuning(bench, steps=3))
    flops = base_flops(rows, 3) if model == BASE else 0
    work = f"Fine-tuning {model.partition('/')[2]} on {task}, {precision}"
    yield Comparison(work, "examples/s", [ours, *theirs], flops, precision)


def original_fine_tuning(bench: Bench, steps: int) -> Timing:
    """On MRPC. It logs no rate in a short run, so this takes a one-step run from a longer one."""
    lines = (bench.data / "glue/MRPC/train.tsv").read_text("utf-8-sig").split("\n")
    command = [bench.original, "-m", "bert.run_classifier", "--task_name=MRPC", "--do_train"]
    command += [*bench.original_flags(), "--num_train_epochs=1", "--data_dir=short"]
    seconds = []
    for count in 1, 1 + steps:
        bench.write("short/train.tsv", "\n".join(lines[: 32 * count + 1]))
        timing = whole("the original", [*command, f"--output_dir={count}"], 1, 1, bench.folder)
        seconds.append(1 / timing.rates[0])
    return timing._replace(rates=[32 * steps / (seconds[1] - seconds[0])])


def squad(bench: Bench) -> Iterator[Comparison]:
    path = bench.data / "squad/train-v1.1.part.json"
    rows = [(each.text, each.context) for each in read_squad(str(path)).questions]
    flags = {"train_file": path, "init_checkpoint": BASE, "train_batch_size": 8}
    ours = training("run_squad", bench.folder / "run", num_train_epochs=0.7, **flags)
    theirs = bench.peer_training(rows, task="answer", model=BASE, size=8, steps=12)
    work = "Fine-tuning bert-base-uncased on SQuAD at 384, batch 8"
    yield Comparison(work, "windows/s", [ours, *theirs], base_flops(rows, 3, 384))


def tagging(bench: Bench) -> Iterator[Comparison]:
    path = bench.data / "wnut17/wnut17train.conll"
    rows = [sentence.words for sentence in read_sentences(str(path))]
    flags = {"train_file": path, "init_checkpoint": CASED, "train_batch_size": 32, "eval_share": 0}
    ours = training("run_tagger", bench.folder / "run", num_train_epochs=3, **flags)
    theirs = bench.peer_training(rows, task="tag", model=CASED, size=32, steps=12)
    flops = base_flops([[" ".join(words)] for words in rows], 3, 512, CASED)
    yield Comparison("Tagging WNUT-17 with bert-base-cased", "sentences/s", [ours, *theirs], flops)


def pretraining(bench: Bench, size: str, length: int) -> Iterator[Comparison]:
    is_base, config = size == "base", load_config(size)
    masked, config.vocab_size = (0.15, 30522) if is_base else (0.3, 8192)
    flags = {"corpus": bench.data / "wiki_en/wiki_0[0-3].gz", "bert_config_file": size}
    flags |= {"init_checkpoint": BASE} if is_base else {"vocab_size": config.vocab_size}
    flags |= {"max_seq_length": length, "train_batch_tokens": 4096, "masked_lm_prob": masked}
    ours = training(
        "run_pretraining", bench.folder / "run", num_train_steps=80 if is_base else 600, **flags
    )
    folder = bench.write("peer/config.json", config_json(config, None, 0, False).decode()).parent
    settings = {"size": 4096 // length, "length": length, "masked": masked, "muon": not is_base}
    theirs = bench.peer_training(
        task="pretrain", model=str(folder), steps=3 if is_base else 24, **settings
    )
    timings = [each._replace(rates=[r * length for r in each.rates]) for each in (ours, *theirs)]
    yield Comparison(
        f"Pretraining {size} at {length}", "tokens/s", timings, 6 * BASE_WEIGHTS * is_base
    )


def tiny_run(bench: Bench) -> Iterator[Comparison]:
    flags = {"task_name": "MRPC", "data_dir": bench.data / "glue/MRPC", "init_checkpoint": TINY}
    flags |= {"do_train": True, "do_eval": True, "overwrite_output_dir": True}
    ours = bert("run_classifier", output_dir=bench.folder / "run", **flags)
    splits = [bench.write(f"{s}.json", json.dumps(bench.glue("MRPC", s))) for s in ("train", "dev")]
    theirs = [
        bench.peer,
        HERE / "peer_inference.py",
        "whole_run",
        TINY,
        *splits,
        bench.folder / "peer",
    ]
    timings = [whole("bert-toolkit", ours, 60, 2), whole("transformers", theirs, 60, 2)]
    yield Comparison("BERT-Tiny on MRPC, whole process", "runs/minute", timings)


def translation(bench: Bench) -> Iterator[Comparison]:
    """Post-norm, which is Marian's only form, trained for long enough to end its sentences."""
    files = [bench.data / f"multi30k/{name}.gz" for name in ("train.en", "train.de", "val.en")]
    *sides, lines = (gzip.decompress(path.read_bytes()).decode().splitlines() for path in files)
    config = dataclasses.replace(load_config("transformer-tiny"), norm_first=False)
    flags = {"train_source": files[0], "train_target": files[1], "train_batch_size": 244}
    flags |= {"bert_config_file": bench.write("config.json", config.to_json_string())}
    ours = training("run_translation", bench.folder / "run", None, num_train_epochs=4, **flags)
    model, rows = bench.folder / "run/model", list(zip(*sides, strict=True))
    theirs = bench.peer_training(
        rows, task="translate", model=str(model), size=244, steps=24, muon=True
    )
    tokens = load_tokenizer(str(model)).encode(sides[1]).lengths.mean() + 1
    timings = [each._replace(rates=[r * tokens for r in each.rates]) for each in (ours, *theirs)]
    yield Comparison("Training transformer-tiny on Multi30k", "target tokens/s", timings)

    source, outputs = bench.write("val.en", "\n".join(lines)), [bench.folder / n for n in "ab"]
    timings = [*script(sys.executable, "own_python.py", "translate", model, source, outputs[0])]
    timings += script(bench.peer, "peer_marian.py", model, source, outputs[1])
    same = sum(map(str.__eq__, *(path.read_text().splitlines() for path in outputs))) / len(lines)
    yield Comparison(f"Translating with a beam of 5 ({same:.0%} the same)", "sentences/s", timings)


def encoding(bench: Bench) -> Iterator[Comparison]:
    text, onnx = bench.sentences(512), bench.folder / "model.onnx"
    run([bench.peer, HERE / "peer_inference.py", "export", BASE, onnx])
    flops = base_flops([[line] for line in text.read_text().splitlines()], 1)
    for precision in "float32", "bfloat16":
        timings = list(script(sys.executable, "own_python.py", "encode", BASE, text, precision))
        for runtime in "torch", "OpenVINO", *["ONNX Runtime"] * (precision == "float32"):
            timings += script(
                bench.peer, "peer_inference.py", "encode", BASE, text, runtime, precision, onnx
            )
        work = f"bert-base-uncased, {precision}"
        yield Comparison(
            f"Encoding 512 lines with {work}", "lines/s", timings[::2], flops, precision
        )
        singles = [each._replace(who=each.who.removesuffix(": one")) for each in timings[1::2]]
        yield Comparison(f"One sentence with {work}", "lines/s", singles)


def embedding(bench: Bench) -> Iterator[Comparison]:
    text = bench.sentences(2000)
    ours, _ = script(sys.executable, "own_python.py", "encode", MINI_LM, text, "float32")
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
    theirs = [bench.peer, HERE / "peer_inference.py", "first_result", BASE]
    timings = [whole("bert-toolkit", ours, 60, 3), whole("transformers", theirs, 60, 3)]
    yield Comparison("Start to first result, bert-base-uncased", "runs/minute", timings)


def preparation(bench: Bench) -> Iterator[Comparison]:
    own = functools.partial(script, sys.executable, "own_python.py")
    yield Comparison("Tokenizing", "lines/s", [*own("tokenize", BASE, bench.sentences(100_000))])
    corpus = bench.data / "wiki_en/wiki_0[0-3].gz"
    timings = [*own("feed", BASE, corpus, bench.folder / "cache")]
    yield Comparison("Making pretraining batches, one thread", "tokens/s", timings)


def tenfold(bench: Bench) -> Iterator[Comparison]:
    """Each command on an input and on ten times as much, with BERT-Tiny."""
    out, tiny = bench.folder / "out", {"init_checkpoint": TINY}
    vocabulary = {"vocab_file": open_checkpoint(TINY).folder, "dupe_factor": 1}
    commands = {
        "predict": {**tiny, "pooling": "mean", "output_file": f"{out}.npy"},
        "extract_features": {**tiny, "layers": -1, "output_file": f"{out}.jsonl"},
        "create_pretraining_data": {**vocabulary, "output_file": f"{out}.tfrecord"},
    }
    for name, flags in commands.items():
        timings = []
        for count in 5000, 50_000:
            text = bench.sentences(count)
            lines = text.read_text().splitlines(keepends=True)
            if name == "create_pretraining_data":  # documents of 20 lines
                text.write_text("".join(s + "\n" * (n % 20 == 19) for n, s in enumerate(lines)))
            timings.append(
                whole(f"{count:,} lines", bert(name, input_file=text, **flags), count, 1)
            )
        yield Comparison(f"`{name}`, whole process", "lines/s", timings)


CASES = {
    "mrpc": functools.partial(classification, task="MRPC", model=BASE, precision="bfloat16"),
    "sst-2": functools.partial(classification, task="SST-2", model=BASE, precision="bfloat16"),
    "squad": squad,
    "float32": functools.partial(classification, task="SST-2", model=BASE, precision="float32"),
    "modernbert": functools.partial(
        classification, task="SST-2", model=MODERN, precision="bfloat16"
    ),
    "tagging": tagging,
    **{
        f"pretrain-{size}-{length}": functools.partial(pretraining, size=size, length=length)
        for size in ("modern-mini", "base")
        for length in (128, 512)
    },
    "tiny": tiny_run,
    "translation": translation,
    "encoding": encoding,
    "embedding": embedding,
    "features": features,
    "start": first_result,
    "preparation": preparation,
    "tenfold": tenfold,
}
