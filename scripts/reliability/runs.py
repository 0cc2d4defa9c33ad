"""A tiny run of every training command, on made-up text. Each writes to out/."""

import json
import random
from pathlib import Path

from bert.commands.records import PretrainingDataOptions, create_pretraining_data

WORDS = [first + second for first in "bdkm" for second in "aeiou"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS]
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 1, "max_position_embeddings": 64, "vocab_size": len(VOCABULARY)}
STEPS = 20


def tiny_runs(folder: Path, dropout: float = 0.1) -> dict[str, tuple[str, dict]]:
    """Name -> command and flags. 17 examples in batches of 5 divide evenly in no way."""

    def file(name: str, text: str) -> Path:
        (folder / name).write_text(text)
        return folder / name

    def config(name: str, **more) -> Path:
        rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        return file(f"{name}.json", json.dumps(SIZES | rates | more))

    folder.mkdir(parents=True, exist_ok=True)
    chance = random.Random(0)
    lines = [chance.choices(WORDS, k=chance.randint(4, 12)) for _ in range(17)]
    texts = [" ".join(words) for words in lines]
    rows = file("rows.csv", "text,label\n" + "".join(f"{t},{t[0] < 'k'}\n" for t in texts))
    tags = ("".join(f"{w} {'B-A' if 'a' in w else 'O'}\n" for w in words) for words in lines)
    tagged = file("tagged.txt", "\n".join(tags))
    paragraphs = [_paragraph(number, text) for number, text in enumerate(texts)]
    squad = file("squad.json", json.dumps({"data": [{"paragraphs": paragraphs}]}))
    documents = ("".join(f"{t} .\n" for t in chance.sample(texts, 5)) for _ in range(20))
    corpus = file("corpus.txt", "\n".join(documents))
    source = file("source.txt", "".join(f"{text}\n" for text in texts))
    target = file("target.txt", "".join(f"{' '.join(words[::-1])}\n" for words in lines))
    vocabulary, records = file("vocab.txt", "\n".join(VOCABULARY) + "\n"), folder / "records"
    paths = {"input_file": corpus, "output_file": records, "vocab_file": vocabulary}
    create_pretraining_data(
        PretrainingDataOptions(**{n: str(p) for n, p in paths.items()}, max_seq_length=32)
    )

    common = {"output_dir": "out", "do_train": True, "do_eval": True, "precision": "float32"}
    common |= {"train_batch_size": 5, "learning_rate": 3e-3}
    common |= {"save_checkpoints_steps": 3, "keep_checkpoint_max": 2}
    encoder = common | {"bert_config_file": config("bert"), "vocab_file": vocabulary}
    tuning = encoder | {"num_train_epochs": 6, "do_predict": True, "eval_steps": 4}
    scratch = common | {"num_train_steps": STEPS, "vocab_size": 32}
    pairs = {"train_source": source, "train_target": target}
    pairs |= {"eval_source": source, "eval_target": target, "eval_steps": 10, "beam_size": 2}
    pairs["bert_config_file"] = config("pairs", model_type="transformer", num_decoder_layers=1)
    questions = {"train_file": squad, "predict_file": squad, "max_query_length": 8}
    modern = config("modern", model_type="modernbert", type_vocab_size=0)

    def own(path: Path) -> dict:
        return tuning | {"train_file": path, "eval_file": path, "predict_file": path}

    return {
        "classifier": ("run_classifier", own(rows)),
        "tagger": ("run_tagger", own(tagged) | {"eval_steps": 2, "early_stopping_patience": 6}),
        "squad": ("run_squad", tuning | questions),
        "records": (
            "run_pretraining",
            encoder | {"input_file": records, "num_train_steps": STEPS, "max_eval_steps": 2},
        ),
        "corpus": (
            "run_pretraining",
            scratch | {"corpus": corpus, "bert_config_file": modern, "max_seq_length": 32},
        ),
        "translation": ("run_translation", scratch | pairs | {"average_checkpoints": 4}),
    }


def _paragraph(number: int, text: str) -> dict:
    answers = [{"text": text[3:8], "answer_start": 3}]
    return {"context": text, "qas": [{"id": str(number), "question": text[:2], "answers": answers}]}


def history(folder: Path) -> list[dict]:
    """`metrics.jsonl`, without its timings."""
    lines = map(json.loads, (folder / "out/metrics.jsonl").read_text().splitlines())
    return [{name: v for name, v in line.items() if "second" not in name} for line in lines]


def outcome(folder: Path) -> dict:
    """All that an interruption must leave as it would have been."""
    out = folder / "out"
    newest = (out / "checkpoint").read_text().split('"')[1]
    files = [*out.glob("model/**/*.*"), *out.glob(f"{newest}.data*"), *out.glob("*predictions*")]
    files += [*out.glob(".*.partial"), out / "eval_results.txt"]
    contents = {str(path.relative_to(out)): path.read_bytes() for path in files}
    return contents | {"history": history(folder)}
