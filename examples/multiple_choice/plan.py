"""Reads and checks every file, and says how to train, score and predict."""

import numpy as np

from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files.frames import Source
from bert.report.blocks import Cards
from bert.report.inputs import describe
from bert.tables.holding_out import Split
from bert.tables.table import read_table
from bert.tasks.job import Job
from bert.tasks.own_data import OwnDataSettings, read_own_data
from bert.tasks.recipes import own_data_recipe
from bert.tasks.stages import Plan
from bert.training.recipe import Recipe
from bert.training.trainer import Evaluation, Scores

from .network import ChoiceNetwork, pairs_of
from .options import ChoiceOptions


def plan_choices(job: Job, options: ChoiceOptions) -> Plan:
    def read(path: Source, name: str) -> Split:
        lines = dict(read_table(path, options.encoding).rows)
        for line, row in lines.items():
            if name != "test" and row.get("answer") not in range(len(row["choices"])):
                raise UserError(f'{path}, line {line}: "answer" must be the index of a choice.')
        rows = list(lines.values())
        return Split(str(path), rows, [row["question"] for row in rows], labels=[()] * len(rows))

    splits, held_out = read_own_data(job, options, read)
    items = {n: [[r["question"], *r["choices"]] for r in own.rows] for n, own in splits.items()}
    answers = {n: [row.get("answer", 0) for row in own.rows] for n, own in splits.items()}
    pairs = {name: pairs_of(job.start.tokenizer, own) for name, own in items.items()}
    length = job.suited_length({name: own.lengths for name, own in pairs.items()})
    inputs = [
        describe(name, splits[name].path, own.tokenizer, [own.first], own.lengths, length)
        for name, own in pairs.items()
    ]
    settings = OwnDataSettings(max_seq_length=length, held_out=held_out)
    task = job.build(ChoiceNetwork, Head(ChoiceNetwork.kind, settings=settings))
    examples = {name: task.encode(items[name], answers[name]) for name in splits}

    def choose(name: str, batch_size: int | None) -> list[int]:
        logits = job.forward(task, batch_size)(examples[name])["choice"]
        return [int(own.argmax()) for own in logits]

    def training() -> tuple[Examples, Recipe]:
        train = examples["train"]
        return train, own_data_recipe(job, options, train, "dev" in splits)

    def score() -> Scores:
        is_right = np.equal(choose("dev", options.eval_batch_size), answers["dev"])
        wrong = ({"Question": splits["dev"].texts[row]} for row in np.flatnonzero(~is_right))
        return Scores({"accuracy": float(is_right.mean())}, lambda: [Cards("Mistakes", wrong)])

    def predict() -> None:
        chosen = choose("test", options.predict_batch_size)
        job.run.write_predictions({"answer": answer} for answer in chosen)

    dev = Evaluation(score, "accuracy", examples["dev"].fingerprint) if "dev" in splits else None
    return Plan(task, "Choices", inputs, training, dev, predict)
