"""Each command with a tiny model, on an input and on ten times as much."""

import gzip
from collections.abc import Iterator

from bench import TINY, Bench, Comparison
from measuring import bert, whole
from squad_features import first_questions

from bert.checkpoints.loading import open_checkpoint


def tenfold(bench: Bench) -> Iterator[Comparison]:
    for command, (size, _) in _commands(bench, 1).items():
        timings = []
        for times in 1, 10:
            words = bert(command, **_commands(bench, times)[command][1])
            timings.append(whole(f"{times} × {size}", words, 60, 1))
        yield Comparison(f"`{command}`, whole process", "runs/minute", timings)


def _commands(bench: Bench, times: int) -> dict[str, tuple[str, dict[str, object]]]:
    def start(name: str, count: int) -> object:
        data = (bench.data / name).read_bytes()
        lines = (gzip.decompress(data) if name.endswith(".gz") else data).decode().split("\n")
        text = "\n".join(lines[: count * times]) + "\n"
        return bench.write(name.rpartition("/")[2].removesuffix(".gz"), text)

    squad = first_questions(bench.data / "squad/train-v1.1.part.json", 150 * times)
    out, lines = bench.folder / f"out-{times}", bench.sentences(5000 * times)
    tiny, vocabulary = {"init_checkpoint": TINY}, {"vocab_file": open_checkpoint(TINY).folder}
    corpus = bench.data / ("wiki_en/wiki_0*.gz" if times > 1 else "wiki_en/wiki_00.gz")
    run = {"do_train": True, "output_dir": out, "overwrite_output_dir": True}
    one_pass = {**run, "num_train_epochs": 1}
    pairs = {
        "train_source": start("multi30k/train.en.gz", 1000),
        "train_target": start("multi30k/train.de.gz", 1000),
        "bert_config_file": "transformer-tiny",
        "vocab_size": 2000,
    }
    files = {
        "run_classifier": ("2,000 rows", start("glue/SST-2/train.tsv", 2000)),
        "run_tagger": ("6,000 lines", start("wnut17/wnut17train.conll", 6000)),
        "run_squad": ("150 questions", bench.write("squad.json", squad)),
    }
    return {
        "train_vocab": (
            "1 MB",
            {"corpus": corpus, "vocab_size": 8000, "output_dir": f"{out}-vocab"},
        ),
        "create_pretraining_data": (
            "1 MB",
            {**vocabulary, "input_file": corpus, "dupe_factor": 1, "output_file": f"{out}.rec"},
        ),
        "run_pretraining": (
            "1 MB, for 5 steps",
            {**tiny, **run, "corpus": corpus, "num_train_steps": 5},
        ),
        **{
            command: (size, {**tiny, **one_pass, "train_file": path})
            for command, (size, path) in files.items()
        },
        "run_translation": ("1,000 pairs", {**one_pass, **pairs}),
        "predict": (
            "5,000 lines",
            {**tiny, "input_file": lines, "pooling": "mean", "output_file": f"{out}.npy"},
        ),
        "extract_features": (
            "5,000 lines",
            {**tiny, "input_file": lines, "layers": -1, "output_file": f"{out}.jsonl"},
        ),
    }
