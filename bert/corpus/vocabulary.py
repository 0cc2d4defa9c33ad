"""Learns a vocabulary from a seeded sample of the corpus's lines, which bounds the memory."""

import heapq
import io
import logging
import posixpath
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import sentencepiece
import tokenizers

from bert.corpus.documents import Corpus, CorpusOptions
from bert.corpus.sentences import split_sentences
from bert.errors import UserError
from bert.files import storage
from bert.options import option
from bert.text import characters
from bert.text.loading import TOKENIZER_FILES
from bert.text.sentence_piece import parse_model, sentencepiece_tokenizer
from bert.text.tokenizer import BERT_NAMES, CONFIG_FILE, Tokenizer
from bert.text.wordpiece import MAX_WORD_CHARACTERS, wordpiece_tokenizer

logger = logging.getLogger(__name__)

SAMPLE_CHARACTERS = 30_000_000
_LINE_COST = 20  # in characters: short lines take more memory than their text
_COVERAGE = 0.9999  # the rarest characters are left unknown, to leave room for words
_SOURCE = "the new vocabulary"


class TrainVocabOptions(CorpusOptions):
    corpus: str = option(help="The text: files, globs or folders, separated by commas.")
    output_dir: str = option(help="The folder to write, which then serves as --vocab_file.")
    vocab_size: int = option(default=30_000, minimum=1, maximum=10**7, help="How many tokens.")
    vocab_type: str = option(
        default="wordpiece", choices=("wordpiece", "sentencepiece"), help="The kind of vocabulary."
    )
    do_lower_case: bool = option(default=False, help="Lower-case the text. Accents are kept.")
    random_seed: int = option(default=12345, minimum=0, help="Seeds the sample of a large corpus.")
    sample_characters: int = option(
        default=SAMPLE_CHARACTERS, minimum=1, help="How much text to learn from, which sets memory."
    )


def train_vocab(options: TrainVocabOptions) -> None:
    corpus = Corpus(options.corpus, options)
    paths = {name: posixpath.join(options.output_dir, name) for name in TOKENIZER_FILES}
    for path in paths.values():
        storage.check_output(path, corpus.paths)
    present = set(storage.list_dir(options.output_dir))
    if present & paths.keys() and present & {"config.json", "bert_config.json"}:
        raise UserError(
            f"{options.output_dir} holds a model, which needs the vocabulary that it has. "
            "Choose another --output_dir."
        )
    files = train_tokenizer(
        corpus,
        options.vocab_size,
        vocab_type=options.vocab_type,
        lower_case=options.do_lower_case,
        seed=options.random_seed,
        sample_characters=options.sample_characters,
    ).files()
    for name in present & paths.keys():  # an earlier kind's files might be read instead
        storage.remove(paths[name])
    for name in sorted(files, key=CONFIG_FILE.__ne__):  # never a vocabulary without its casing
        storage.write_bytes(paths[name], files[name])
    logger.info(f"Wrote {', '.join(files)} to {options.output_dir}.")


def train_tokenizer(
    documents: Iterable[str],
    vocab_size: int,
    *,
    vocab_type: str = "wordpiece",
    lower_case: bool = False,
    seed: int = 12345,
    sample_characters: int = SAMPLE_CHARACTERS,
) -> Tokenizer:
    """A tokenizer of `vocab_size` tokens, or fewer if the text has too few words to fill it."""
    lines = _sample(documents, sample_characters, seed)
    logger.info(f"Learning a vocabulary from {sum(map(len, lines)):,} characters.")
    train = {"wordpiece": _train_wordpiece, "sentencepiece": _train_sentencepiece}[vocab_type]
    tokenizer = train(lines, vocab_size, lower_case)
    if tokenizer.size < vocab_size:
        logger.warning(f"The text fills only {tokenizer.size:,} of {vocab_size:,} tokens.")
    return tokenizer


def _sample(documents: Iterable[str], limit: int, seed: int) -> list[str]:
    """Gives each line a random number, and keeps those with the highest that fit in `limit`."""
    draw = random.Random(seed)
    kept: list[tuple[float, str]] = []
    size, bar = 0, 0.0
    for document in documents:
        for line in document.split("\n"):
            if (number := draw.random()) >= bar:
                heapq.heappush(kept, (number, line))
                size += len(line) + _LINE_COST
                while size > limit and len(kept) > 1:
                    bar, dropped = heapq.heappop(kept)
                    size -= len(dropped) + _LINE_COST
    return sorted(line for _, line in kept)


def _train_wordpiece(lines: list[str], size: int, lower_case: bool) -> Tokenizer:
    words = _count_words(lines, lower_case)
    alphabet = _choose_alphabet(words)
    splitter = characters.word_splitter()
    inner = [letter for letter in alphabet if len(splitter.pre_tokenize_str(letter * 2)) == 1]
    # The trainer breaks ties by id, and numbers the ## pieces at random unless it is given them.
    given = [*BERT_NAMES.values(), *alphabet, *(f"##{letter}" for letter in inner)]
    if len(given) > size:
        raise _too_small(size, len(given))

    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=size, min_frequency=2, special_tokens=given, show_progress=False
    )
    backend.train_from_iterator(_repeat(words, set(alphabet)), trainer)
    ids = backend.get_vocab(with_added_tokens=False)
    pieces = sorted(ids, key=ids.__getitem__)
    return wordpiece_tokenizer(pieces, lower_case, {"strip_accents": False}, _SOURCE)


def _count_words(lines: list[str], lower_case: bool) -> Counter[str]:
    """The words as the tokenizer will see them. Each distinct run between spaces is split once."""
    runs = Counter(run for line in lines for run in line.split(" "))
    normalizer = characters.normalizer(lower_case, strip_accents=False)
    splitter = characters.word_splitter()
    words: Counter[str] = Counter()
    for run, count in runs.items():
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(run)):
            if len(word) <= MAX_WORD_CHARACTERS:
                words[word] += count
    return words


def _choose_alphabet(words: Counter[str]) -> list[str]:
    counts: Counter[str] = Counter()
    for word, count in words.items():
        for letter in word:
            counts[letter] += count
    alphabet, uncovered = [], counts.total() * _COVERAGE
    for letter, count in counts.most_common():
        if uncovered > 0 or letter.isascii():
            alphabet.append(letter)
        uncovered -= count
    return sorted(alphabet)


def _repeat(words: Counter[str], alphabet: set[str]) -> Iterator[str]:
    """Text with these counts, in short strings: the trainer takes no counts of its own."""
    for word, count in words.items():
        if alphabet.issuperset(word):
            for done in range(0, count, 100):
                yield f"{word} " * min(100, count - done)


def _train_sentencepiece(lines: list[str], size: int, lower_case: bool) -> Tokenizer:
    sentences = (sentence for line in lines for sentence in split_sentences(line))
    data = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=map(str.lower, sentences) if lower_case else sentences,
            model_writer=data,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=_COVERAGE,
            pad_id=0,
            pad_piece=BERT_NAMES["pad"],
            unk_id=1,
            unk_piece=BERT_NAMES["unk"],
            bos_id=-1,
            eos_id=-1,
            control_symbols=[BERT_NAMES[role] for role in ("cls", "sep", "mask")],
            num_threads=8,  # the result depends on it
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise _too_small(size, int(needed[1])) from None
        raise UserError(
            f"SentencePiece cannot learn {size} tokens from this text: {error}"
        ) from None
    model = parse_model(data.getvalue(), _SOURCE)
    return sentencepiece_tokenizer(model, lower_case, _SOURCE)


def _too_small(size: int, needed: int) -> UserError:
    return UserError(
        f"--vocab_size={size} is too small: the text's characters alone take {needed} tokens."
    )
