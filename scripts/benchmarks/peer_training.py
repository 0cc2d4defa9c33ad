"""Times training in transformers at its best, for `run.py`. Prints [[who, examples/s], ...].

Usage: python peer_training.py SETTINGS_AS_JSON

Batches are ready beforehand and cut from rows sorted by length, so they have less padding than
`Trainer` can arrange. The step is `Trainer`'s: autocast, clipping and fused AdamW. Masked-LM logits
are computed at the masked positions only.
"""

import json
import sys
import time
from pathlib import Path

import torch
import transformers

GROUPS = 3


def sorted_batches(rows, collate, size, steps):
    """Evenly spaced among all the batches, in groups that each span the lengths."""
    rows = sorted(rows, key=lambda row: len(row["input_ids"]))
    starts = [int((n + 0.5) / steps * (len(rows) - size)) for n in range(steps)]
    order = [n // GROUPS * GROUPS + (n + n // GROUPS) % GROUPS for n in range(steps)]
    return [dict(collate(rows[starts[n] : starts[n] + size])) for n in order]


def classify(model, data, size, steps, **_):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    texts = json.loads(Path(data).read_text())
    rows = [tokenizer(*row, truncation=True, max_length=128) | {"labels": 0} for row in texts]
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model)
    collate = transformers.DataCollatorWithPadding(tokenizer)
    return network, lambda b: network(**b).loss, sorted_batches(rows, collate, size, steps)


def tag(model, data, size, steps, **_):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    rows = [tokenizer(row, is_split_into_words=True) for row in json.loads(Path(data).read_text())]
    rows = [row | {"labels": [0] * len(row["input_ids"])} for row in rows]
    network = transformers.AutoModelForTokenClassification.from_pretrained(model, num_labels=13)
    collate = transformers.DataCollatorForTokenClassification(tokenizer)
    return network, lambda b: network(**b).loss, sorted_batches(rows, collate, size, steps)


def answer(model, data, size, steps, **_):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    questions, contexts = map(list, zip(*json.loads(Path(data).read_text()), strict=True))
    settings = {"truncation": "only_second", "max_length": 384, "stride": 128}
    windows = tokenizer(questions, contexts, return_overflowing_tokens=True, **settings)
    rows = [
        {"input_ids": ids, "start_positions": 1, "end_positions": 2} for ids in windows["input_ids"]
    ]
    network = transformers.AutoModelForQuestionAnswering.from_pretrained(model)
    collate = transformers.DataCollatorWithPadding(tokenizer)
    return network, lambda b: network(**b).loss, sorted_batches(rows, collate, size, steps)


def pretrain(model, size, steps, length, masked, **_):
    config = transformers.AutoConfig.from_pretrained(model)
    network = transformers.AutoModelForMaskedLM.from_config(config)
    head = getattr(network, "cls", None) or torch.nn.Sequential(network.head, network.decoder)

    def loss(batch):
        states = network.base_model(batch["input_ids"]).last_hidden_state.flatten(0, 1)
        labels = batch["input_ids"].flatten()[batch["slots"]]
        return torch.nn.functional.cross_entropy(head(states[batch["slots"]]), labels)

    batch = {
        "input_ids": torch.randint(config.vocab_size, (size, length)),
        "slots": torch.randperm(size * length)[: round(size * length * masked)],
    }
    return network, loss, [batch] * steps


def translate(model, data, size, steps, **_):
    from peer_marian import load_marian

    network, tokenizer = load_marian(model)
    sides = zip(*json.loads(Path(data).read_text()), strict=True)
    sources, targets = (tokenizer(list(side))["input_ids"] for side in sides)
    rows = [{"input_ids": s[1:], "labels": t[1:]} for s, t in zip(sources, targets, strict=True)]
    rows.sort(key=lambda row: len(row["labels"]))
    collate = transformers.DataCollatorForSeq2Seq(tokenizer, network)

    def loss(batch):
        inputs = {
            name: batch[name] for name in ("input_ids", "attention_mask", "decoder_input_ids")
        }
        logits, labels = network(**inputs, use_cache=False).logits, batch["labels"].flatten()
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels, label_smoothing=0.1)

    return network, loss, sorted_batches(rows, collate, size, steps)


def make_optimizers(network, muon):
    named = dict(network.named_parameters())
    is_table = ("embed", "shared", "decoder.weight")
    matrices = {
        n for n, p in named.items() if muon and p.ndim == 2 and not any(map(n.count, is_table))
    }
    optimizers = [
        torch.optim.AdamW([named[n] for n in named if n not in matrices], 2e-5, fused=True)
    ]
    return optimizers + ([torch.optim.Muon([named[n] for n in matrices], 2e-5)] if muon else [])


def rates(network, loss, batches, precision, compiled, muon):
    optimizers = make_optimizers(network.train(), muon)

    def step(batch):
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            value = loss(batch)
        value.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return time.perf_counter() - start

    for batch in {each["input_ids"].shape: each for each in batches}.values():  # to warm up
        step(batch)
    seconds = list(map(step, batches))
    examples = len(batches[0]["input_ids"]) * len(batches) / GROUPS
    return [examples / sum(seconds[group::GROUPS]) for group in range(GROUPS)]


def main(task, precision="bfloat16", compile=False, muon=False, **settings):
    network, loss, batches = globals()[task](**settings)
    results = {"transformers": rates(network, loss, batches, precision, False, False)}
    if compile:
        if len({batch["input_ids"].shape for batch in batches}) > 1:  # spares a first compilation
            for tensor in (each for batch in batches for each in batch.values() if each.ndim == 2):
                torch._dynamo.maybe_mark_dynamic(tensor, 1)
        loss = torch.compile(loss)
        results["transformers, compiled"] = rates(network, loss, batches, precision, True, False)
    if muon:
        name = f"{list(results)[-1]}, with Muon as we have"
        results[name] = rates(network, loss, batches, precision, compile, True)
    print(json.dumps(list(results.items())))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
