"""Which columns of a user's table hold the text and the label: by name, then by content."""

import re
from collections.abc import Iterable, Mapping, Sequence

from bert.errors import listed
from bert.tables.header import HeaderTest
from bert.tables.rows import to_number
from bert.tables.table import Table, TextCell, is_numbered


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SURE_TEXTS = _names("text sentence")
TEXTS = SURE_TEXTS | _names(
    "review comment content body message tweet phrase utterance document description question"
    " query headline abstract"
)
PAIRS = (
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "text", "question")),
    *((f"{stem}a", f"{stem}b") for stem in ("sentence", "text")),
    ("1string", "2string"),
    ("premise", "hypothesis"),
    ("text", "textpair"),
    ("question", "sentence"),
    *((one, two) for one in ("question", "query") for two in ("passage", "text", "document")),
    ("query", "sentence"),
)
SURE_LABELS = _names("label labels goldlabel")
SCORES = _names("score similarity relatedness rating")
LABELS = SURE_LABELS | SCORES
LABELS |= _names(
    "target class classindex category categories intent sentiment polarity emotion topic tag tags"
    " isduplicate quality stars"
)
# A header is found by these names, which keep their underscores.
KNOWN = TEXTS | LABELS | {name for pair in PAIRS for name in pair}
KNOWN |= _names("id idx index guid gold_label text_a text_b text_pair is_duplicate")
_ID = re.compile(r"([pq]?id|idx|index|[gu]?uid|key|no|nr|row|unnamed)\d*")


def wanted(*flags: str | None) -> set[str]:
    """The known names, and those that flags or a trained model ask for."""
    asked = (name for flag in flags if flag for name in (flag, *flag.split(",")))
    return {*KNOWN, *(name for name in asked if not name.strip().isdigit())}


def header_test(flag: bool | None, known: Sequence[str]) -> HeaderTest:
    """Without the flag, a model that was trained without a header takes only a clear one."""
    if flag is None and any(map(is_numbered, known)):
        return lambda cells: is_header(cells, known) or all(name in cells for name in known)
    return (lambda _: False) if flag is False else None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _key(name: str) -> str:
    return "".join(_words(name))


def is_named(name: str, known: frozenset[str]) -> bool:
    """Whether a name is a known one, or ends in one, as `airline_sentiment` does."""
    return not known.isdisjoint([_key(name), *_words(name)[-1:]])


def is_text_name(name: str) -> bool:
    is_pair = any(_key(name) in pair for pair in PAIRS)
    return is_pair or (" " not in name and is_named(name, TEXTS))


def _is_id(name: str) -> bool:
    words = [word for word in _words(name) if not word.isdigit()]
    return not is_named(name, LABELS) and (not words or bool(_ID.fullmatch(words[-1])))


def looks_like_a_name(cell: str) -> bool:
    return to_number(cell) is None and bool(re.fullmatch(r"([#\w-]{1,30}( [#\w-]{1,30})?)?", cell))


def is_header(cells: Sequence[str], known: Sequence[str]) -> bool:
    """Whether all the cells look like names, and one is a text's: a usual one or a `known` one."""
    keys = set(map(_key, known))
    has_text = any(is_text_name(cell) or _key(cell) in keys for cell in cells)
    return has_text and all(map(looks_like_a_name, cells))


def usual_pair(free: Iterable[str]) -> tuple[str, str] | None:
    by_key = {_key(name): name for name in free}
    return next(((by_key[a], by_key[b]) for a, b in PAIRS if a in by_key and b in by_key), None)


def is_text_and_query(pair: tuple[str, str]) -> bool:
    """Such a query may be half of a pair, or only the search that found the text."""
    return _key(pair[1]) == "text" or tuple(map(_key, pair)) == ("query", "sentence")


def among(free: Iterable[str], pattern: str) -> list[str]:
    """The columns whose names match, without their case and punctuation."""
    return [name for name in free if re.fullmatch(pattern, _key(name))]


def guess_text(table: Table, free: Mapping[str, Sequence[TextCell]]) -> str:
    """`free` has the cells of the columns that have no role yet."""
    return _only(table, next(filter(None, possible_texts(free)), []), "text")


def possible_texts(free: Mapping[str, Sequence[TextCell]]) -> list[list[str]]:
    """The columns that surely hold texts, those that are likely to, and those that may."""
    names = [name for name in free if not _is_id(name) and not is_named(name, LABELS)]
    sure = [name for name in names if _key(name) in SURE_TEXTS]
    likely = [name for name in names if is_named(name, TEXTS) or _is_prose(free[name])]
    varied = [name for name in names if _is_varied_text(free[name])]
    return [sure, likely, varied]


def guess_label(table: Table, free: Mapping[str, Sequence[TextCell]]) -> str:
    return _only(table, possible_labels(free), "label")


def possible_labels(free: Mapping[str, Sequence[TextCell]]) -> list[str]:
    names = [name for name in free if not _is_id(name)]
    sure = [name for name in names if _key(name) in SURE_LABELS]
    likely = [name for name in names if is_named(name, LABELS)]
    others = [name for name in names if _could_be_labels(free[name])]
    return sure or likely or others


def _only(table: Table, candidates: list[str], role: str) -> str:
    if len(candidates) == 1:
        return candidates[0]
    doubt = f"may be any of {listed(candidates)}" if candidates else "was not found"
    raise table.error(f"the {role} column {doubt}. Name it with --{role}_column.")


def _sample(cells: Sequence[TextCell]) -> list[str]:
    return [str(cell) for cell in cells[:: len(cells) // 1000 + 1] if cell]


def _is_varied_text(cells: Sequence[TextCell]) -> bool:
    texts = _sample(cells)
    return 2 * len({text for text in texts if any(map(str.isalpha, text))}) > len(texts)


def _is_prose(cells: Sequence[TextCell]) -> bool:
    """Whether cells differ, and tend to have three words or a script without spaces."""
    texts = _sample(cells)
    wordy = sum(text.count(" ") >= 2 or len(text.encode()) > 2 * len(text) for text in texts)
    return 2 * wordy > len(texts) and _is_varied_text(cells)


def _could_be_labels(cells: Sequence[TextCell]) -> bool:
    """Whether values repeat or are fractions. Ids, under whatever name, do neither."""
    values = set(cells)
    has_fractions = any((to_number(value) or 0) % 1 for value in values)
    return has_fractions or (1 < len(values) < len(cells) and not _is_prose(cells))
