"""Training beside its peers. A case yields comparisons, whose first timing is ours."""

import dataclasses
import gzip
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import BASE, BASE_WEIGHTS, CASED, TINY, Bench, Comparison, base_flops
from measuring import HERE, Timing, bert, python_call, script, training, whole

from bert.checkpoints.configs import load_config
from bert.checkpoints.hugging_face_config import config_json
from bert.tables.conll import read_sentences
from bert.text.loading import load_tokenizer

ROWS = 3668  # as in MRPC, so that every fine-tuning run has as many steps
SHORT_INTERVALS = 7  # of quick steps, so that compiling new sizes does not fill most of them


def classification(bench: Bench, task: str, model: str, precision: str) -> Iterator[Comparison]:
    lines = (bench.data / f"glue/{task}/train.tsv").read_text("utf-8-sig").split("\n")[: ROWS + 1]
    data, rows = bench.write("data/train.tsv", "\n".join(lines)).parent, bench.glue(task)[:ROWS]
    flags = {"task_name": task, "data_dir": data, "init_checkpoint": model, "precision": precision}
    intervals = 2 if precision == "float32" else SHORT_INTERVALS if task == "SST-2" else 3
    ours = training("run_classifier", bench.folder / "run", intervals, learning_rate=2e-5, **flags)
    peer_precision = "bfloat16" if precision == "int8" else precision  # it can't train in int8
    theirs = bench.peer_training(
        rows, task="classify", model=model, size=32, steps=9, precision=peer_precision
    )
    if bench.original and task == "MRPC" and precision == "bfloat16":
        theirs.append(original_fine_tuning(bench, steps=3))
    flops = base_flops(rows, 3) if model == BASE else 0
    work = f"Fine-tuning {model.partition('/')[2]} on {task}, {precision}"
    yield Comparison(work, "examples/s", [ours, *theirs], flops, peer_precision)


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


def squad(bench: Bench, precision: str) -> Iterator[Comparison]:
    path, rows = bench.data / "squad/train-v1.1.part.json", bench.questions()
    flags = {
        "train_file": path,
        "init_checkpoint": BASE,
        "train_batch_size": 8,
        "precision": precision,
    }
    ours = training("run_squad", bench.folder / "run", num_train_epochs=0.7, **flags)
    theirs = bench.peer_training(rows, task="answer", model=BASE, size=8, steps=12)
    work = f"Fine-tuning bert-base-uncased on SQuAD at 384, batch 8, {precision}"
    yield Comparison(work, "windows/s", [ours, *theirs], base_flops(rows, 3, 384))


def tagging(bench: Bench, precision: str) -> Iterator[Comparison]:
    path = bench.data / "wnut17/wnut17train.conll"
    rows = [sentence.words for sentence in read_sentences(str(path))]
    flags = {"train_file": path, "init_checkpoint": CASED, "train_batch_size": 32, "eval_share": 0}
    flags |= {"num_train_epochs": 3, "freeze_layers": -1, "precision": precision}
    ours = training("run_tagger", bench.folder / "run", SHORT_INTERVALS, **flags)
    theirs = bench.peer_training(rows, task="tag", model=CASED, size=32, steps=12)
    flops = base_flops([[" ".join(words)] for words in rows], 3, 512, CASED)
    work = f"Tagging WNUT-17 with bert-base-cased, {precision}"
    yield Comparison(work, "sentences/s", [ours, *theirs], flops)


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
        *bench.peer,
        HERE / "peer_inference.py",
        "whole_run",
        TINY,
        *splits,
        bench.folder / "peer",
    ]
    timings = [whole("bert-toolkit", ours, 60, 3), whole("transformers", theirs, 60, 3)]
    yield Comparison("BERT-Tiny on MRPC, whole process", "runs/minute", timings)


def own_table(bench: Bench, task: str) -> Path:
    lines = (bench.data / f"glue/{task}/train.tsv").read_text("utf-8-sig").splitlines()[1:]
    rows = zip(bench.glue(task), lines, strict=True)
    records = ({"text": a, "text_pair": b, "label": line[0]} for (a, b), line in rows)
    return bench.write("train.jsonl", "\n".join(map(json.dumps, records)))


def from_python(bench: Bench) -> Iterator[Comparison]:
    ways = {
        "the command": bert,
        "Python": partial(python_call, ""),
        "Python, after `tune_process`": partial(python_call, "bert.tune_process()"),
    }
    for name, model, intervals in ("BERT-Tiny", TINY, SHORT_INTERVALS), ("BERT-Base", BASE, 2):
        flags = {"train_file": own_table(bench, "MRPC"), "init_checkpoint": model, "eval_share": 0}
        flags |= {"freeze_layers": -1, "precision": "bfloat16"}
        flags |= {"train_batch_size": 32, "num_train_epochs": 20 if model == TINY else 2}
        timings = [
            training(
                "run_classifier", bench.folder / f"{name}-{n}", intervals, way, **flags
            )._replace(who=who)
            for n, (who, way) in enumerate(ways.items())
        ]
        yield Comparison(f"{name} on MRPC's pairs", "examples/s", timings)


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
    timings = [*script([sys.executable], "own_python.py", "translate", model, source, outputs[0])]
    timings += script(bench.peer, "peer_marian.py", model, source, outputs[1])
    same = sum(map(str.__eq__, *(path.read_text().splitlines() for path in outputs))) / len(lines)
    yield Comparison(f"Translating with a beam of 5 ({same:.0%} the same)", "sentences/s", timings)
