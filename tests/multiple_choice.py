"""Chooses among a question's answers. A whole task in one module, to copy for a new one.

python tests/multiple_choice.py --train_file=train.jsonl --predict_file=new.jsonl \\
    --init_checkpoint=google-bert/bert-base-uncased --output_dir=choices --do_train

Each line is like {"question": "...", "choices": ["...", "..."], "answer": 1}.
"""

import numpy as np
import tensorflow as tf

from bert.checkpoints.head import Head
from bert.commands import cli, process
from bert.commands.options import OwnDataOptions
from bert.errors import UserError
from bert.files.json_files import read_json_lines
from bert.ragged import ranges
from bert.report.inputs import describe
from bert.runtime.task import Task
from bert.tables.holding_out import Split
from bert.tasks.groups import choice_losses, first_tokens, grouped, once_each
from bert.tasks.job import Job
from bert.tasks.own_data import read_own_data
from bert.tasks.stages import run_stages
from bert.text.fitting import Texts
from bert.training.recipe import suited_recipe
from bert.training.trainer import Evaluation, Scores


class MultipleChoice(Task):
    """Scores each pair of the question and a choice, with a softmax over the question's pairs."""

    def __init__(self, model, head):
        super().__init__(model, head)
        self.scorer = self.output_layer(1)

    def encode(self, pairs, rows):
        counts = np.array([len(row["choices"]) for row in rows])
        is_right = ranges(0, counts) == np.repeat([row.get("answer", 0) for row in rows], counts)
        target = first_tokens(is_right.astype(np.float32), once_each(counts))
        return grouped(pairs.cut(self.head.settings["max_seq_length"]), counts, "choice", target)

    def logits(self, states, batch):
        pooled = self.model.pooler(tf.cast(states["choice"], tf.float32))
        return {"choice": self.scorer(self.dropped(pooled, batch, "choice")).sum()[:, 0]}

    def losses(self, logits, batch):
        return {"choice": choice_losses(logits["choice"], batch.targets["choice"])}


def pairs_of(tokenizer, rows):
    pairs = [(row["question"], choice) for row in rows for choice in row["choices"]]
    return Texts.encode(tokenizer, *zip(*pairs, strict=True))


def run_multiple_choice(options):
    def read(path, name):
        lines = dict(read_json_lines(path, options.encoding))
        for line, row in lines.items():
            if name != "test" and row.get("answer") not in range(len(row["choices"])):
                raise UserError(f'{path}, line {line}: "answer" must be the index of a choice.')
        rows = list(lines.values())
        return Split(path, rows, texts=[row["question"] for row in rows], labels=[()] * len(rows))

    job = Job(options, "choice", [options.train_file, options.eval_file, options.predict_file])
    splits, settings = read_own_data(job, options, read)
    pairs = {name: pairs_of(job.start.tokenizer, split.rows) for name, split in splits.items()}
    length = job.suited_length({name: own.lengths for name, own in pairs.items()})
    inputs = [
        describe(name, splits[name].path, own.tokenizer, [own.first], own.lengths, length)
        for name, own in pairs.items()
    ]
    task = job.build(MultipleChoice, Head("choice", settings=settings | {"max_seq_length": length}))
    examples = {name: task.encode(pairs[name], splits[name].rows) for name in splits}

    def choose(name, batch_size):
        logits = job.forward(task, batch_size)(examples[name])["choice"]
        return [int(own.argmax()) for own in logits]

    def training():
        train = examples["train"]
        return train, suited_recipe(options, len(train), job.start.config, "dev" in splits)

    def score():
        truth = [row["answer"] for row in splits["dev"].rows]
        is_right = np.equal(choose("dev", options.eval_batch_size), truth)
        return Scores({"accuracy": is_right.mean()})

    def predict():
        answers = choose("test", options.predict_batch_size)
        job.run.write_predictions({"answer": answer} for answer in answers)

    dev = Evaluation(score, "accuracy", examples["dev"].fingerprint) if "dev" in splits else None
    run_stages(job, task, "Choices", inputs, training=training, evaluation=dev, predict=predict)


def main():
    with process.tensorflow():
        cli.run(OwnDataOptions, run_multiple_choice, __doc__)


if __name__ == "__main__":
    main()
