"""The model that a command starts from: its config, tokenizer and weights, checked together."""

import contextlib
import dataclasses
import operator
import posixpath

from bert.checkpoints.configs import load_config
from bert.checkpoints.declarations import UNSUPPORTED, declared_activation, declares
from bert.checkpoints.folders import check_links, links_out
from bert.checkpoints.head import Head
from bert.checkpoints.hub import incomplete
from bert.checkpoints.loading import Checkpoint, open_checkpoint
from bert.checkpoints.options import ModelOptions
from bert.checkpoints.origin import with_origin
from bert.checkpoints.progress import read_run
from bert.config import HEAD_DROPOUTS, BertConfig
from bert.errors import UserError
from bert.files import storage, writing
from bert.files.json_files import read_settings
from bert.text.loading import files_read, has_vocabulary, load_tokenizer
from bert.text.settings import declared_length
from bert.text.tokenizer import Tokenizer

SCORE = ("score",)  # the labels of a regression


@dataclasses.dataclass(frozen=True)
class Start:
    config: BertConfig
    checkpoint: Checkpoint | None
    optional_tokenizer: Tokenizer | None  # records of ids need none
    options: ModelOptions  # that named them

    @property
    def tokenizer(self) -> Tokenizer:
        if self.optional_tokenizer is None:
            raise UserError("No vocabulary comes with this model. Name one with --vocab_file.")
        return self.optional_tokenizer

    @property
    def tokenizer_files(self) -> dict[str, bytes]:
        return self.optional_tokenizer.files() if self.optional_tokenizer else {}

    @property
    def has_pooler(self) -> bool:
        return bool(self.checkpoint and "pooler/dense/kernel" in self.checkpoint.shapes)

    @property
    def declared_length(self) -> int | None:
        """The tokenizer's, if it is below the model's limit."""
        length = declared_length(self.optional_tokenizer.config) if self.optional_tokenizer else 0
        return length if length and length < self.config.max_length else None

    def require_declarations(self) -> None:
        if (own := self.checkpoint) and own.unfetched:
            raise incomplete(own.source, own.folder, own.unfetched)

    def head(self, kind: str) -> Head | None:
        """The checkpoint's head, if it is of this kind."""
        head = self.checkpoint and self.checkpoint.head
        return head if head and head.kind == kind else None

    def named_head(self, kind: str) -> Head | None:
        """The same, to answer with: it has its length, and numbers for labels that lack names."""
        if not (head := self.head(kind)):
            return None
        assert self.checkpoint
        if lacking := head.settings.get(UNSUPPORTED):
            raise UserError(
                f"{self.checkpoint.source} declares {lacking}, which is not supported. Choose "
                "another model, or train this one further."
            )
        if self.checkpoint.unfetched and kind == "classifier":
            folder = self.checkpoint.folder
            is_open = not declared_activation(read_settings(posixpath.join(folder, "config.json")))
            if declares(folder) or (head.problem_type == "regression" and is_open):
                self.require_declarations()
        if length := self.declared_length:
            head = dataclasses.replace(head, settings={"max_seq_length": length} | head.settings)
        if head.labels or kind not in ("classifier", "tagger"):
            return head
        (size,) = self.checkpoint.shapes.get(f"{kind}/bias", (0,))
        is_score = head.problem_type == "regression" and size == 1
        return dataclasses.replace(head, labels=SCORE if is_score else tuple(map(str, range(size))))

    def max_length(self, given: int | None, default: int) -> int:
        limit = self.config.length_limit
        if given and given > limit:
            raise UserError(f"--max_seq_length={given} is more than the model's limit of {limit}.")
        return given or min(default, limit)


def resumed_start(options: ModelOptions, folder: str) -> Start:
    """The run in `folder` goes on with the tokenizer and the head's dropout that it began with."""

    def began_with(start: Start) -> bool:
        files = start.tokenizer_files.items()
        return all(writing.holds(posixpath.join(folder, name), data) for name, data in files)

    start, run = find_start(options), read_run(folder) or {}
    if not began_with(start) and began_with(older := find_start(options, as_first_release=True)):
        start = older
    for name in HEAD_DROPOUTS:
        if name not in run.get("config", {}) and not options.bert_config_file:
            setattr(start.config, name, None)
    return start


def find_start(options: ModelOptions, as_first_release: bool = False) -> Start:
    """Each part comes from its flag, else from the checkpoint."""
    name = options.bert_config_file
    config = load_config(name) if name else None
    is_size = name and (storage.is_dir(name) or not storage.exists(name))  # fits any vocabulary
    checkpoint = None
    if options.init_checkpoint:
        if config and is_size:
            with contextlib.suppress(UserError):  # the checkpoint may have no config of its own
                config.vocab_size = open_checkpoint(options.init_checkpoint).config.vocab_size
        checkpoint = with_origin(open_checkpoint(options.init_checkpoint, config))
        config = checkpoint.config
    if config is None:
        raise UserError("Give --init_checkpoint, or --bert_config_file for a model from scratch.")

    own = checkpoint.folder if checkpoint and has_vocabulary(checkpoint.folder) else None
    if own and not options.vocab_file:
        check_links(own, files_read(own), ", or name the vocabulary with --vocab_file")
    elif own and links_out(own, files_read(own)):
        own = None  # it would be read only to compare
    if not (path := options.vocab_file or own):
        return Start(config, checkpoint, None, options)
    is_tuned = bool(checkpoint and checkpoint.head and checkpoint.head.kind != "pretraining")
    is_tuned |= bool(checkpoint and declares(checkpoint.folder))
    reading = options.do_lower_case, is_tuned, as_first_release
    tokenizer = load_tokenizer(path, *reading)
    if own and own not in (path, posixpath.dirname(path)):
        tokenizer = _agreed(tokenizer, load_tokenizer(own, *reading))
    if is_size and not checkpoint:
        config.vocab_size = tokenizer.size
    if tokenizer.size > config.vocab_size:
        raise UserError(
            f"{tokenizer.source} has {tokenizer.size} entries, but the model's vocab_size is "
            f"{config.vocab_size}. Use the vocabulary and config that belong together."
        )
    if config.type_vocab_size == 1:  # a pair's second text has no row of its own
        tokenizer = dataclasses.replace(tokenizer, second_segment=0)
    return Start(config, checkpoint, tokenizer, options)


def _agreed(given: Tokenizer, own: Tokenizer) -> Tokenizer:
    """A vocabulary may be edited, as [unused] entries often are, but not be another model's."""
    if given.pieces == own.pieces:
        return own  # it knows the casing that the model was trained with
    shared = sum(map(operator.eq, given.pieces, own.pieces))
    if 2 * shared < own.size or given.cls_id != own.cls_id:  # MPNet's would be read as BERT's
        raise UserError(
            f"--vocab_file={given.source} is another vocabulary than the checkpoint's "
            f"{own.source}. Leave the flag out."
        )
    return given
