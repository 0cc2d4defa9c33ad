"""Trains in sentence-transformers, in bfloat16, and prints its rate as `measuring.script` reads it.

Usage: python peer_search.py MODEL ROWS_JSONL OUTPUT_FOLDER EPOCHS

Rows of `query` and `positive` take in-batch negatives, and those with a `score` take CoSENT. Rows
with a `label` train a cross-encoder, whose first steps are not timed.
"""

import json
import sys
import time
from pathlib import Path

import datasets
import sentence_transformers as st
import transformers
from sentence_transformers import cross_encoder
from sentence_transformers.sentence_transformer import losses

BATCH_SIZE, WARM_STEPS = 32, 2


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_step_end(self, *_, **__):
        self.ends.append(time.perf_counter())


def main(name, path, output, epochs):
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    data, clock = datasets.Dataset.from_list(rows), Clock()
    settings = {"num_train_epochs": float(epochs), "per_device_train_batch_size": BATCH_SIZE}
    settings |= {"learning_rate": 2e-5, "warmup_steps": 0.1, "bf16": True, "use_cpu": True}
    settings |= {"save_strategy": "no", "report_to": [], "disable_tqdm": True}
    if "label" in rows[0]:
        model = st.CrossEncoder(name)
        arguments = cross_encoder.CrossEncoderTrainingArguments(output, **settings)
        loss = cross_encoder.losses.BinaryCrossEntropyLoss(model)
        cross_encoder.CrossEncoderTrainer(
            model, arguments, data, loss=loss, callbacks=[clock]
        ).train()
        ends = clock.ends[WARM_STEPS - 1 :]
        rate = BATCH_SIZE * (len(ends) - 1) / (ends[-1] - ends[0])
    else:
        model, has_scores = st.SentenceTransformer(name), "score" in rows[0]
        settings |= {} if has_scores else {"batch_sampler": "no_duplicates"}
        arguments = st.SentenceTransformerTrainingArguments(output, **settings)
        loss = (losses.CoSENTLoss if has_scores else losses.MultipleNegativesRankingLoss)(model)
        done = st.SentenceTransformerTrainer(model, arguments, data, loss=loss).train()
        rate = 3600 / done.metrics["train_runtime"]
        model.save(output)
    print(json.dumps([["sentence-transformers", [rate]]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
