"""Texts with character spans, as doccano, Prodigy and Label Studio export them.

{"text": "Ann left", "label": [[0, 3, "PER"]]}
{"text": "Ann left", "spans": [{"start": 0, "end": 3, "label": "PER"}], "answer": "accept"}
{"data": {"text": "Ann left"}, "annotations": [{"result": [{"value": {"start": 0, ...}}]}]}
"""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert.errors import UserError, counted, listed, quoted
from bert.files.json_files import expecting
from bert.tables.labels import literal
from bert.text.words import word_edges

logger = logging.getLogger(__name__)

Record = dict[str, Any]

TEXT_NAMES = ("text", "data", "content", "sentence")
SPAN_NAMES = ("label", "labels", "spans", "entities", "annotations")
# The start of a list of spans in a table's cell, in JSON or Python.
SPELT_SPANS = re.compile(r"""\[\s*([\[(]\s*\d+,\s*\d+,|\{.*["'](start|start_offset)["']+:)""")
_STARTS, _ENDS = ("start", "start_offset"), ("end", "end_offset")
_TYPES = ("label", "labels", "type", "entity_group")
_EXAMPLE = 'as in "label": [[0, 3, "PER"]]'
_UTF_16 = "an emoji as two characters, as JavaScript does"
# How else offsets get counted: what matches, and how much longer each match then is.
_COUNTINGS = {
    _UTF_16: (re.compile("[\U00010000-\U0010ffff]"), 1),
    "a line break as two characters": (re.compile("(?<!\r)\n"), 1),
    "CR LF as one character": (re.compile("(?<=\r)\n"), -1),
    "a letter and its accent as one character": (re.compile("[\u0300-\u036f\u3099\u309a]"), -1),
}


class MarkedSpan(NamedTuple):
    start: int
    end: int
    type: str
    quote: str = ""  # the marked text, where the file repeats it


class MarkedText(NamedTuple):
    line: int
    text: str
    marks: list[MarkedSpan]


def holds_spans(record: Record) -> bool:
    return _is_task(record) or bool(_span_keys(record))


def with_task_data(record: Record) -> Record:
    """Label Studio keeps the text in `data`. This puts it beside the other columns."""
    return record["data"] | record if _is_task(record) else record


def read_texts(
    path: str,
    rows: Iterable[tuple[int, Record]],
    labelled: bool,
    text_column: str | None = None,
    span_column: str | None = None,
) -> list[MarkedText]:
    """Unless `labelled`, every row is kept and its spans are not read."""
    records = []
    for line, record in rows:
        with expecting(f"{path}, line {line}: this is not Label Studio's layout", "Export JSON."):
            records.append((line, _flattened(record, labelled, span_column)))
    if not (labelled and records):
        return [MarkedText(n, _text(f"{path}, line {n}", r, text_column), []) for n, r in records]
    kept = [(n, r) for n, r in records if r.get("answer") not in ("reject", "ignore")]
    if count := len(records) - len(kept):
        logger.warning(
            f"{path}: leaving out {counted(count, 'row')} that nobody annotated, or whose answer "
            'is "reject" or "ignore".'
        )
    key = _span_key(path, [record for _, record in records], span_column)
    texts = [
        MarkedText(n, _text(place, record, text_column), _marks(place, record.get(key)))
        for n, record in kept
        for place in [f"{path}, line {n}"]
    ]
    return _checked(path, _in_characters(path, texts))


def _is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict)


def _flattened(record: Record, labelled: bool, control: str | None) -> Record:
    """Label Studio's task becomes a row, with its ground truth or else its last annotation."""
    if not _is_task(record):
        return {key.strip().casefold(): value for key, value in record.items()}
    data = {key.casefold(): v for key, v in record["data"].items() if isinstance(v, str)}
    given = record.get("annotations") or record.get("completions") or []
    done = [each for each in given if labelled and not each.get("was_cancelled")]
    if not done:
        return data | {"answer": "ignore"}
    spans: Record = {}
    for region in max(reversed(done), key=lambda each: bool(each.get("ground_truth")))["result"]:
        if (region.get("value") or {}).get("labels"):  # relations and choices have none
            name = region.get("from_name") if control else None
            spans.setdefault((name or "label").casefold(), []).append(region["value"])
    return data | {"answer": "accept", "label": []} | spans


def _span_keys(record: Record) -> list[str]:
    def is_spans(value: Any) -> bool:
        if isinstance(value, str):
            return bool(SPELT_SPANS.match(value.strip()))
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, dict):  # Prodigy's tokens have offsets too, but no label
            return not (first.keys().isdisjoint(_STARTS) or first.keys().isdisjoint(_TYPES))
        return isinstance(first, list) and len(first) >= 3 and str(first[0])[:1].isdecimal()

    return [key for key, value in record.items() if is_spans(value)]


def _span_key(path: str, records: list[Record], flag: str | None) -> str:
    keys = list(dict.fromkeys(key for record in records for key in record))
    if flag:
        return _flagged(path, "tag_column", flag, keys)
    found = sorted({key for record in records for key in _span_keys(record)})
    usual = [key for key in found if key in SPAN_NAMES] or found
    if len(usual) > 1:
        raise UserError(f"{path}: {listed(usual)} all hold spans. Choose one with --tag_column.")
    lists = (key for key in SPAN_NAMES if any(isinstance(r.get(key), list) for r in records))
    if not (key := next(iter(usual), None) or next(lists, None)):
        raise UserError(
            f'{path}: the rows have no tags. Give each a "text" and its spans, {_EXAMPLE}, or '
            'the lists "tokens" and "tags".'
        )
    return key


def _flagged(place: str, flag: str, value: str, keys: Sequence[str]) -> str:
    by_name = {str(number): key for number, key in enumerate(keys, 1)} | {key: key for key in keys}
    if value.casefold() not in by_name:
        raise UserError(f"{place}: --{flag}={value} is no column. Give one of {listed(keys)}.")
    return by_name[value.casefold()]


def _text(place: str, record: Record, flag: str | None) -> str:
    strings = [key for key, value in record.items() if isinstance(value, str) and key != "answer"]
    names = [_flagged(place, "word_column", flag, list(record))] if flag else TEXT_NAMES
    key = next((name for name in names if name in record), strings[0] if len(strings) == 1 else "")
    if key not in record or isinstance(record[key], list | dict):
        raise UserError(
            f'{place}: there is no "text", and no list named "tokens" or "words" that holds '
            "strings. Name the text or the list of words with --word_column."
        )
    return "" if record[key] is None else str(record[key])


def _marks(place: str, cell: Any) -> list[MarkedSpan]:
    spans = literal(cell.strip() if isinstance(cell, str) else cell) or []
    if isinstance(spans, dict):  # Hugging Face has a list of starts, one of ends, and so on
        columns = (each if isinstance(each, list) else [each] for each in spans.values())
        spans = [dict(zip(spans, row, strict=True)) for row in zip(*columns, strict=False)]
    marks = []
    for span in spans if isinstance(spans, list | tuple) else [spans]:
        fields, quote = span[:3] if isinstance(span, list | tuple) else (), ""
        if isinstance(span, dict):
            if span.get("answer") in ("reject", "ignore"):
                continue
            fields = [_first(span, names) for names in (_STARTS, _ENDS, _TYPES)]
            quote = str(span.get("text") or "")
        start, end, types = fields if len(fields) == 3 else (None, None, None)
        ends = [str(offset).strip().removesuffix(".0") for offset in (start, end)]
        types = types if isinstance(types, list) else [types]
        names = ["" if name is None else " ".join(str(name).split()) for name in types]
        if not (all(re.fullmatch(r"\d{1,15}", each) for each in ends) and names and all(names)):
            raise UserError(
                f"{place}: {span!r:.80} is not a span. Give its start, end and type, {_EXAMPLE}."
            )
        marks += [MarkedSpan(int(ends[0]), int(ends[1]), name, quote) for name in names]
    return marks


def _first(span: Record, names: Sequence[str]) -> Any:
    return next((span[name] for name in names if span.get(name) is not None), None)


def _in_characters(path: str, given: list[MarkedText]) -> list[MarkedText]:
    """No export says how its offsets count, so the counting that fits the most spans is taken."""
    texts, taken, ties = given, set[str](), {}
    for name in [*_COUNTINGS] * 2:  # one may show only once another is allowed for
        other = [_recounted(each, taken | {name}) for each in given]
        if not (moved := [(a, b) for a, b in zip(texts, other, strict=True) if a != b]):
            continue
        sure = {
            a.text[mark.start : mark.end]
            for a, b in zip(texts, other, strict=True)
            for mark in set(a.marks) & set(b.marks)
        }
        gain = sum(_fit(b, sure) - _fit(a, sure) for a, b in moved)
        ties[name] = moved[0][0].line if gain == 0 else None
        if gain > 0:
            logger.info(f"{path}: the offsets count {name}. That is allowed for.")
            texts, taken = other, taken | {name}
    if line := ties.get(_UTF_16):
        logger.warning(
            f"{path}, line {line}: the spans fit as well if offsets count {_UTF_16}. "
            'They are read as Python counts. A "text" in each span would settle it.'
        )
    return texts


def _recounted(row: MarkedText, countings: Iterable[str]) -> MarkedText:
    """With Python's offsets, if the file's count in all of these ways."""
    widths = np.ones(len(row.text), int)
    for pattern, extra in map(_COUNTINGS.__getitem__, countings):
        widths[[match.start() for match in pattern.finditer(row.text)]] += extra
    if (widths == 1).all():
        return row
    ends = widths.cumsum()

    def own(offset: int) -> int:
        return int(ends.searchsorted(offset, "right") + max(offset - ends[-1], 0))

    return row._replace(marks=[m._replace(start=own(m.start), end=own(m.end)) for m in row.marks])


def _fit(row: MarkedText, known: Collection[str]) -> int:
    """A span fits if it is whole words, and better if its text is quoted or is marked elsewhere."""
    text, edges, total = row.text, word_edges(row.text), 0
    for start, end, _, quote in row.marks:
        if start < end <= len(text):
            part = text[start:end]
            total += 1 + (part == part.strip() and {start, end} <= edges)
            total += _words(part) == _words(quote) if quote else part in known
    return total


def _words(text: str) -> list[str]:
    """Label Studio spells a line break in a quote as \\n."""
    return unicodedata.normalize("NFC", text).replace("\\n", " ").split()


def _checked(path: str, texts: list[MarkedText]) -> list[MarkedText]:
    """Each span once, in order, where its quoted text is, and without spaces at its ends."""
    checked, moved = [], []
    for line, text, marks in texts:
        own = set()
        for start, end, name, quote in marks:
            place = f"{path}, line {line}: the span from {start} to {end}"
            if (words := _words(quote)) and _words(text[start:end]) != words:
                pattern = r"(?:\s|\\n)+".join(map(re.escape, words))
                if not (found := [match.span() for match in re.finditer(pattern, text)]):
                    raise UserError(
                        f"{place} is {quoted(quote)}, which the text lacks. Give the text as it "
                        "was annotated, or remove the span."
                    )
                start, end = found[np.abs(np.array(found)[:, 0] - start).argmin()]
                moved.append(line)
            if not (part := text[start:end]).strip() or end > len(text):
                raise UserError(
                    f"{place} is blank, or outside the text of {len(text):,} characters. Offsets "
                    "count from 0, and the end is one past the last character."
                )
            start += len(part) - len(part.lstrip())
            own.add(MarkedSpan(start, start + len(part.strip()), name))
        checked.append(MarkedText(line, text, sorted(own)))
    if moved:
        logger.warning(
            f"{path}: moving {counted(len(moved), 'span')} to the nearest place that has the "
            f"quoted text, first on line {moved[0]}."
        )
    return checked
