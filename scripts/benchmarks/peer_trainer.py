"""A whole job in transformers' `Trainer` at its best: three epochs, then predictions.

Usage: python peer_trainer.py MODEL TRAIN_JSONL TEST_JSONL OUTPUT_JSON RATE FROZEN_LAYERS

A row has `text`, perhaps `text_pair`, and `label`; or `tokens` and `tags`.
"""

import json
import sys
import tempfile
from pathlib import Path

import transformers as hf


def read(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def classification(model, tokenizer, train):
    names = sorted({row["label"] for row in train})
    is_regression = isinstance(names[0], float)

    def encode(row):
        label = row["label"] if is_regression else names.index(row["label"])
        texts = row["text"], row.get("text_pair")
        return {**tokenizer(*texts, truncation=True, max_length=128), "labels": label}

    def decode(logits, _):
        return logits.item() if is_regression else names[logits.argmax()]

    outputs = 1 if is_regression else len(names)
    network = hf.AutoModelForSequenceClassification.from_pretrained(model, num_labels=outputs)
    return network, encode, decode, hf.DataCollatorWithPadding(tokenizer)


def tagging(model, tokenizer, train):
    names = sorted({tag for row in train for tag in row["tags"]})

    def first_pieces(row):
        encoded = tokenizer(row["tokens"], is_split_into_words=True, truncation=True)
        return encoded, [encoded.word_to_tokens(n) for n in range(len(row["tokens"]))]

    def encode(row):
        encoded, spans = first_pieces(row)
        tags = {s.start: names.index(tag) for s, tag in zip(spans, row["tags"], strict=True) if s}
        return {**encoded, "labels": [tags.get(n, -100) for n in range(len(encoded.input_ids))]}

    def decode(logits, row):
        return [names[logits[s.start].argmax()] if s else "O" for s in first_pieces(row)[1]]

    network = hf.AutoModelForTokenClassification.from_pretrained(model, num_labels=len(names))
    return network, encode, decode, hf.DataCollatorForTokenClassification(tokenizer)


def main(model, train_path, test_path, output, rate, frozen):
    hf.set_seed(1)
    train, test = read(train_path), read(test_path)
    tokenizer = hf.AutoTokenizer.from_pretrained(model)
    task = tagging if "tags" in train[0] else classification
    network, encode, decode, collate = task(model, tokenizer, train)
    if int(frozen):
        network.base_model.embeddings.requires_grad_(False)
        network.base_model.encoder.layer[: int(frozen)].requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        settings = hf.TrainingArguments(
            folder,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=32,
            learning_rate=float(rate),
            warmup_steps=0.1,
            bf16=True,
            train_sampling_strategy="group_by_length",
            use_cpu=True,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        examples = list(map(encode, train))
        trainer = hf.Trainer(network, settings, collate, examples, processing_class=tokenizer)
        trainer.train()
        trainer.save_model()
        # Sorted here, since grouping would return the predictions in another order.
        trainer.args.train_sampling_strategy = "sequential"
        examples = list(map(encode, test))
        order = sorted(range(len(test)), key=lambda n: len(examples[n]["input_ids"]))
        found = trainer.predict([examples[n] for n in order]).predictions
    logits = dict(zip(order, found, strict=True))
    Path(output).write_text(json.dumps([decode(logits[n], row) for n, row in enumerate(test)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
