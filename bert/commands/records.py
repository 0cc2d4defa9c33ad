"""Text to the original's pretraining records, in three streaming passes on all cores.

The corpus is tokenized to disk, pairs are chosen as ranges of it, and the pairs are read back in a
random order, masked and written. Each piece of work has its own seed, so the bytes don't depend on
the number of workers.
"""

import contextlib
import functools
import itertools
import logging
import math
import os
import tempfile

import numpy as np
from tqdm import tqdm

from bert.ahead import map_in_order
from bert.checkpoints.layout import check_not_in_model
from bert.corpus.cache import TokenCache, write_cache
from bert.corpus.disk_array import DiskArray
from bert.corpus.documents import Corpus, CorpusOptions
from bert.corpus.masking import mask_tokens
from bert.corpus.pairs import PAIR, choose_pairs
from bert.corpus.permutation import permute
from bert.corpus.records import RecordArrays, encode_records
from bert.errors import UserError
from bert.files import storage, writing
from bert.options import option
from bert.ragged import Ragged
from bert.text.loading import load_tokenizer
from bert.text.sequences import join, special_count, truncate
from bert.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_TOKENS_PER_TASK = 1 << 18
_DOCUMENTS_PER_TASK = 256
_MAX_FORCED_SHARE = 0.8  # of pairs that must be random, since their document has no more text
_CHOOSE, _SHUFFLE, _MASK = range(3)  # independent streams of random numbers


class PretrainingDataOptions(CorpusOptions):
    input_file: str = option(help="The text: files, globs or folders, separated by commas.")
    output_file: str = option(help="The TFRecord files to write, separated by commas.")
    vocab_file: str = option(help="A vocab.txt, tokenizer.json, x.model or a model's folder.")
    do_lower_case: bool | None = option(default=None, help="Default: as the vocabulary is.")
    do_whole_word_mask: bool = option(default=False, help="Mask all pieces of a word together.")
    max_seq_length: int = option(default=128, minimum=6, maximum=1 << 16, help="Tokens a record.")
    max_predictions_per_seq: int | None = option(
        default=None,
        minimum=1,
        maximum=1 << 16,
        help="The most masked tokens in a record. Default: all that --masked_lm_prob asks for.",
    )
    masked_lm_prob: float = option(default=0.15, minimum=0, maximum=1, help="The share to mask.")
    short_seq_prob: float = option(
        default=0.1, minimum=0, maximum=1, help="The share of documents cut into shorter records."
    )
    dupe_factor: int = option(default=10, minimum=1, help="Passes, each with new pairs and masks.")
    random_seed: int = option(default=12345, minimum=0, help="Seeds the pairs, masks and order.")
    num_shards: int = option(default=1, minimum=1, help="How many machines share the documents.")
    shard_index: int = option(default=0, minimum=0, help="This machine's share, counting from 0.")
    num_workers: int | None = option(default=None, minimum=1, help="Default: one for each core.")
    scratch_dir: str | None = option(
        default=None, help="A local folder for about the text's size. Default: beside the output."
    )

    @property
    def predictions(self) -> int:
        return self.max_predictions_per_seq or max(
            1, math.ceil(self.max_seq_length * self.masked_lm_prob)
        )

    def seed(self, *task: int) -> tuple[int, ...]:
        return (self.random_seed, self.shard_index, *task)


def create_pretraining_data(options: PretrainingDataOptions) -> None:
    if options.shard_index >= options.num_shards:
        raise UserError(f"--shard_index counts from 0: keep it below {options.num_shards}.")
    if options.predictions < round(options.max_seq_length * options.masked_lm_prob):
        logger.warning(
            f"--max_predictions_per_seq={options.predictions} masks only "
            f"{options.predictions / options.max_seq_length:.0%} of a full record. Leave it out "
            f"to mask {options.masked_lm_prob:.0%}."
        )
    corpus = Corpus(options.input_file, options, options.num_shards, options.shard_index)
    tokenizer = load_tokenizer(options.vocab_file, options.do_lower_case)
    tokenizer.require_mask_id()
    outputs = _check_outputs(options.output_file, [*corpus.paths, tokenizer.source])

    room = options.max_seq_length - special_count(tokenizer, pair=True)
    with _scratch_folder(options.scratch_dir, outputs[0]) as scratch:
        # Sentences over half a record are divided, or truncating a pair would discard most of them.
        cache = write_cache(corpus, tokenizer, scratch, options.num_workers, room // 2)
        pairs = _write_pairs(cache, room, os.path.join(scratch, "pairs"), options)
        _write_records(cache, pairs, tokenizer, outputs, options)


def _check_outputs(comma_separated: str, inputs: list[str]) -> list[str]:
    outputs = [os.path.expanduser(path.strip()) for path in comma_separated.split(",") if path]
    if not outputs or len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise UserError(f"--output_file={comma_separated}: name each output file, once.")
    for path in outputs:
        writing.check_output(path, inputs)
        check_not_in_model(path)
    return outputs


def _scratch_folder(parent: str | None, output: str) -> tempfile.TemporaryDirectory[str]:
    """Beside the output where possible, since the system's temporary folder may be in memory."""
    if not parent and os.access(folder := os.path.dirname(output) or ".", os.W_OK):
        parent = folder
    with storage.explained("make a scratch folder in", parent or tempfile.gettempdir()):
        return tempfile.TemporaryDirectory(writing.PARTIAL, ".", parent)


def _write_pairs(
    cache: TokenCache, room: int, path: str, options: PretrainingDataOptions
) -> DiskArray:
    documents = range(cache.num_documents)
    parts = (documents[at : at + _DOCUMENTS_PER_TASK] for at in documents[::_DOCUMENTS_PER_TASK])
    tasks = itertools.product(range(options.dupe_factor), parts)
    choose = functools.partial(_choose, cache, room, options)
    count = random = forced = 0
    with writing.atomic_writer(path) as file:
        for pairs in map_in_order(choose, tasks, options.num_workers):
            file.write(pairs.tobytes())
            count += len(pairs)
            random += pairs["is_random"].sum()
            forced += pairs["forced"].sum()
    if forced > _MAX_FORCED_SHARE * count:
        raise UserError(
            f'{random / count:.0%} of the next-sentence labels would be "random", because most '
            f"documents in {options.input_file} have one sentence. Leave blank lines only between "
            "documents, or use `bert run_pretraining --corpus`, which needs no sentence pairs."
        )
    if cache.num_documents == 1:
        logger.warning("There is one document, so the random next sentences come from it too.")
    logger.info(f"Chose {count:,} pairs; {random / count:.1%} have a random next sentence.")
    return DiskArray(path, PAIR, count)


def _choose(
    cache: TokenCache, room: int, options: PretrainingDataOptions, task: tuple[int, range]
) -> np.ndarray:
    repeat, documents = task
    generator = np.random.default_rng(options.seed(_CHOOSE, repeat, documents.start))
    return choose_pairs(cache, documents, room, options.short_seq_prob, generator)


def _write_records(
    cache: TokenCache,
    pairs: DiskArray,
    tokenizer: Tokenizer,
    outputs: list[str],
    options: PretrainingDataOptions,
) -> None:
    places, size = range(len(pairs)), _TOKENS_PER_TASK // options.max_seq_length
    tasks = (places[at : at + size] for at in places[::size])
    encode = functools.partial(_encode, cache, pairs, tokenizer, options)
    written = 0
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(writing.atomic_writer(path)) for path in outputs]
        bar = tqdm(desc="Writing", total=len(pairs), unit=" records", leave=False, disable=None)
        stack.enter_context(bar)
        for records in map_in_order(encode, tasks, options.num_workers):
            for number, file in enumerate(files):
                file.write(b"".join(records[(number - written) % len(files) :: len(files)]))
            written += len(records)
            bar.update(len(records))
    logger.info(f"Wrote {written:,} records to {options.output_file}.")


def _encode(
    cache: TokenCache,
    all_pairs: DiskArray,
    tokenizer: Tokenizer,
    options: PretrainingDataOptions,
    places: range,
) -> list[bytes]:
    pairs = all_pairs.take(permute(np.array(places), len(all_pairs), options.seed(_SHUFFLE)))
    generator = np.random.default_rng(options.seed(_MASK, places.start))
    a, b = (cache.read(pairs[f"{side}_start"], pairs[f"{side}_length"]) for side in "ab")

    def trim(whole: Ragged, cut: Ragged) -> Ragged:
        """To the lengths of `cut`. As in the original, each excess token leaves a random end."""
        fronts = generator.binomial(whole.lengths - cut.lengths, 0.5)
        return whole.slices(np.arange(len(whole)), fronts, cut.lengths)

    cut_a, cut_b = truncate(tokenizer, a, b, options.max_seq_length)
    sequences = join(tokenizer, trim(a, cut_a), trim(b, cut_b))
    ids, positions, labels = mask_tokens(
        sequences.ids,
        generator.integers(1 << 63, size=len(sequences)),
        tokenizer=tokenizer,
        probability=options.masked_lm_prob,
        max_predictions=options.predictions,
        whole_words=options.do_whole_word_mask,
    )
    input_ids, is_real = ids.padded(options.max_seq_length)
    masked_ids, is_masked = labels.padded(options.predictions)
    features = RecordArrays(
        input_ids=input_ids,
        input_mask=is_real.astype(np.int32),
        segment_ids=sequences.segments.padded(options.max_seq_length)[0].astype(np.int32),
        masked_lm_positions=positions.padded(options.predictions)[0],
        masked_lm_ids=masked_ids,
        masked_lm_weights=is_masked.astype(np.float32),
        next_sentence_labels=pairs["is_random"].astype(np.int32)[:, None],
    )
    return encode_records(features)
