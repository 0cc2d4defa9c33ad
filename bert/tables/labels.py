"""What a column of labels means: one class, several, or a score. Doubt is an error.

A cell is text or a Python value. Each function takes `Rows` whose labels are still cells.
"""

import ast
import dataclasses
import functools
import itertools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from bert.errors import UserError, counted, listed, quoted
from bert.tables.rows import Rows, to_number

logger = logging.getLogger(__name__)

Parsed = str | tuple[str, ...]  # a value, or the items of a structured cell

SEPARATORS = ",;|"
MAX_PLAIN_CLASSES = 20  # more whole numbers than this may be amounts
FEW = 0.05  # of the rows
_FLAGS = {"0": False, "false": False, "1": True, "true": True}
_NOT_LABELS = (
    "is a vector of numbers. List the labels' names, or give every row of the training file the"
    " same number of flags, each 0 or 1. If these are names, give --problem_type=multi_label."
)
_COLLECTIONS = (list, tuple, set, frozenset, Mapping)
# A string or a number, as Python and NumPy print them: ['a' 'b'], [1. 0.], [np.int64(1), 2].
_ITEM = re.compile(
    r"""(np\.\w+\()?(?:('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(-?\d[\d.e+-]*))(?(1)\))"""
    r"""(\s+(?=['"\d-]))?"""
)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'\s])\d{3}(\1\d{3})*([.,]\d+)?")  # 1,200.5
_LOOKS_STRUCTURED = re.compile(r"""(?=.*(,|\.\.\.))[a-z]*[\[({].*[\])}]|[\[({]['"].*""", re.DOTALL)
_INTERVAL = re.compile(r"""[\[(][^,'"]+,[^,'"]+[\])]""")
_MEAN = re.compile(r"\b(av(g|erage)|mean|m[eé]dia|mittel|moyenne|promedio|durchschnitt)", re.I)


def guess_problem_type(rows: Rows, separator: str, named_as_score: bool) -> str:
    """Lists and joined labels mean multi-label, and fractions a regression."""
    bracketed = {cell for cell in map(_text, rows.labels or ()) if cell.startswith(("[", "("))}
    is_half_open = any(cell[0] + cell[-1] in ("[)", "(]") for cell in bracketed)
    if is_half_open and all(map(_INTERVAL.fullmatch, bracketed)):
        return "single_label"  # bins, as in [0, 10) and [10, 20]
    cells = _parse(rows, count_flags(rows))
    # Items in quotes are names, as in ["401.9"]. A list from JSON no longer shows its quotes.
    are_names = [isinstance(c, str) and c.endswith(("']", '"]')) for c in rows.labels or ()]
    are_lists = [isinstance(cell, tuple) and len(cell) != 1 for cell in cells]
    if any(are_lists):
        is_even = len({len(cell) for cell in cells if cell}) == 1
        for index in itertools.compress(range(len(cells)), are_lists):
            amounts = [n for item in cells[index] if (n := to_number(item)) is not None]
            is_vector = len(set(amounts)) < len(amounts) or (
                is_even and any(n % 1 for n in amounts)
            )
            if is_vector and len(amounts) == len(cells[index]) and not are_names[index]:
                raise _error(rows, index, _NOT_LABELS)
        return _unless_few(rows, are_lists, "multi_label")
    if all(are_names):
        return "single_label"

    texts = [cell if isinstance(cell, str) else cell[0] for cell in cells]
    _refuse_totals(rows, texts)
    values = [text for text in dict.fromkeys(texts) if text]
    plain = [cell for cell in dict.fromkeys(cells) if isinstance(cell, str)]
    joined = [cell for cell in plain if separator in cell]

    def doubt(cell: str, readings: str, one: str, other: str = "single_label") -> UserError:
        choice = f"Say which with --problem_type={other} or --problem_type={one}."
        return _error(rows, texts.index(cell), f"may be {readings}. {choice}")

    numbers = {text: number for text in values if (number := to_number(text)) is not None}
    others = [text for text in values if text not in numbers]
    if others and all(map(_GROUPED.fullmatch, others)):
        remedy = "Write scores as 1234567.8 or, for labels, give --problem_type."
        raise _error(rows, texts.index(others[0]), f"may have thousands separators. {remedy}")
    if len(numbers) > len(others):
        if any(number % 1 for number in numbers.values()):
            if any(isinstance(cell, tuple) for cell in cells):
                raise doubt(next(iter(numbers)), "a class's name or a score", "regression")
            # Beside the cells 1 and 2, the cell 1,2 is more likely both of them than 1.2.
            as_labels = sum(cell.rpartition(",")[2] in numbers for cell in joined)
            if 2 * as_labels > len(joined) and not named_as_score:
                raise doubt(joined[0], "a score or several labels", "multi_label", "regression")
            return _unless_few(rows, [numbers.get(t, 0) % 1 > 0 for t in texts], "regression")
        if len(numbers) > MAX_PLAIN_CLASSES and (named_as_score or 4 * len(numbers) > len(rows)):
            raise doubt(next(iter(numbers)), "a class or an amount", "regression")
        if not others:
            return "single_label"

    # The parts of `a;b` turn up in other cells too. Those of the one class `Food, Drink` don't.
    held = {cell: set(map(_key, _split(cell, separator))) for cell in values}
    uses = Counter(part for each in held.values() for part in each)
    parts = {part for cell in joined for part in held[cell]}
    shared = {part for part in parts if uses[part] > 1}
    if 2 * len(shared) > len(parts):
        return _unless_few(rows, [separator in text for text in texts], "multi_label")
    if shared:
        raise doubt(
            next(c for c in joined if shared & held[c]), "one label or several", "multi_label"
        )
    _refuse_other_separators(rows, texts, plain)
    return "single_label"


def usual_separator(cells: Sequence[Any]) -> str:
    texts = [cell for cell in cells if isinstance(cell, str)]
    return max(SEPARATORS, key=lambda separator: sum(separator in text for text in texts))


def count_flags(rows: Rows) -> int:
    """3 for a column of lists such as [0, 1, 1], whose labels are named by position. Else 0."""
    sizes = set()
    cells = rows.labels or ()
    for value in map(_vector, cells):
        if value in ([], ()) or not (isinstance(value, _COLLECTIONS) or _text(value)):
            continue
        if not isinstance(value, list | tuple) or None in map(_flag, value):
            return 0
        sizes.add(len(value))
    is_whole = all(_text(cell) in ("0,0", "1,0") for cell in cells)  # with a decimal comma
    return max(sizes) if len(sizes) == 1 and max(sizes) > 1 and not is_whole else 0


def read_labels(
    rows: Rows,
    problem_type: str,
    separator: str = ",",
    flags: int = 0,
    known: Sequence[str] | None = None,
) -> Rows:
    """The rows that have labels. `known` are the training labels, if this is another file."""
    if problem_type == "regression":
        return dataclasses.replace(rows, labels=_scores(rows))
    if problem_type == "multi_label":
        sets = [_split(c, separator) if isinstance(c, str) else c for c in _parse(rows, flags)]
        for index, each in enumerate(sets):
            if len(set(each)) < len(each) and None not in map(_flag, each):
                raise _error(rows, index, _NOT_LABELS)
        names = _spellings(rows, [name for each in sets for name in each], known)
        labels = [tuple(dict.fromkeys(names[name] for name in each if name)) for each in sets]
        if known is None and len(rows) > 1 and len(set(map(frozenset, labels))) == 1:
            remedy = "List only the labels that apply to a row, or write flags as 0 and 1."
            raise _error(rows, 0, f"has the same labels as every other row. {remedy}")
        return dataclasses.replace(rows, labels=labels)
    classes = _classes(rows, flags, known or ())
    names = _spellings(rows, classes, known)
    rows = dataclasses.replace(rows, labels=[names[name] for name in classes])
    if known is None:  # a row of units below the header, say, would become a class
        taught = {names[name] for name, text in zip(classes, rows.texts, strict=True) if text}
        for index, name in enumerate(classes):
            if names[name] not in taught:
                raise _error(rows, index, "is the label of no text. Remove the row, or add a text.")
    # SNLI and its kin number their classes from 0, and give -1 to a row without one.
    keys = list(map(_key, classes))
    others = set(keys) - {"-1"} if known is None else set(map(_key, known))
    is_numbered = others >= {"0", "1", "2"} and all(map(str.isdigit, others))
    if is_numbered and (known is not None or keys.count("-1") < FEW * len(keys)):
        return rows.without([key == "-1" for key in keys], 'the label -1, which means "no label"')
    return rows


def read_fixed_labels(rows: Rows, known: Sequence[str] | None, called: str) -> Rows:
    """For a task that lists its labels or, without a list, has scores. Every row is kept."""
    if known is None:
        return read_labels(rows, "regression")
    cells = list(map(_text, rows.labels or ()))
    names = _spellings(rows, cells, known)
    rows = dataclasses.replace(rows, labels=[names[cell] for cell in cells])
    rows.check_labels(known, called)
    return rows


def _error(rows: Rows, index: int, problem: str) -> UserError:
    cell = quoted((rows.labels or ())[index])
    return UserError(f"{rows.path}, line {rows.lines[index]}: {cell} {problem}")


def _text(value: Any) -> str:
    is_missing = value is None or (isinstance(value, float) and value != value)
    return "" if is_missing else unicodedata.normalize("NFC", str(value).strip())


def _folded(name: str) -> str:
    """What Pos, pos and "pos." share."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip("\0").split())
    return re.sub(r"(?<=\w)\.$", "", plain)


@functools.lru_cache(1 << 16)
def _key(name: str) -> str:
    """Like `_folded`, and the same for 1 and 1.0, but not for 007 and 7."""
    plain = _folded(name)
    if re.fullmatch(r"-?\d(\.\d+)?e\+\d\d", plain):  # as NumPy and spreadsheets save numbers
        plain = str(float(plain))
    found = re.fullmatch(r"\+?(-?\d+)(?:\.0*|,00?)?", plain)
    return found[1] if found else plain


def _flag(value: Any) -> bool | None:
    return _FLAGS.get(_key(str(value)))


def _split(cell: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, cell.split(separator))))


def literal(cell: Any) -> Any:
    """The collection that a text spells in JSON or Python. Any other cell is itself."""
    if not isinstance(cell, str):
        return cell.tolist() if hasattr(cell, "tolist") else cell
    if not cell.startswith(("[", "(", "{", "set()")):
        return cell
    try:
        return orjson.loads(cell)
    except orjson.JSONDecodeError:
        source = _ITEM.sub(lambda item: (item[2] or repr(item[3])) + "," * bool(item[4]), cell)
    try:
        value = ast.literal_eval(source)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return cell
    return value if isinstance(value, _COLLECTIONS) else cell


def _vector(cell: Any) -> Any:
    """Flags may come without brackets, as in 0;1;1."""
    is_bare = isinstance(cell, str) and re.fullmatch(r"[01](\.0)?([,;| ]+[01](\.0)?)+", cell)
    return re.split("[,;| ]+", cell) if is_bare else literal(cell)


def _parse_cell(cell: Any, flags: int) -> Parsed:
    """The message of a `ValueError` is shown after the cell: `"[[1]]" is nested`."""
    value = _vector(cell) if flags else literal(cell)
    if flags and value and isinstance(value, list | tuple):
        if len(value) != flags:
            raise ValueError(f"should be {flags} flags of 0 or 1, as in the training file.")
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, flag in value.items():
            if _flag(flag) is None:
                raise ValueError(f"has {quoted(flag)} for {quoted(name)}, which must be 0 or 1.")
        return tuple(_text(name) for name, flag in value.items() if _flag(flag))
    if not isinstance(value, _COLLECTIONS):
        if _LOOKS_STRUCTURED.fullmatch(text := _text(value)):
            raise ValueError(
                'is not a list that can be read. Write it as ["a", "b"] or, if it is the name of'
                " one class, give --problem_type=single_label."
            )
        return text
    if any(isinstance(literal(item), _COLLECTIONS) for item in value):
        raise ValueError('is nested. List the labels\' names, as in ["a", "b"].')
    items = tuple(filter(None, map(_text, value)))
    return tuple(sorted(items)) if isinstance(value, set | frozenset) else items


def _parse(rows: Rows, flags: int = 0, *, keeps_text: bool = False) -> list[Parsed]:
    """With `keeps_text`, only a list of one item is unpacked, so `[0, 10]` can name a class."""
    cells: list[Parsed] = []
    for index, cell in enumerate(rows.labels or ()):
        may_stay = keeps_text and not flags and isinstance(cell, str)
        try:
            parsed = _parse_cell(cell, flags)
        except ValueError as error:
            if not may_stay:
                raise _error(rows, index, str(error)) from None
            parsed = ()
        cells.append(_text(cell) if may_stay and len(parsed) != 1 else parsed)
    return cells


def _classes(rows: Rows, flags: int, known: Sequence[str]) -> list[str]:
    classes, names = [], set(known)
    cells = zip(rows.labels or (), _parse(rows, flags, keeps_text=True), strict=True)
    for index, (typed, cell) in enumerate(cells):
        if not cell:
            place = f"{rows.path}, line {rows.lines[index]}"
            raise UserError(f"{place}: the label is empty. Add one, or remove the row.")
        if isinstance(cell, tuple):
            if len(cell) > 1:
                raise _error(
                    rows, index, "is several labels: train with --problem_type=multi_label."
                )
            cell = typed if isinstance(typed, str) and typed in names else cell[0]
        classes.append(cell)
    _refuse_totals(rows, classes, known)
    return classes


def _scores(rows: Rows) -> list[float]:
    """A comma is a decimal point, unless it may as well group thousands."""
    cells = [c if isinstance(c, str) else ", ".join(c) for c in _parse(rows, keeps_text=True)]
    scores = []
    for line, cell in zip(rows.lines, cells, strict=True):
        if (score := to_number(cell)) is None:
            raise UserError(f"{rows.path}, line {line}: the score {quoted(cell)} is not a number.")
        scores.append(score)
    commas = [cell for cell in cells if "," in cell]
    if commas and all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        decimal, whole = (commas[0].replace(",", mark) for mark in (".", ""))
        problem = f"may mean {decimal} or {whole}. Write the scores in one of those two ways."
        raise _error(rows, cells.index(commas[0]), problem)
    _refuse_totals(rows, cells)
    return scores


def _spellings(rows: Rows, names: Sequence[str], known: Sequence[str] | None) -> dict[str, str]:
    """Maps `pos` and `POS` to the `known` label `Pos`, or else to their most common spelling."""
    counts = Counter(names)
    labels = sorted(counts, key=lambda name: (-counts[name], len(name))) if known is None else known
    keys = set(map(_key, filter(None, labels)))
    # Beside 401.9 or V10, the labels 250 and 250.0 are two codes.
    are_whole = all(key.removeprefix("-").isdecimal() for key in keys)
    key_of = _flag if keys <= _FLAGS.keys() else _key if are_whole else _folded
    by_key: dict[object, list[str]] = {}
    for label in labels:
        by_key.setdefault(key_of(label), []).append(label)
    spellings = {}
    for name in counts:
        alike = by_key.get(key_of(name), [name])
        # A model may know both Pos and pos. Only an exact name can then say which is meant.
        spellings[name] = alike[0] if known is None or len(alike) == 1 else name
    if changes := [f"{name} as {label}" for name, label in spellings.items() if name != label]:
        logger.info(f"{rows.path}: reading {listed(changes)}.")
    return spellings


def _unless_few(rows: Rows, deciding: list[bool], problem_type: str) -> str:
    """A few cells may be mistakes, so they never decide the problem type."""
    if (count := sum(deciding)) < FEW * len(rows):
        raise _error(
            rows,
            deciding.index(True),
            f"suggests --problem_type={problem_type}, but only {counted(count, 'row')} of"
            f" {len(rows):,} can say so. Give that flag, or correct or remove such rows.",
        )
    return problem_type


def _refuse_other_separators(rows: Rows, texts: list[str], values: list[str]) -> None:
    """`a#b` beside `a` and `b` may be both, if most of what that mark joins are labels."""
    labels = set(values)
    for mark in sorted(set(re.findall(r"[^\w-]", "".join(values)))):  # - and _ make one name
        joined = {cell: parts for cell in values if len(parts := _split(cell, mark)) > 1}
        every = {part for parts in joined.values() for part in parts}
        cell = next((cell for cell, parts in joined.items() if labels.issuperset(parts)), None)
        if cell and 2 * len(every & labels) > len(every):
            choice = f"--problem_type=single_label or --label_separator='{mark}'"
            raise _error(
                rows, texts.index(cell), f"may be one label or several. Say which with {choice}."
            )


def _refuse_totals(rows: Rows, cells: list[str], known: Sequence[str] = ()) -> None:
    """A spreadsheet may end in rows with a caption, and the sum, mean or count of those above."""
    counts = Counter(cells)
    for start in range(max(len(cells) - 5, 4), len(cells)):
        cell, above, caption = cells[start], cells[:start], rows.first[start]
        if not (number := to_number(cell)) or counts[cell] > 1 or cell in known:
            continue
        values = [value for value in map(to_number, above) if value is not None]
        size, decimals = len(caption.split()), _decimals(cell)
        is_short = size <= 3 and len(caption) <= 30
        # An ordinary row may hit the mean by chance, so something else must set it apart.
        stands_out = is_short and (
            _MEAN.search(caption)
            or decimals > max(map(_decimals, above))
            or sum(len(text.split()) <= size for text in rows.first[:start]) < FEW * start
        )
        summaries = {
            "sum": (stands_out or sum(map(bool, values)) > 3) and sum(values),
            "mean": stands_out and values and sum(values) / len(values),
            # Classes that are listed once each end in their count too: 0, 1, 2, 3, 4.
            "count": is_short and len(set(above)) < start == number and start,
        }
        for name, value in summaries.items():
            if value and abs(number - value) <= 0.51 * 0.1**decimals:
                lines = zip(rows.lines[start:], rows.first[start:], strict=True)
                last = ", ".join(f"line {line} {quoted(text)}" for line, text in lines)
                raise _error(
                    rows,
                    start,
                    f"is the {name} of the labels above, so the last rows look like totals"
                    f" ({last}). Remove them or, if they are examples, move them up.",
                )


def _decimals(number: str) -> int:
    return len(re.sub(r"^[^.,]*.?", "", number))
