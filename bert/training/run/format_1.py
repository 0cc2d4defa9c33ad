"""The files of runs that kept no list of them: those of format 1, and of google-research/bert."""

from bert.checkpoints import google
from bert.checkpoints.layout import CHECKPOINTS, MODEL_FOLDER, RUN_FILE, WRITTEN_TOKENIZER_FILES
from bert.checkpoints.progress import read_run

_ORIGINALS = (
    *(*CHECKPOINTS, google.STATE, "events.out.tfevents.*", "eval/events.out.tfevents.*"),
    *("eval_results.txt", "test_results.tsv"),
    *("predictions.json", "nbest_predictions.json", "null_odds.json"),
)
_FILES = (
    *(*_ORIGINALS, "metrics.jsonl", "report.html", "report.json", "class_scores.json"),
    *("predictions.jsonl", "predictions_mismatched.jsonl", "test_mismatched_results.tsv"),
    *("CoLA.tsv", "SST-2.tsv", "MRPC.tsv", "STS-B.tsv", "QQP.tsv", "MNLI-m.tsv", "MNLI-mm.tsv"),
    *("QNLI.tsv", "RTE.tsv", "WNLI.tsv", "translations.txt", "signatures.json"),
)
_MODEL = ("config.json", "model.safetensors", *WRITTEN_TOKENIZER_FILES)


def unrecorded(folder: str) -> list[str]:
    """Patterns of all that such a run may have written."""
    if not (stored := read_run(folder)):
        return list(_ORIGINALS) if google.prefix_in_state(folder) else []
    if stored["format_version"] > 1:
        return []
    copies = [name for name in stored.get("copied_files", ()) if "/" not in name]
    return [RUN_FILE, *copies, *_FILES, *(f"{MODEL_FOLDER}/{n}" for n in _MODEL)]
