"""Times SQuAD feature building here and in google-research/bert, one after the other.

python scripts/benchmarks/squad_features.py ORIGINAL_PYTHON train-v1.1.json vocab.txt

Both go from the JSON file to every window's ids and labels, in memory, at length 384 with an
uncased vocabulary. Imports and loading the vocabulary are not timed.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from bert.files.squad import read_squad
from bert.tasks.answering.labels import label_windows
from bert.tasks.answering.windows import LENGTH, SpanSettings, make_windows
from bert.text.loading import load_tokenizer

ORIGINAL = """
import sys, time
from bert import run_squad, tokenization
run_squad.FLAGS(["run_squad", "--version_2_with_negative=" + sys.argv[3]], known_only=True)
tokenizer, features = tokenization.FullTokenizer(sys.argv[2]), []
began = time.perf_counter()
examples = run_squad.read_squad_examples(sys.argv[1], True)
run_squad.convert_examples_to_features(examples, tokenizer, 384, 128, 64, True, features.append)
print(len(features), time.perf_counter() - began)
"""


def first_questions(path: Path, count: int) -> str:
    """Whole paragraphs, until they hold `count` questions."""
    paragraphs = []
    for article in json.loads(path.read_bytes())["data"]:
        for paragraph in article["paragraphs"]:
            if count > 0:
                paragraphs.append(paragraph)
                count -= len(paragraph["qas"])
    return json.dumps({"data": [{"paragraphs": paragraphs}]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="an interpreter with bert-tensorflow")
    parser.add_argument("data", type=Path)
    parser.add_argument("vocab", type=Path)
    parser.add_argument("--questions", type=int, default=1000)
    arguments = parser.parse_args()
    vocab = str(arguments.vocab.absolute())
    tokenizer = load_tokenizer(vocab, do_lower_case=True)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.json")
        path.write_text(first_questions(arguments.data, arguments.questions))
        began = time.perf_counter()
        squad = read_squad(str(path))
        _, questions, contexts, _ = zip(*squad.questions, strict=True)
        windows = make_windows(tokenizer, questions, contexts, SpanSettings(LENGTH))
        examples = label_windows(windows, squad, squad.is_version_2).examples()
        seconds = time.perf_counter() - began

        command = [arguments.python.absolute(), "-c", ORIGINAL, path, vocab]
        output = subprocess.check_output([*command, str(squad.is_version_2)], cwd=folder)
    count, theirs = map(float, output.split()[-2:])
    print(f"{len(questions):,} questions")
    print(f"bert-toolkit: {len(examples):,} windows in {seconds:.3f} s")
    print(f"the original: {count:,.0f} windows in {theirs:.3f} s ({theirs / seconds:.1f} times)")


if __name__ == "__main__":
    main()
