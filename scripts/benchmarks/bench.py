"""What the benchmarks share: models, data, peers, and the form of a result."""

import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

from measuring import HERE, Timing, bert, run, script

from bert.checkpoints.loading import open_checkpoint
from bert.files.squad import read_squad
from bert.text.fitting import Texts
from bert.text.loading import load_tokenizer

BASE, CASED = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
TINY, MODERN = "google/bert_uncased_L-2_H-128_A-2", "answerdotai/ModernBERT-base"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
BASE_WEIGHTS = 12 * 12 * 768**2  # of the blocks


class Comparison(NamedTuple):
    work: str
    unit: str
    timings: list[Timing]
    flops: float = 0.0  # in the blocks' dense layers, for each unit
    precision: str = "bfloat16"


@dataclasses.dataclass
class Bench:
    data: Path
    peer: list[str]  # runs a Python with torch, transformers and the other runtimes
    original: str | None  # a Python with bert-tensorflow
    compile: bool
    folder: Path  # for one benchmark's files
    exports: Path | None = None  # keeps the peers' converted models for later runs

    def write(self, name: str, text: str) -> Path:
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def glue(self, task: str, split: str = "train") -> list[list[str]]:
        lines = (self.data / f"glue/{task}/{split}.tsv").read_text("utf-8-sig").split("\n")[1:]
        columns = {"MRPC": slice(3, 5), "STS-B": slice(7, 9)}.get(task, slice(1))
        return [line.split("\t")[columns] for line in lines if line]

    def questions(self) -> list[tuple[str, str]]:
        squad = read_squad(str(self.data / "squad/train-v1.1.part.json"))
        return [(each.text, each.context) for each in squad.questions]

    def paragraphs(self, count: int) -> Path:
        contexts = list(dict.fromkeys(" ".join(text.split()) for _, text in self.questions()))
        return self.write("paragraphs.txt", "\n".join(contexts[:: len(contexts) // count][:count]))

    def sentences(self, count: int) -> Path:
        rows = self.glue("SST-2", "dev") + self.glue("SST-2")
        return self.write(
            f"{count}.txt", "".join(f"{rows[n % len(rows)][0]}\n" for n in range(count))
        )

    def converted(self, name: str, *conversion: object) -> Path:
        """A peer's model, as `peer_inference.py` makes it with these arguments."""
        if not (path := (self.exports or self.folder) / name).exists():
            path.parent.mkdir(exist_ok=True)
            run([*self.peer, HERE / "peer_inference.py", *conversion, path])
        return path

    def onnx(self, model: str, *kind: str) -> Path:
        return self.converted(".".join([Path(model).name, *kind, "onnx"]), "export", model, *kind)

    def onnx_int8(self, model: str, *kind: str) -> Path:
        plain = self.onnx(model, *kind)
        return self.converted(f"{plain.stem}.int8.onnx", "quantize", plain)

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
