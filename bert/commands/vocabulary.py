"""`train_vocab`: a new vocabulary, or a copy of a model whose vocabulary has a domain's words."""

import copy
import logging
import posixpath
from typing import Any

import numpy as np

from bert.checkpoints import google
from bert.checkpoints.hugging_face import CONFIG, write_model
from bert.checkpoints.layout import EXPORT_FILE, MODEL_FOLDER, WRITTEN_TOKENIZER_FILES
from bert.checkpoints.loading import Checkpoint
from bert.checkpoints.names import SLOTS
from bert.checkpoints.options import ModelOptions
from bert.checkpoints.start import find_start
from bert.corpus.documents import Corpus, CorpusOptions
from bert.corpus.vocabulary import SAMPLE_CHARACTERS, sample_lines, train_tokenizer
from bert.errors import UserError
from bert.files import storage, writing
from bert.files.json_files import read_settings
from bert.files.output_folder import OutputFolder
from bert.options import option
from bert.text.extension import extend_tokenizer
from bert.text.loading import TOKENIZER_FILES, has_vocabulary
from bert.text.tokenizer import CONFIG_FILE, SAVED_BY_US, Tokenizer

logger = logging.getLogger(__name__)

_VOCAB_SIZE, _NEW_WORDS = 30_000, 1000
# How a new token starts from its pieces. A word is no more frequent than its rarest piece.
_STARTS: dict[str, Any] = {"embeddings/words": np.mean, "masked_lm/bias": np.min}


class TrainVocabOptions(CorpusOptions):
    corpus: str = option(help="The text: files, globs or folders, separated by commas.")
    output_dir: str = option(
        help="The folder to write. It serves as --vocab_file, or as --init_checkpoint if extended."
    )
    vocab_size: int | None = option(
        default=None, minimum=1, maximum=10**7, help=f"How many tokens. By default, {_VOCAB_SIZE}."
    )
    vocab_type: str | None = option(
        default=None,
        choices=("wordpiece", "sentencepiece"),
        help="The kind of a new vocabulary. By default, wordpiece.",
    )
    do_lower_case: bool | None = option(
        default=None,
        help="Lower-case the text. By default, a new vocabulary is cased and a model's unchanged.",
    )
    random_seed: int = option(default=12345, minimum=0, help="Seeds the sample of a large corpus.")
    sample_characters: int = option(
        default=SAMPLE_CHARACTERS, minimum=1, help="How much text to learn from, which sets memory."
    )
    init_checkpoint: str | None = option(
        default=None, help="A model whose vocabulary to extend: a checkpoint, folder or hub id."
    )
    new_words: int | None = option(
        default=None,
        minimum=0,
        help=f"The most words to add to --init_checkpoint. By default, {_NEW_WORDS}.",
    )
    bert_config_file: str | None = option(
        default=None, help="The config of --init_checkpoint, if it has none."
    )
    vocab_file: str | None = option(
        default=None, help="The vocabulary of --init_checkpoint, if it has none."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_checkpoint:
            reason = "is for a new vocabulary. A model's takes --new_words."
            self.refuse("vocab_size vocab_type", reason)
        else:
            reason = "needs --init_checkpoint, the model to extend."
            self.refuse("new_words bert_config_file vocab_file", reason)


def train_vocab(options: TrainVocabOptions) -> None:
    corpus = Corpus(options.corpus, options)
    if options.init_checkpoint:
        _extend_model(corpus, options)
    else:
        _write_new_vocabulary(corpus, options)


def _write_new_vocabulary(corpus: Corpus, options: TrainVocabOptions) -> None:
    folder = options.output_dir
    config = read_settings(posixpath.join(folder, CONFIG_FILE), optional=True)
    earlier = WRITTEN_TOKENIZER_FILES if config.get(SAVED_BY_US) else ()
    output = OutputFolder(folder, "vocabulary", corpus.paths, earlier)
    output.check_free(TOKENIZER_FILES)
    if output.matching(TOKENIZER_FILES) and output.matching([CONFIG, google.CONFIG, EXPORT_FILE]):
        raise UserError(
            f"{options.output_dir} holds a model, which needs the vocabulary that it has. "
            "Choose another --output_dir."
        )
    writing.check_output(output.path(CONFIG_FILE))
    files = train_tokenizer(
        corpus,
        options.vocab_size or _VOCAB_SIZE,
        vocab_type=options.vocab_type or "wordpiece",
        lower_case=bool(options.do_lower_case),
        seed=options.random_seed,
        sample_characters=options.sample_characters,
    ).files()
    output.replace(dict(reversed(files.items())))  # never a vocabulary without its casing
    logger.info(f"Wrote {', '.join(files)} to {options.output_dir}.")


def _extend_model(corpus: Corpus, options: TrainVocabOptions) -> None:
    start = find_start(ModelOptions.taken_from(options))
    assert start.checkpoint
    checkpoint, old = start.checkpoint, start.tokenizer
    if has_vocabulary(checkpoint.folder):
        options.refuse(
            "vocab_file", f"must be left out: {checkpoint.source} has its own vocabulary."
        )
    _check_free(options.output_dir, checkpoint)
    tensors = _read_weights(checkpoint)
    lines = sample_lines(corpus, options.sample_characters, options.random_seed)
    limit = _NEW_WORDS if options.new_words is None else options.new_words
    new, parts = extend_tokenizer(old, lines, limit)
    _report(old, new, lines)

    config = copy.copy(checkpoint.config)  # with the token ids that it holds as attributes
    config.vocab_size = max(config.vocab_size, new.size)  # spare rows are taken first
    for name in _STARTS.keys() & tensors.keys():
        table = np.resize(tensors[name], (config.vocab_size, *tensors[name].shape[1:]))
        for index, ids in enumerate(parts, old.size):
            table[index] = _STARTS[name](table[ids], axis=0)
        tensors[name] = table
    write_model(options.output_dir, config, tensors, checkpoint.head, new.files())
    logger.info(
        f"Wrote {options.output_dir}. Teach it the new tokens with `bert run_pretraining "
        f"--init_checkpoint={options.output_dir} --corpus=...` before you rely on it."
    )


def _check_free(folder: str, checkpoint: Checkpoint) -> None:
    """A folder named model/ would be opened instead of the source."""
    is_taken = storage.is_dir(folder) and storage.list_dir(folder)
    if is_taken or storage.among(folder, [posixpath.join(checkpoint.folder, MODEL_FOLDER)]):
        raise UserError(
            f"The extended model would replace or hide what is in {folder}. Choose a new "
            "--output_dir."
        )
    writing.check_output(posixpath.join(folder, CONFIG))


def _read_weights(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    if unused := [name for name in checkpoint.unused if not name.endswith(SLOTS)]:
        logger.warning(f"Leaving out {len(unused)} tensor(s) of no known use, such as {unused[0]}.")
    tensors = {n: checkpoint.read(n) for n in checkpoint.shapes if not n.endswith(SLOTS)}
    if checkpoint.config.family.heads_share_pooler:  # its pooler may be only a second name
        for layer in "dense/kernel", "norm/gamma":
            transform = tensors.get(f"masked_lm/{layer}")
            if transform is not None and np.array_equal(transform, tensors[f"pooler/{layer}"]):
                del tensors[f"pooler/{layer}"]
    return tensors


def _report(old: Tokenizer, new: Tokenizer, lines: list[str]) -> None:
    before, after = old.encode(lines).values, new.encode(lines).values
    saved = 1 - len(after) / len(before) if len(before) else 0
    logger.info(
        f"Added {new.size - old.size:,} tokens to {old.size:,}. A sample of the text goes from "
        f"{len(before):,} tokens to {len(after):,}, {abs(saved):.1%} "
        f"{'longer' if saved < 0 else 'shorter'}; unknown tokens go from "
        f"{np.sum(before == old.unk_id):,} to {np.sum(after == new.unk_id):,}."
    )
