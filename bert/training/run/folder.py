"""A run's `output_dir`, which holds one run. `run.json` says which, so that it can be resumed."""

import contextlib
import glob
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson

from bert.checkpoints import google, hugging_face
from bert.checkpoints.layout import (
    CHECKPOINT_ENDINGS,
    HUGGING_FACE_FILES,
    MODEL_FOLDER,
    RUN_FILE,
)
from bert.checkpoints.progress import FORMAT_VERSION, read_run
from bert.errors import UserError, counted
from bert.files import storage, writing
from bert.files.json_files import json_line
from bert.files.output_folder import OutputFolder
from bert.tasks.options import TrainingOptions
from bert.text.loading import TOKENIZER_FILES
from bert.training.run.lock import locked

logger = logging.getLogger(__name__)

_CHECKPOINTS = [f"{stem}.ckpt-*{end}" for stem in ("model", "best") for end in CHECKPOINT_ENDINGS]
# What training writes, or would mistake for a part of its model.
_TRAINING_FILES = (
    *(*_CHECKPOINTS, google.STATE, "metrics.jsonl", "report.json", hugging_face.WEIGHTS),
    *(f"{MODEL_FOLDER}/{name}" for name in HUGGING_FACE_FILES),
)
# What runs of format 1 and of google-research/bert may have written, since they kept no list.
_FORMAT_1_FILES = (
    *(*_CHECKPOINTS, google.STATE, "metrics.jsonl"),
    *("events.out.tfevents.*", "eval/events.out.tfevents.*"),
    *("eval_results.txt", "class_scores.json", "null_odds.json", "nbest_predictions.json"),
    *("predictions.json", "predictions.jsonl", "predictions_mismatched.jsonl"),
    *("test_results.tsv", "test_mismatched_results.tsv", "CoLA.tsv", "SST-2.tsv", "MRPC.tsv"),
    *("STS-B.tsv", "QQP.tsv", "MNLI-m.tsv", "MNLI-mm.tsv", "QNLI.tsv", "RTE.tsv", "WNLI.tsv"),
    *("report.html", "report.json", "translations.txt", "signatures.json"),
)
_FORMAT_1_MODEL = (
    *("config.json", "model.safetensors", "vocab.txt", "sentencepiece.model", "tokenizer.json"),
    "tokenizer_config.json",
)


class RunFolder(OutputFolder):
    def __init__(self, options: TrainingOptions, inputs: Iterable[str]) -> None:
        super().__init__(options.output_dir, "run", inputs, _unrecorded(options.output_dir))
        self.options = options
        self.check_free([*options.outputs(), *_TRAINING_FILES * options.do_train])
        writing.check_output(self.path(RUN_FILE), self.inputs)

    def write_text(self, name: str, text: str) -> None:
        self.write(name, text.encode())

    def write_json(self, name: str, value: Any) -> None:
        layout = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
        self.write(name, orjson.dumps(value, option=layout))

    def write_predictions(self, records: Iterable[Any], name: str = "predictions.jsonl") -> None:
        self.write_lines(name, map(json_line, records))

    def write_lines(self, name: str, lines: Iterable[bytes]) -> None:
        count = 0
        self.claim(name)
        with writing.atomic_writer(self.path(name)) as file:
            for line in lines:
                file.write(line)
                count += 1
        logger.info(f"Wrote {counted(count, 'line')} to {self.path(name)}.")

    def has_model(self) -> bool:
        config = self.path(f"{MODEL_FOLDER}/config.json")
        return storage.exists(config) or bool(google.list_checkpoints(self.folder))

    def settings(self) -> dict[str, Any] | None:
        return read_run(self.folder)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other processes out, and refuses at once what is known not to be this run."""
        options = self.options
        if options.init_checkpoint and storage.among(options.init_checkpoint, [self.folder]):
            raise UserError(
                "--init_checkpoint is also --output_dir. To resume a run, repeat its command; to "
                "train its model further, use another --output_dir."
            )
        if self.has_model() and self.settings() is None and not options.overwrite_output_dir:
            raise UserError(
                f"{self.folder} holds a model from elsewhere, which this run would replace. Choose "
                "another --output_dir (--init_checkpoint can continue from this one), or allow it "
                "with --overwrite_output_dir."
            )
        with locked(self.folder) as self.confirm:
            caches = glob.glob(f"{glob.escape(self.path('cache'))}/**/", recursive=True)
            for folder in self.folder, self.path(MODEL_FOLDER), self.path("eval"), *caches:
                writing.remove_partials(folder)
            yield

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuses a folder whose run differs in those of these settings that its version had."""
        if self.options.overwrite_output_dir or not (stored := self.settings()):
            return
        known = {name: value for name, value in settings.items() if name in stored}
        differences = dict.fromkeys(_differences({name: stored[name] for name in known}, known))
        if differences and self.has_model():
            raise self.holds_another("; ".join(differences))

    def holds_another(self, differences: str) -> UserError:
        return UserError(
            f"{self.folder} holds another run: {differences}. Choose another --output_dir, or "
            "replace that run with --overwrite_output_dir."
        )

    def began_with(self, source: str | None, fingerprint: str | None) -> bool:
        """Whether the recorded run started from this model. Format 1 has only its path."""
        stored = self.settings() or {}
        if fingerprint and "init_fingerprint" in stored:
            return stored["init_fingerprint"] == fingerprint
        before = stored.get("init_checkpoint")
        return storage.among(before, [source]) if before and source else before == source

    def check_copies(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """Of the config and tokenizer files that go beside checkpoints, those yet to be written.

        A user's file of such a name stays if the run reads it, or if it has the same bytes.
        """
        options, names = self.options, (google.CONFIG, *TOKENIZER_FILES)
        named = list(filter(None, (options.vocab_file, options.bert_config_file)))
        if options.vocab_file and storage.among(self.folder, [options.vocab_file]):
            named += map(self.path, TOKENIZER_FILES)
        kept = [name for name in names if storage.among(self.path(name), named)]
        own = self.written()
        kept += [n for n in files if n not in own and writing.holds(self.path(n), files[n])]
        self.check_free(names, allowed=kept)
        return {name: data for name, data in files.items() if name not in kept}

    def begin(self, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Takes the folder for this run, unless that would mix it with another or lose a file."""
        self.check(orjson.loads(orjson.dumps(settings)))
        copies, options = self.check_copies(files), self.options
        named = list(filter(None, (options.vocab_file, options.bert_config_file)))
        stale = [name for name in (google.CONFIG, *TOKENIZER_FILES) if name not in files]
        if options.overwrite_output_dir:
            stale += self._doomed([*self.inputs, *named, *filter(None, [options.init_checkpoint])])
        self.remove(name for name in stale if not storage.among(self.path(name), named))
        record = {"format_version": FORMAT_VERSION, "init_checkpoint": options.init_checkpoint}
        self.claim(RUN_FILE, *copies)
        self.write_json(RUN_FILE, record | dict(settings))
        for name, data in copies.items():
            self.write(name, data)
        still_held = self.confirm

        def confirm() -> None:
            if not storage.exists(self.path(RUN_FILE)):
                raise UserError(f"{self.path(RUN_FILE)} was deleted during the run. Start again.")
            still_held()

        self.confirm = confirm

    def _doomed(self, inputs: list[str]) -> list[str]:
        """The earlier run's files, apart from those that this one writes at once."""
        names = [n for n in self.written() if n not in (RUN_FILE, google.CONFIG, *TOKENIZER_FILES)]
        paths = [self.path(name) for name in names]
        paths += [path.removesuffix(".index") for path in paths] + [self.path(MODEL_FOLDER)]
        for needed in inputs:
            if storage.among(needed, paths):
                raise UserError(
                    f"--overwrite_output_dir would delete {needed}, which this run reads. Use "
                    "another --output_dir."
                )
        return names


def _unrecorded(folder: str) -> list[str]:
    if not (stored := read_run(folder)):
        return list(_FORMAT_1_FILES) if google.prefix_in_state(folder) else []
    if stored["format_version"] > 1:
        return []
    copies = [name for name in stored.get("copied_files", ()) if "/" not in name]
    return [RUN_FILE, *copies, *_FORMAT_1_FILES, *(f"{MODEL_FOLDER}/{n}" for n in _FORMAT_1_MODEL)]


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    for name in {**wanted, **stored}:
        before, now = stored.get(name), wanted.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now)
        elif before != now:
            is_digest = name in ("data", "corpus", "train_file")
            yield "its data differs" if is_digest else f"{name} was {before} and is now {now}"
