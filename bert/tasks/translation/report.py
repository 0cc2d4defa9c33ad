"""What a translation model gets most wrong."""

from collections.abc import Mapping, Sequence

from bert.report.blocks import Cards, Cell, Panel
from bert.tasks.translation.metrics import sentence_scores


def translation_findings(
    sources: Sequence[str],
    references: Sequence[str],
    answers: Sequence[str],
    signatures: Mapping[str, str],
) -> list[Panel]:
    scored = zip(sentence_scores(answers, references), sources, references, answers, strict=True)
    rows: list[dict[str, Cell]] = [
        {"Source": source, "Reference": reference, "Model": answer, "chrF": score}
        for score, source, reference, answer in sorted(scored, key=lambda row: row[0])
        if reference.strip()
    ]
    note = f"Lowest chrF first. BLEU: {signatures['bleu']}. chrF: {signatures['chrf']}."
    return [Cards("Translations", rows, note)]
