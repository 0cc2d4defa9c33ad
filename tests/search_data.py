"""Small collections to search, and trec_eval's measures written out plainly."""

import json
import math
import random

from conftest import CONFIG, WORDS

PLAIN_WORDS = [word for word in WORDS.split() if "#" not in word]


def texts(count, seed, words=4):
    """All different."""
    chance, found = random.Random(seed), {}
    while len(found) < count:
        found[" ".join(chance.sample(PLAIN_WORDS, chance.randint(words - 1, words + 1)))] = None
    return list(found)


def write_rows(path, rows):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_beir(folder, documents, queries, **splits):
    """Each split maps a query's index to its documents' grades. Ids are q0 and d0."""
    write_rows(
        folder / "corpus.jsonl", ({"_id": f"d{n}", "text": t} for n, t in enumerate(documents))
    )
    write_rows(
        folder / "queries.jsonl", ({"_id": f"q{n}", "text": t} for n, t in enumerate(queries))
    )
    (folder / "qrels").mkdir(exist_ok=True)
    for name, judged in splits.items():
        lines = (f"q{q}\td{d}\t{grade}\n" for q in judged for d, grade in judged[q].items())
        (folder / f"qrels/{name}.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines))
    return folder


def graded(queries, documents, seed):
    """Random judgments, with grades from 0 to 3."""
    chance = random.Random(seed)
    return {
        query: {
            d: chance.randint(0, 3) for d in chance.sample(range(documents), chance.randint(1, 14))
        }
        for query in queries
    }


def without_dropout(folder):
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    (path := folder / "no_dropout.json").write_text(json.dumps(CONFIG | rates))
    return path


def measures(ranking, grades, depth=100):
    """Of one query's documents, best first."""
    gains = [max(grades.get(document, 0), 0) for document in ranking]
    relevant = sum(grade > 0 for grade in grades.values())

    def dcg(values):
        return sum(value / math.log2(rank + 2) for rank, value in enumerate(values[:10]))

    return {
        "ndcg_at_10": dcg(gains) / (dcg(sorted(grades.values(), reverse=True)) or 1),
        "mrr_at_10": next((1 / (rank + 1) for rank, gain in enumerate(gains[:10]) if gain), 0),
        **{f"recall_at_{k}": sum(map(bool, gains[:k])) / (relevant or 1) for k in (1, 10, depth)},
    }


def means(rows):
    return {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}
