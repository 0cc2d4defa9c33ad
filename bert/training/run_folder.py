"""A run's `output_dir`, which holds one run. `run.json` says which, so that it can be resumed."""

import contextlib
import glob
import logging
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import orjson

from bert.checkpoints import google
from bert.errors import UserError, counted
from bert.files import storage, writing
from bert.files.json_files import json_line
from bert.training.lock import locked
from bert.training.options import TrainingOptions
from bert.training.progress import FORMAT_VERSION, read_record

logger = logging.getLogger(__name__)

RUN_FILE, MODEL_FOLDER = "run.json", "model"
_COPIES = "copied_files"  # in RUN_FILE: the config and tokenizer that were put beside checkpoints
_RUN_PATTERNS = (
    *("model.ckpt-*", "best.ckpt-*", google.STATE, MODEL_FOLDER),
    *("metrics.jsonl", "events.out.tfevents.*"),
    *("eval", "eval_results.txt", "class_scores.json", "null_odds.json", "nbest_predictions.json"),
    *("predictions.json", "predictions.jsonl", "predictions_mismatched.jsonl"),
    *("test_results.tsv", "test_mismatched_results.tsv", "CoLA.tsv", "SST-2.tsv", "MRPC.tsv"),
    *("STS-B.tsv", "QQP.tsv", "MNLI-m.tsv", "MNLI-mm.tsv", "QNLI.tsv", "RTE.tsv", "WNLI.tsv"),
    *("report.html", "report.json", "translations.txt", "signatures.json"),
)


class RunFolder:
    def __init__(self, options: TrainingOptions, inputs: Iterable[str]) -> None:
        self.folder, self.options = options.output_dir, options
        self.inputs = list(inputs)
        self.confirm: Callable[[], None] = lambda: None  # that the folder is still this process's
        writing.check_output(self.path(RUN_FILE), self.inputs)
        for path in self._outputs():
            if not storage.is_dir(path) and storage.among(path, self.inputs):
                raise UserError(f"{path} is both an input and an output. Use another --output_dir.")

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)

    def write_text(self, name: str, text: str) -> None:
        writing.write_bytes(self.path(name), text.encode())

    def write_json(self, name: str, value: Any) -> None:
        layout = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
        writing.write_bytes(self.path(name), orjson.dumps(value, option=layout))

    def write_predictions(self, records: Iterable[Any], name: str = "predictions.jsonl") -> None:
        self.write_lines(name, map(json_line, records))

    def write_lines(self, name: str, lines: Iterable[bytes]) -> None:
        count = 0
        with writing.atomic_writer(self.path(name)) as file:
            for line in lines:
                file.write(line)
                count += 1
        logger.info(f"Wrote {counted(count, 'line')} to {self.path(name)}.")

    def has_model(self) -> bool:
        config = self.path(f"{MODEL_FOLDER}/config.json")
        return storage.exists(config) or bool(google.list_checkpoints(self.folder))

    def settings(self) -> dict[str, Any] | None:
        return read_run(self.path(RUN_FILE))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other processes out, and refuses at once what is known not to be this run."""
        options = self.options
        if options.init_checkpoint and storage.among(options.init_checkpoint, [self.folder]):
            raise UserError(
                "--init_checkpoint is also --output_dir. To resume a run, repeat its command; to "
                "train its model further, use another --output_dir."
            )
        with locked(self.folder) as self.confirm:
            if self.settings() is None and not options.overwrite_output_dir:
                self._check_unused({})
            self.check({"init_checkpoint": options.init_checkpoint})
            caches = glob.glob(f"{glob.escape(self.path('cache'))}/**/", recursive=True)
            for folder in self.folder, self.path(MODEL_FOLDER), self.path("eval"), *caches:
                writing.remove_partials(folder)
            yield

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuses a folder whose run differs in those of these settings that its version had."""
        if self.options.overwrite_output_dir or not (stored := self.settings()):
            return
        before, now = stored.get("init_checkpoint"), settings.get("init_checkpoint")
        if before and now and storage.among(before, [now]):  # the same path, spelt another way
            stored["init_checkpoint"] = now
        known = {name: value for name, value in settings.items() if name in stored}
        differences = dict.fromkeys(_differences({name: stored[name] for name in known}, known))
        if differences and self.has_model():
            raise UserError(
                f"{self.folder} holds another run: {'; '.join(differences)}. Choose another "
                "--output_dir, or replace that run with --overwrite_output_dir."
            )

    def begin(self, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Takes the folder for this run, unless that would mix it with another or lose a file."""
        stored, options = self.settings(), self.options
        self.check(orjson.loads(orjson.dumps(settings)))
        own = {"format_version": FORMAT_VERSION, "init_checkpoint": options.init_checkpoint}
        inputs = [*self.inputs, *filter(None, (options.vocab_file, options.bert_config_file))]
        if storage.among(self.folder, [options.vocab_file] if options.vocab_file else []):
            inputs += [self.path(name) for name in files if name != google.CONFIG]
        files = {n: data for n, data in files.items() if not storage.among(self.path(n), inputs)}
        copies = [self.path(posixpath.basename(n)) for n in (stored or {}).pop(_COPIES, ())]
        if options.overwrite_output_dir:
            self._clear(inputs)
        elif stored is None:
            self._check_unused(files)
        for path in copies:  # another kind of vocabulary would be read in place of this run's
            if posixpath.basename(path) not in files and not storage.among(path, inputs):
                writing.remove(path)
        record = orjson.dumps({**own, **settings, _COPIES: list(files)}, option=orjson.OPT_INDENT_2)
        writing.write_bytes(self.path(RUN_FILE), record)
        for name, data in files.items():
            writing.write_bytes(self.path(name), data)

    def _check_unused(self, files: Mapping[str, bytes]) -> None:
        taken = [
            name
            for name, data in files.items()
            if storage.exists(self.path(name)) and storage.read_bytes(self.path(name)) != data
        ]
        if self.has_model() or storage.exists(self.path(MODEL_FOLDER)) or taken:
            raise UserError(
                f"{self.folder} holds {', '.join(taken) or 'a model'} from elsewhere, which this "
                "run would replace. Choose another --output_dir (--init_checkpoint can continue "
                "from this one), or allow it with --overwrite_output_dir."
            )

    def _outputs(self) -> list[str]:
        """What a run has written here, or would replace."""
        names = storage.list_dir(self.folder) if storage.is_dir(self.folder) else []
        return [self.path(n) for n in names if any(fnmatchcase(n, p) for p in _RUN_PATTERNS)]

    def _clear(self, inputs: list[str]) -> None:
        doomed = self._outputs()
        prefixes = [path.removesuffix(".index") for path in doomed]
        for needed in filter(None, (self.options.init_checkpoint, *inputs)):
            if any(storage.is_inside(needed, path) for path in {*doomed, *prefixes}):
                raise UserError(
                    f"--overwrite_output_dir would delete {needed}, which this run reads. Use "
                    "another --output_dir."
                )
        for path in doomed:
            writing.remove(path)


def read_run(path: str) -> dict[str, Any] | None:
    if (record := read_record(path)) is None and storage.exists(path):
        raise UserError(f"{path} is not the record of a run. Move it out of that folder.")
    return record


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    for name in {**wanted, **stored}:
        before, now = stored.get(name), wanted.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now)
        elif before != now:
            is_digest = name in ("data", "corpus", "train_file")
            yield "its data differs" if is_digest else f"{name} was {before} and is now {now}"
