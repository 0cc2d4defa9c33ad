"""The Python examples of the README and the manual. Each runs by itself, in a folder of its own."""

import re
import shutil
from pathlib import Path

import pytest

from bert import BertConfig

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"^( *)```py(?:thon)?\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_HUB_ID = re.compile(
    r'(?:load|from_pretrained|open_checkpoint|load_tokenizer)\(\s*"([\w.-]+)/[\w.-]+"'
)
_LOCAL = ("model", "reviews", "entities", "squad", "pretrained", "serving")


def examples(interop):
    """Those that need the hub or torch, or the others."""
    found = []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for block in _BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            code = re.sub(rf"(?m)^{block[1]}", "", block[2])
            needs_hub = not set(_HUB_ID.findall(code)) <= set(_LOCAL)
            if interop == (needs_hub or "import torch" in code):
                found.append(pytest.param(page, "\n" * line + code, id=f"{page.name}:{line}"))
    return found


def run_example(page, code, models, folder, monkeypatch):
    """The folder has the models that the pages' commands would have made, in a small size."""
    from conftest import run_bert

    shutil.copytree(models, folder, dirs_exist_ok=True)
    (folder / "encoder").rename(folder / "model")
    monkeypatch.chdir(folder)
    for command in re.findall(r"^bert (export_model .*)", page.read_text(), re.MULTILINE):
        if '"' + re.search(r"--output_dir=(\S+)", command)[1] in code:
            run_bert(*command.split())
    if '"en-de"' in code:
        text, config = ROOT / "data/sentences.txt", folder / "transformer.json"
        config.write_text(
            BertConfig.transformer(80, hidden_size=16, num_hidden_layers=1).to_json_string()
        )
        flags = {"train_source": text, "train_target": text, "bert_config_file": config}
        run_bert("run_translation", "--do_train", output_dir="en-de", num_train_steps=1, **flags)
    exec(compile(code, page, "exec"), {"__name__": "__main__"})
