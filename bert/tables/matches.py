"""The columns of a table for search: matching texts, scored pairs, or texts with classes."""

import logging
from typing import NamedTuple

from bert.errors import UserError, listed, quoted
from bert.files.frames import Source
from bert.options import option
from bert.tables import names
from bert.tables.columns import ColumnCells, ColumnOptions, load_cells
from bert.tables.rows import to_number
from bert.tables.table import Table, TextCell, is_numbered

logger = logging.getLogger(__name__)

BOOLEANS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_QUERIES = "query", "anchor", "question"  # the first of these that a table has
_MATCHES = (
    "pos(itives?)?(ctxs|passages)?",
    "passage",
    "document",
    "context",
    "paragraph",
    "answers?",
    "response",
)
_NEGATIVES = r"(hard)?neg(ative)?(s|ctxs|passages)?\d*"
_SCORES = ".*(labels?|judge?ment|duplicate|relevan(t|ce)|score|similarity|relatedness)"
_HEADER = {"anchor", "positive", "negative", "pos", "neg", "context", "answer", "response"}
_ALL_MATCH = "An empty --label_column= reads every row as a match."


class MatchOptions(ColumnOptions):
    negative_column: str | None = option(
        default=None, help="The columns of texts that don't match, as in wrong_1,wrong_2."
    )


class MatchColumns(NamedTuple):
    text: list[str]
    text_pair: list[str]
    negative: list[str]
    label: list[str]  # one of scores if there is a pair, and else one of classes


def read_matches(
    source: Source, options: MatchOptions
) -> tuple[list[int], ColumnCells, MatchColumns]:
    """The rows' lines, each column's cells, and the columns' roles."""
    flags = [getattr(options, f"{role}_column") for role in MatchColumns._fields]
    has_header = names.header_test(options.header, ())
    table, lines, cells = load_cells(source, options.encoding, [*flags, *_HEADER], has_header)
    columns = _choose(table, cells, MatchColumns(*map(table.named, flags)), options)
    used = [name for role in columns for name in role]
    if len(set(used)) < len(used) or len(columns.label) > 1:
        raise table.error("give each column one role, and name at most one --label_column.")
    if table.header_line and not options.header and not all(map(names.looks_like_a_name, used)):
        is_named = {*used} <= {n for flag in flags if flag for n in (flag, *flag.split(","))}
        if not is_named:
            raise table.error("this doesn't look like a header. If it is one, give --header.")
    shown = [f"--{role}_column={listed(own)}" for role, own in columns._asdict().items() if own]
    unused = [name for name in table.columns if name and name not in used]
    shown += [f"(not used: {listed(unused)})"] * bool(unused)
    logger.info(f"{table.path}: reading with {' '.join(shown)}")
    return lines, cells, columns


def _choose(
    table: Table, cells: ColumnCells, given: MatchColumns, options: MatchOptions
) -> MatchColumns:
    """Each role by its flag, else by the columns' names, else by their content."""
    text, pair, negative, label = given

    def free() -> ColumnCells:
        return {n: own for n, own in cells.items() if n not in text + pair + negative + label}

    def first(patterns: tuple[str, ...]) -> list[str]:
        return next(filter(None, (names.among(free(), each) for each in patterns)), [])[:1]

    def labels() -> list[str]:
        return [] if label or options.label_column == "" else names.possible_labels(free())

    negative = negative or names.among(free(), _NEGATIVES)
    if text and label and not (pair or negative):
        return given
    if (pair or first(_MATCHES)) and (text or first(_QUERIES)):
        text, pair = text or first(_QUERIES), pair or first(_MATCHES)
    elif not (text or pair) and (usual := names.usual_pair(free())):
        text, pair = [usual[0]], [usual[1]]
    else:
        _, likely, varied = names.possible_texts(free())
        missing, has_label = (not text) + (not pair), bool(label or labels())
        if has_label and not (pair or negative) and len(likely or varied) == (not text):
            text = text or likely or varied
            return MatchColumns(text, [], [], label or [names.guess_label(table, free())])
        found = likely if len(likely) >= missing else [n for n in free() if n in likely + varied]
        if len(found) != missing or (has_label and not (text or pair or label)):
            raise table.error(
                "name two matching texts with --text_column and --text_pair_column, or a text and "
                "its class with --text_column and --label_column."
            )
        text, pair = text or found[:1], pair or found[-1:]
    if not label and options.label_column != "":
        label = _score_column(table, free(), labels(), is_nli=bool(names.among(text, "premise")))
    if label and negative:
        raise table.error(f"the rows have both scores and negatives. {_ALL_MATCH}")
    return MatchColumns(text, pair, negative, label)


def _score_column(table: Table, free: ColumnCells, labels: list[str], is_nli: bool) -> list[str]:
    """Pairs that differ in their scores must never pass for matches."""
    named = names.among(free, _SCORES)
    if len(named) == 1 and _holds_scores(free[named[0]]) and not is_nli:
        return named
    for name in named or [
        name for name in labels if is_numbered(name) or _holds_scores(free[name])
    ]:
        raise UserError(
            f"{table.path}: the column {quoted(name)} may say how well the texts match. If it has "
            f"numbers, of which higher is better, give --label_column={name}. {_ALL_MATCH}"
        )
    return []


def _holds_scores(cells: list[TextCell]) -> bool:
    scores = (BOOLEANS.get(str(cell).casefold(), cell) for cell in cells)
    return 2 * sum(to_number(score) is not None for score in scores) > len(cells)
