"""A tagger's files: their rows, the tags that a model gets from them, and what it learns from."""

import dataclasses
import functools
import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

from bert.checkpoints.head import Head
from bert.errors import UserError, counted, listed, quoted
from bert.files.formats import extension
from bert.files.frames import Source
from bert.files.json_files import is_json_lines
from bert.files.lines import read_lines
from bert.tables.conll import SENTENCE_NAMES, WORD_NAMES, Sentence, read_sentences
from bert.tables.conll_lines import ENTITY_TAG
from bert.tables.holding_out import Split
from bert.tasks.tagging.entities import (
    OUTSIDE,
    Entity,
    ambiguous,
    complete_tags,
    has_scheme,
    meaning,
    spellings,
)
from bert.tasks.tagging.options import TaggerOptions
from bert.tasks.tagging.scheme import Scheme
from bert.tasks.tagging.units import Alignment, Unit, Units
from bert.text.tokenizer import Tokenizer
from bert.text.words import count_words, join_words, split_parts

logger = logging.getLogger(__name__)

Sentences = Split[Sentence]  # a sentence's label is the tags that it has
_MOST_CUT = 0.01  # the share of entities that may be lost for the sake of whole words


def read_split(
    options: TaggerOptions, source: Source, labelled: bool, known: Collection[str]
) -> Sentences:
    """`known` are the model's tags, as far as they are known yet."""
    is_plain = isinstance(source, str) and extension(source) == "txt"
    may_be_text = is_plain and not (labelled or options.word_column or options.tag_column)
    lines = list(read_lines(str(source), options.encoding)) if may_be_text else []
    if _is_running_text(lines, known):
        logger.info(f"{source}: reading a text from each line.")
        sentences = [Sentence([n], [], None, text=line) for n, line in enumerate(lines, 1)]
    else:
        sentences = read_sentences(
            source,
            options.encoding,
            labelled=labelled,
            word_column=options.word_column,
            tag_column=options.tag_column,
            tag_names=options.listed_tags,
        )
    texts = [" ".join(each.words) if each.text is None else each.text for each in sentences]
    labels = [tuple(sorted(set(sentence.tags or ()))) for sentence in sentences]
    return Split(str(source), sentences, texts, labels)


def _is_running_text(lines: list[str], known: Collection[str]) -> bool:
    """Whether most lines hold several words and end in no tag, below no header."""
    filled = list(filter(str.strip, lines))[:100]
    if not filled or is_json_lines("", filled[0]):
        return False
    if re.split(r"[\s,;]", filled[0])[0] in (*WORD_NAMES, *SENTENCE_NAMES):
        return False

    def is_text(line: str) -> bool:
        *before, last = line.split()
        if before:
            return "\t" not in line and last not in known and not ENTITY_TAG.fullmatch(last)
        return count_words(line) > 2

    return 2 * sum(map(is_text, filled)) > len(filled)


def new_labels(train: Sentences, old: Head | None, splits_words: bool) -> tuple[str, ...]:
    """Those of the checkpoint's head if it is for the same tags, so that it trains further."""
    seen = set().union(*train.labels, [OUTSIDE] * (train.rows[0].text is not None))
    labels = complete_tags(seen)
    if len(set(map(meaning, seen))) < 2:
        raise UserError(f"{train.path}: every word has the same tag, so there is nothing to learn.")
    if has_scheme(labels):
        _refuse(train, ambiguous(seen), "has a prefix at either end. Write all as B-TYPE.")
    else:  # case tells tags apart in some such sets, so none are merged
        first = {label.casefold(): label for label in reversed(labels)}
        for twin in (label for label in labels if first[label.casefold()] != label):
            problem = f"differs only in case from {quoted(first[twin.casefold()])}."
            _refuse(train, {twin}, f"{problem} Spell them alike, or give them different names.")
    own = spellings([*seen, *labels], old.labels) if old else {}
    needed = labels if splits_words else seen  # a word of several parts needs I- too
    if old and set(map(own.get, needed)) <= set(old.labels) <= set(map(own.get, labels)):
        return old.labels
    return labels


def checked(name: str, split: Sentences, labels: Sequence[str], are_given: bool) -> Sentences:
    """With its tags spelt as the model's `labels` are. A teacher's `are_given` to its student."""
    seen, is_text = set().union(*split.labels), split.rows[0].text is not None
    own = spellings(seen, labels)
    if name == "test":  # running text looks like columns, of which only the first word is read
        if split.rows[0].is_guessed and seen.isdisjoint({*own, "O", "_"}):
            raise UserError(
                f"{split.path}: its lines hold several words, and end in none of the model's "
                "tags. Put one word on each line, with a blank line after each sentence, or give "
                "running text as a .txt file."
            )
        return split
    if is_text and not has_scheme(labels):
        raise UserError(f"{split.path} holds spans, but the tags {listed(labels)} mark none.")
    problem = f"is not among the model's tags ({listed(labels)})."
    if name == "train" and not are_given:
        problem = "is neither O nor of the form B-TYPE, as the other tags are."
    _refuse(split, seen - set(own), problem)
    rows = [dataclasses.replace(s, tags=[own[tag] for tag in s.tags or ()]) for s in split.rows]
    if changed := [f"{tag} as {own[tag]}" for tag in sorted(seen) if own[tag] != tag]:
        logger.info(f"{split.path}: reading {listed(changed)}.")
    counts = Counter(tag for row in rows for tag in row.tags or ()).most_common()
    things = "Spans" if is_text else "Words"
    logger.info(f"{things} by tag ({name}): {listed([f'{tag} {n:,}' for tag, n in counts])}.")
    return dataclasses.replace(split, rows=rows)


def _refuse(split: Sentences, tags: set[str], problem: str) -> None:
    for sentence in split.rows:
        for line, tag in zip(sentence.lines, sentence.tags or (), strict=False):
            if tag in tags:
                raise UserError(f"{split.path}, line {line}: tag {quoted(tag)} {problem}")


def as_running_text(split: Sentences) -> list[Sentence]:
    """Those lists of words that split otherwise as text, since their script has no spaces."""
    texts = []
    for sentence in split.rows:
        text, offsets = join_words(sentence.words)
        spaced = " ".join(sentence.words)
        is_other = sentence.text is None and text != spaced
        if is_other and split_parts(text)[0] != split_parts(spaced)[0]:
            texts.append(dataclasses.replace(sentence, text=text, offsets=offsets))
    if texts:
        logger.info(f"{split.path}: learning {counted(len(texts), 'sentence')} without spaces too.")
    return texts


class Encoded:
    """Rows as a model's units."""

    def __init__(
        self, tokenizer: Tokenizer, rows: Sequence[Sentence], scheme: Scheme, unit: Unit
    ) -> None:
        self.rows, self.scheme, self.unit = rows, scheme, unit
        self.texts = [row.words if row.text is None else row.text for row in rows]
        self.units = Units.encode(tokenizer, self.texts, unit)

    @functools.cached_property
    def entities(self) -> list[list[Entity]]:
        """All that the file has, in characters of a text or in words of a list."""
        return [self.scheme.entities(row.tags or (), row.offsets) for row in self.rows]

    @functools.cached_property
    def alignments(self) -> list[Alignment]:
        return self.units.align(self.entities)

    def tags(self) -> list[list[str]]:
        """Of the units."""
        if not self.unit and self.rows[0].text is None:
            return self.word_tags
        entities = (each.entities for each in self.alignments)
        return list(map(self.scheme.tags, entities, self.units.places.lengths))

    @functools.cached_property
    def word_tags(self) -> list[list[str]]:
        """Of lists of words, as the model learns to spell them."""
        if not self.unit:
            return [row.tags or [] for row in self.rows]
        return list(map(self.scheme.tags, self.entities, map(len, self.texts)))

    def misfits(self) -> dict[str, list[tuple[Sentence, Entity]]]:
        """The entities that no tags can show."""
        pairs = list(zip(self.rows, self.alignments, strict=True))
        return {
            name: [(row, entity) for row, own in pairs for entity in getattr(own, name)]
            for name in ("overlapping", "cut")
        }


def suited_unit(tokenizer: Tokenizer, rows: Sequence[Sentence], scheme: Scheme) -> Unit:
    """Tokens only where the entities call for them, since they let a model end one mid-word."""
    texts = [row for row in rows if row.text is not None]
    allowed = _MOST_CUT * sum(len(scheme.entities(row.tags or ())) for row in rows)

    def cut(unit: Unit) -> int:
        return len(Encoded(tokenizer, texts, scheme, unit).misfits()["cut"])

    if texts and (count := cut("parts")) > allowed and count - cut("tokens") > allowed:
        logger.info("Entities start or end inside words, so each token gets a tag.")
        return "tokens"
    return "parts"


def report_misfits(path: str, is_trained: bool, encoded: Encoded) -> str:
    """Warns of spans that no tags can show, and gives their counts."""
    total, misfits = sum(map(len, encoded.entities)), encoded.misfits()
    unit = "token" if encoded.unit == "tokens" else "word"
    problems = {
        "overlapping": ("overlap another", "Training takes the longest."),
        "cut": (f"start or end inside a {unit}", f"Training widens them to whole {unit}s."),
    }
    counts = [counted(total, "span")]
    for name, (problem, remedy) in problems.items():
        counts.append(f"{len(misfits[name]):,} {problem}")
        for row, (_, start, end) in misfits[name][:1]:
            logger.warning(
                f"{path}: {len(misfits[name]):,} of {total:,} spans {problem}, such as "
                f"{quoted((row.text or '')[start:end])} on line {row.lines[0]}. "
                + (remedy if is_trained else "They count in the scores as they are.")
            )
    return "; ".join(counts)
