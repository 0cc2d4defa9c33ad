"""Writes docs/python-reference.md from the public docstrings. A test checks that it is current."""

import inspect
import re
from pathlib import Path

import bert
from bert.tasks.trainable import Trainable

PAGE = Path(__file__).parents[1] / "docs/python-reference.md"
INTRODUCTION = """# Python reference

Generated from the docstrings by `scripts/write_python_reference.py`.
[Training in Python](python.md) and [Prediction](prediction.md) have examples, and
[Flags](flags.md) has every keyword.
"""
SHARED = "load", "predict", "stream", "save", "train", "evaluate"
MEMBERS = {
    **{task.class_name: () for task in bert.TASKS},
    "Embedder": ("embed", "embed_words", "search", "embed_query", "embed_documents"),
    "Reranker": ("rank",),
    "BertModel": ("from_pretrained", "save_pretrained", "attention_weights"),
    "BertConfig": ("transformer",),
    "EncoderDecoder": ("encode", "decode", "search", "attention_weights"),
    "estimators.TextClassifier": ("fit", "predict", "predict_proba"),
    "estimators.TextEmbedder": ("fit", "transform"),
    "plot_attention": (),
    "tune_process": (),
    "UserError": (),
}


def signature(function) -> str:
    own = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in own.parameters.values() if p.name != "self"]
    return str(own.replace(parameters=plain, return_annotation=own.empty))


def described(value) -> str:
    """The docstring, with its `Args:` as a table."""
    text, _, arguments = inspect.cleandoc(value.__doc__).partition("Args:\n")
    rows = re.findall(r"(?m)^    (\S+): (.*(?:\n     .*)*)", arguments)
    table = "".join(f"| `{name}` | {' '.join(meaning.split())} |\n" for name, meaning in rows)
    return text.strip() + "\n" + (f"\n| Argument | Meaning |\n|---|---|\n{table}" if rows else "")


def method(owner, name: str) -> str:
    function = getattr(owner, name)
    return f"### {name}\n\n`{name}{signature(function)}`\n\n{described(function)}"


def page() -> str:
    parts = [
        INTRODUCTION,
        "## Every predictor\n",
    ]
    parts += (method(Trainable, name) for name in SHARED)
    for name, members in MEMBERS.items():
        module, _, last = name.rpartition(".")
        value = getattr(getattr(bert, module) if module else bert, last)
        is_called = inspect.isfunction(value) or module
        call = f"`{last}{signature(value)}`\n\n" if is_called else ""
        parts.append(f"## bert.{name}\n\n{call}{described(value)}")
        parts += (method(value, member) for member in members)
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
