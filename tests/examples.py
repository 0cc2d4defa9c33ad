"""Runs what the manual shows: its shell commands and its Python, as written.

All of it shares one folder, as a user's clone would. An example that reads a model first runs the
command that makes it. A `text` block directly under an example is its output, and must have the
shape of the real one. An example that calls localhost:8000 meets the last `bert serve` above it.
"""

import contextlib
import importlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from conftest import run_bert
from search_data import texts, write_beir
from servers import serving

from bert import BertConfig
from bert.__main__ import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]

# By how each starts. Any other command in the manual is run.
NOT_RUN = {
    "scripts/quickstart.sh": "it installs; the commands in it are run",
    "scripts/test.sh": "it runs these tests",
    "pip install": "it installs; the interop tests have these packages",
    "python scripts/download_data.py": "it needs the internet; test_download.py has a server",
    "python scripts/write_": "it rewrites a page, which a test compares",
    "python scripts/benchmarks/": "it needs peers and public data",
    "python -m scripts.reliability.overload": "it takes ten minutes",
    "CUDA_VISIBLE_DEVICES=": "it needs GPUs",
    "TF_CONFIG=": "it needs several machines; test_workers.py has two workers",
    "srun ": "it needs Slurm",
}
# Added to a command that trains. At this rate a head stays random, so it gives all kinds of labels.
BRIEFLY = ["--num_train_epochs=0.001", "--learning_rate=1e-9"]
# What the manual leaves to the hub or the user, and what stands at that path. A local folder
# comes before a hub id.
STAND_INS = {
    "google/bert_uncased_L-2_H-128_A-2": "{models}/pretrained",
    "google-bert/bert-base-uncased": "{models}/pretrained",
    "google-bert/bert-base-cased": "{models}/pretrained",
    "sentence-transformers/all-MiniLM-L6-v2": "{models}/encoder",
    "cross-encoder/nli-deberta-v3-xsmall": "{models}/nli",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "{models}/ranker",
    "faq.csv": "{data}/faq.csv",
    "dslim/bert-base-NER": "{models}/entities",
    "uncased_L-12_H-768_A-12": "{google}",
    "model": "{models}/encoder",
    "reviews.csv": "{data}/questions_test.tsv",
    "new.csv": "{data}/questions_new.csv",
    "sentences.txt": "{data}/sentences.txt",
    **dict.fromkeys(["text/a.txt", "YOUR_FOLDER/a.txt"], "{data}/corpus.txt"),
    **dict.fromkeys(
        ["train.conll", "dev.conll", "wnut17train.conll"], "{data}/entities_test.conll"
    ),
    **dict.fromkeys(["train.en", "val.en", "test.en"], "{data}/pairs_test.en"),
    **dict.fromkeys(["train.de", "val.de"], "{data}/pairs_test.de"),
    **dict.fromkeys(["train.json", "dev.json"], "{data}/squad_test.json"),
    **{f"downloads/SQuAD/{s}-v1.1.json": "{data}/squad_test.json" for s in ("train", "dev")},
}
GLUE_ROWS = {
    "CoLA": "x\t{n}\t\tgood",
    "SST-2": "good\t{n}",
    "MRPC": "{n}\t1\t2\tgood\tbad",
    "STS-B": "0\tg\tf\ty\t0\tn\tn\tgood\tbad {n}\t{n}.5",
}
# What a briefly trained stand-in may say otherwise: numbers, its heads, and its answers.
VARYING = re.compile(
    r"\.\.\.|-?\d(?:[\d,.]*\d)?(?:e-\d+)?|(?<=New: ).*|(?<![.\w])(?:astronomy|cooking|cycling)"
    r"|^Der .*"
)

SERVE, ADDRESS = "bert serve ", "http://localhost:8000"
_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
_LOADED = re.compile(r'(?:load|from_pretrained|open_checkpoint|load_tokenizer)\(\s*"(.+?)"')


class Example(NamedTuple):
    path: Path
    line: int
    language: str
    code: str
    shown: str = ""

    def __str__(self):
        return f"{self.path.name}:{self.line}"

    @property
    def commands(self):
        lines = re.sub(r"\s*\\\n\s*", " ", self.code).splitlines() if self.language == "sh" else []
        return [line for line in map(str.strip, lines) if line and not line.startswith("#")]

    @property
    def needs_interop(self):
        """Python that uses a hub model's real answers or a server's clients; the onnx extra."""
        is_hub_id = re.compile(r"(?!out/|data/)[\w-]+/[\w.-]+").fullmatch
        needs_extra = re.search("import (torch|onnx)|from openai|--format=onnx", self.code)
        return needs_extra or any(map(is_hub_id, _LOADED.findall(self.code)))

    @property
    def server(self):
        """The command of the one that it starts or calls, if any."""
        if SERVE not in self.code and ADDRESS not in self.code:
            return None
        above = (each for each in EXAMPLES if each.path == self.path and each.line <= self.line)
        return [line for each in above for line in each.commands if line.startswith(SERVE)][-1]


def _in_page(path):
    text = path.read_text()
    for block in _BLOCK.finditer(text):
        yield Example(path, text.count("\n", 0, block.start()) + 1, *block.groups(""))


def _in_other_text(path, text):
    """The commands in a --help, in a recipe's header or in the quickstart."""
    for found in re.finditer(r"^[# ]*((?:echo .* \| )?bert \w+ --(?:.*\\\n)*.*)", text, re.M):
        code = re.sub(r"\\+\n#?", "\\\\\n", found[1]).replace("$out", "out/quickstart")
        yield Example(path, text.count("\n", 0, found.start()) + 1, "sh", code)


def _find_examples():
    for page in PAGES:
        yield from _in_page(page)
    for module in (importlib.import_module(f"bert.{name}") for name in COMMANDS):
        yield from _in_other_text(Path(module.__file__), module.__doc__)
    for path in ROOT / "scripts/quickstart.sh", *sorted(ROOT.glob("configs/recipes/*")):
        yield from _in_other_text(path, path.read_text())


EXAMPLES = list(_find_examples())
SHELL_COMMANDS = [command for example in EXAMPLES for command in example.commands]
MAKERS = {  # each output, and the first command that writes it
    path: command
    for command in reversed(SHELL_COMMANDS)
    for path in re.findall(r"--output_(?:dir|file)=(\S+)", command)
    if not command.startswith(tuple(NOT_RUN))
}


def shape_of(line):
    """A pattern for a line of output. Of JSON, only the keys count."""
    if keys := re.findall(r'"\w+":', line):
        return ".*".join(["", *dict.fromkeys(keys), ""])
    return ".*".join(map(re.escape, VARYING.split(line)))


def assert_same_shape(shown, output):
    lines = iter(output.splitlines())
    for line in shown.splitlines():
        assert line == "..." or any(re.fullmatch(shape_of(line), each) for each in lines), (
            f"The manual shows\n{line}\nbut the output is\n{output}"
        )


class Clone:
    def __init__(self, folder):
        self.folder, self.outputs = folder, {}
        shutil.copytree(ROOT / "data", folder / "data")

    def add_stand_ins(self, models, google):
        for name, source in STAND_INS.items():
            source = Path(source.format(models=models, google=google, data=ROOT / "data"))
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, self.folder / name)
        judged = {n: {n: 1} for n in range(9)}
        write_beir(self.folder / "scifact", texts(9, 0), texts(9, 1), train=judged, test=judged)
        for task, row in GLUE_ROWS.items():
            (folder := self.folder / "downloads" / task).mkdir()
            for split in "train", "dev", "test":
                (folder / f"{split}.tsv").write_text("".join(f"{row.format(n=n)}\n" for n in "01"))

    def run(self, example):
        """Returns what it prints."""
        with contextlib.chdir(self.folder), contextlib.ExitStack() as stack:
            if command := example.server:
                self._make_inputs(command)
                client = stack.enter_context(serving(*shlex.split(command)[2:]))
                code = example.code.replace(command, "").replace(ADDRESS, client.url)
                example = example._replace(code=code)
            if example.language == "sh":
                return "".join(map(self._command, example.commands))
            self._make_inputs(example.code)
            with contextlib.redirect_stdout(io.StringIO()) as output:
                code = compile("\n" * example.line + example.code, example.path, "exec")
                exec(code, {"__name__": "__main__"})
            return output.getvalue()

    def _command(self, command):
        if command not in self.outputs and not command.startswith(tuple(NOT_RUN)):
            self._make_inputs(command)
            run = _run_bert if command.startswith("bert ") else _run_shell
            self.outputs[command] = run(command)
        return self.outputs.get(command, "")

    def _make_inputs(self, code):
        for path, command in MAKERS.items():
            if command != code and re.search(rf'[="]{re.escape(path)}(["/ ]|$)', code):
                self._command(command)


def _run_bert(command):
    """In this process, which has imported TensorFlow already."""
    name, *flags = shlex.split(command)[1:]
    if re.search("--do_train|--flagfile", command):
        flags = [flag for flag in flags if not flag.startswith("--num_train_steps")] + BRIEFLY
    if name == "run_translation":  # eight layers take long to trace
        config = BertConfig.transformer(100, hidden_size=16, num_hidden_layers=1)
        Path("transformer.json").write_text(config.to_json_string())
        flags.append("--bert_config_file=transformer.json")
    return run_bert(name, *flags)


def _run_shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f"{command} 2>&1"],
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout
