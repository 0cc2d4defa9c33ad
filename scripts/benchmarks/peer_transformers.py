"""Times transformers' Trainer, for `run.py`. Prints examples per second, without the first step.

Usage: python peer_transformers.py finetune MODEL MRPC_TRAIN_TSV default|tuned STEPS
       python peer_transformers.py pretrain MODEL TEXT_FILE eager|compiled STEPS TOKENS LENGTH
"""

import sys
import tempfile
import time
from pathlib import Path

import transformers


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_step_end(self, *arguments, **keywords):
        self.ends.append(time.perf_counter())


def examples_per_second(model, examples, collator, batch_size, steps, **settings):
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=batch_size,
            max_steps=int(steps),
            use_cpu=True,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            **settings,
        )
        transformers.Trainer(model, arguments, collator, examples, callbacks=[clock]).train()
    ends = clock.ends[int(steps) // 4 if settings.get("torch_compile") else 0 :]
    return batch_size * (len(ends) - 1) / (ends[-1] - ends[0])


def finetune(name, path, mode, steps):
    """Tuned is bfloat16 with batches grouped by length, which evens out over 50 steps."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = [line.split("\t") for line in Path(path).read_text("utf-8").split("\n")[1:] if line]
    examples = [
        tokenizer(first, second, truncation=True, max_length=128) | {"labels": int(label)}
        for label, _, _, first, second in rows
    ]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tuning = {"bf16": True, "train_sampling_strategy": "group_by_length"} if mode == "tuned" else {}
    collator = transformers.DataCollatorWithPadding(tokenizer)
    return examples_per_second(model, examples, collator, 32, steps, learning_rate=2e-5, **tuning)


def pretrain(folder, path, mode, steps, tokens, length):
    """Full rows in bfloat16, with logits at the masked positions only."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids, length = tokenizer(Path(path).read_text("utf-8"))["input_ids"], int(length)
    examples = [{"input_ids": ids[i : i + length]} for i in range(0, len(ids) - length, length)]
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder, sparse_prediction=True)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.3)
    settings = {"bf16": True, "torch_compile": mode == "compiled"}
    return examples_per_second(model, examples, collator, int(tokens) // length, steps, **settings)


if __name__ == "__main__":
    print({"finetune": finetune, "pretrain": pretrain}[sys.argv[1]](*sys.argv[2:]))
