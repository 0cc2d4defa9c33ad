"""A model's card, as the Hugging Face hub shows it. It holds no text of the data, and no path."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from bert.errors import counted
from bert.files import storage
from bert.report.blocks import Estimate
from bert.runtime.task import Task
from bert.tasks.intervals import figure
from bert.tasks.reporting import score_cells

_MOST_LABELS = 500


def model_card(public_class: Any, task: Task, metrics: Mapping[str, float]) -> str:
    config, settings, base = task.start.config, task.head.settings, _hub_id(task)
    about = {"tags": ["bert-toolkit"], "pipeline_tag": public_class.hub_task, "base_model": base}
    origin = f", based on `{base}`" if base else ""
    parts = [
        "\n".join(["---", *(f"{n}: {json.dumps(v)}" for n, v in about.items() if v), "---"]),
        title(public_class),
        f"A `{config.model_type}` model of {counted(config.num_hidden_layers, 'layer')} and width "
        f"{config.hidden_size}{origin}. It reads up to {settings.max_seq_length:,} tokens at once.",
        *_usage(public_class, task),
        *_labels(task),
        *_scores(metrics),
    ]
    return "\n\n".join(parts) + "\n"


def title(public_class: Any) -> str:
    return f"# A bert-toolkit {public_class.__name__}"


def _hub_id(task: Task) -> str | None:
    """Any other source is a path, which lies in the checkpoint's folder."""
    own = task.start.checkpoint
    is_hub = own and not storage.is_inside(own.source, own.folder)
    return own.source.partition("@")[0] if own and is_hub else None


def _usage(public_class: Any, task: Task) -> Iterator[str]:
    columns = getattr(task.head.settings, "columns", None)
    example = '"A text.", "Another."' if columns and columns.text_pair else public_class.example
    yield "## Use"
    yield "`MODEL` is this folder, or its id on the hub."
    yield (
        f'```python\nimport bert\n\nmodel = bert.{public_class.__name__}.load("MODEL")\n'
        f"print(model.predict({example}))\n```"
    )
    commands = ["bert predict --init_checkpoint=MODEL --input_file=INPUTS"]
    if public_class.network.serve is not Task.serve:
        commands.append("bert export_model --init_checkpoint=MODEL --format=onnx --output_dir=onnx")
    yield "\n".join(["```sh", *commands, "```"])


def _labels(task: Task) -> Iterator[str]:
    """Quoted, in a block of code, where no label can become markup."""
    if not (labels := task.head.labels) or task.head.problem_type == "regression":
        return
    lines = (f"{index}: {_quoted(label)}" for index, label in enumerate(labels[:_MOST_LABELS]))
    yield "## Labels"
    several = " A text can have several." * (task.head.problem_type == "multi_label")
    rest = f" `config.json` has all {len(labels):,}." * (len(labels) > _MOST_LABELS)
    yield f"In the order of the outputs.{several}{rest}"
    yield "\n".join(["```text", *lines, "```"])


def _quoted(label: str) -> str:
    """As JSON, with escapes only for what would not show."""
    text = json.dumps(label[:200], ensure_ascii=False)
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def _scores(metrics: Mapping[str, float]) -> Iterator[str]:
    rows = []
    for name, cell in score_cells(metrics).items():
        value, interval = cell if isinstance(cell, Estimate) else (cell, "")
        shown = figure(value) if isinstance(value, float) else value
        rows.append(f"| {name} | {shown} | {interval} |")
    if rows:
        yield "## Scores"
        yield "On the run's evaluation data, which may also have chosen this model."
        yield "\n".join(["| Measure | Value | 95% interval |", "|---|---|---|", *rows])
