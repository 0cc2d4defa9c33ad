"""A run's folder, which holds one run. `run.json` says which, so that it can be resumed."""

import collections
import contextlib
import glob
import logging
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import orjson

from bert.checkpoints import google, hugging_face
from bert.checkpoints.layout import CHECKPOINTS, HUGGING_FACE_FILES, MODEL_FOLDER, RUN_FILE
from bert.checkpoints.origin import fingerprint
from bert.checkpoints.progress import FORMAT_VERSION, read_run
from bert.checkpoints.start import Start
from bert.errors import UserError, counted
from bert.files import storage, writing
from bert.files.json_files import json_line
from bert.files.output_folder import OutputFolder
from bert.files.readme import write_readme
from bert.runtime.workers import Workers
from bert.text.loading import TOKENIZER_FILES
from bert.training.run import format_1
from bert.training.run.lock import locked

logger = logging.getLogger(__name__)

_COPIES = (google.CONFIG, *TOKENIZER_FILES)  # with these, any checkpoint serves as a model
# What training writes, or would mistake for a part of its model.
_TRAINING_FILES = (
    *(*CHECKPOINTS, google.STATE, "metrics.jsonl", "report.json", hugging_face.WEIGHTS),
    *(f"{MODEL_FOLDER}/{name}" for name in HUGGING_FACE_FILES),
)


class Saving(NamedTuple):
    steps: int = 1000
    seconds: float = 1800
    kept: int = 5  # 0 keeps every checkpoint


class Run(OutputFolder):
    """`with Run(folder)` keeps other processes out. Of several workers, only the chief writes.

    Evaluation and prediction write their results without the `with`, even while another trains.
    """

    def __init__(
        self,
        folder: str,
        inputs: Iterable[str] = (),
        *,
        overwrite: bool = False,
        saving: Saving | None = None,
        workers: Workers | None = None,
        stop_signals: Sequence[int] = (signal.SIGINT,),
    ) -> None:
        super().__init__(folder, "run", inputs, format_1.unrecorded(folder))
        self.overwrite, self.saving, self.stop_signals = overwrite, saving or Saving(), stop_signals
        self.workers = workers or Workers()
        self.is_chief = self.workers.is_chief
        self._identity: dict[str, str | None] = {}
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.check_free(_TRAINING_FILES)
        if self.has_model() and self.settings() is None and not self.overwrite:
            raise UserError(
                f"{self.folder} holds a model from elsewhere, which this run would replace. Choose "
                "another --output_dir (--init_checkpoint can continue from this one), or allow it "
                "with --overwrite_output_dir."
            )
        if self.is_chief:
            self.confirm = self._held.enter_context(locked(self.folder))
            trees = (f"{glob.escape(self.path(name))}/**/" for name in ("cache", MODEL_FOLDER))
            inner = [folder for tree in trees for folder in glob.glob(tree, recursive=True)]
            for folder in self.folder, self.path(MODEL_FOLDER), self.path("eval"), *inner:
                writing.remove_partials(folder)
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()
        self.confirm = lambda: None

    def write(self, name: str, data: bytes) -> None:
        if self.is_chief:
            super().write(name, data)

    def append(self, name: str, data: bytes) -> None:
        if self.is_chief:
            super().append(name, data)

    def remove(self, names: Iterable[str], forget: bool = True) -> None:
        if self.is_chief:
            super().remove(names, forget)

    def write_json(self, name: str, value: Any) -> None:
        layout = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
        self.write(name, orjson.dumps(value, option=layout))

    def write_predictions(self, records: Iterable[Any], name: str = "predictions.jsonl") -> None:
        self.write_lines(name, map(json_line, records))

    def write_lines(self, name: str, lines: Iterable[bytes]) -> None:
        """Every worker draws the lines, since making them may need all the devices."""
        if not self.is_chief:
            collections.deque(lines, maxlen=0)
            return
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

    def resumed(self) -> dict[str, Any] | None:
        """The settings of the run that this one continues, if any."""
        return self.settings() if self.has_model() and not self.overwrite else None

    def identify(self, name: str, fingerprint: str | None) -> None:
        """Refuses a run of other data now, before that data is prepared."""
        self._identity[name] = fingerprint
        self._check(self._identity)

    def check_start(self, start: Start) -> None:
        """Refuses a run that began with another model, and a clash with this model's files."""
        named, own = start.options.init_checkpoint, fingerprint(start.checkpoint)
        if named and storage.among(named, [self.folder]):
            raise UserError(
                "--init_checkpoint is also --output_dir. To resume a run, repeat its command; to "
                "train its model further, use another --output_dir."
            )
        if self.resumed() and (other := self.other_start(named, own)):
            raise self._holds_another(f"it started from {other}")
        self._identity["init_fingerprint"] = own
        self._copies_to_write(start)

    def other_start(self, source: str | None, fingerprint: str | None) -> str | None:
        """What the recorded run started from, unless it is this. Format 1 has only its path."""
        stored = self.settings() or {}
        first = stored.get("init_checkpoint")
        is_same_path = storage.among(first, [source]) if first and source else first == source
        is_known = fingerprint and "init_fingerprint" in stored
        if stored["init_fingerprint"] == fingerprint if is_known else is_same_path:
            return None
        return (
            f"another model than is now in {source}" if is_same_path else first or "random weights"
        )

    def begin(self, settings: Mapping[str, Any], start: Start) -> None:
        """Takes the folder for this run, unless that would mix it with another or lose a file."""
        if "init_fingerprint" not in self._identity:
            self.check_start(start)
        settings = {**settings, **self._identity}
        self.workers.check_same(settings)
        if not self.is_chief:
            return
        self._check(orjson.loads(orjson.dumps(settings)))
        if stored := self.resumed():  # it gains no setting that it began without
            settings = {n: v for n, v in settings.items() if n in stored or n in self._identity}
        copies, needed = self._copies_to_write(start), _copies(start)
        stale = [n for n in _COPIES if n not in needed and n not in self._read_from(start)]
        earlier = self._earlier_run() if self.overwrite else []
        if not self.resumed():
            write_readme(self.path(MODEL_FOLDER), None)  # the card of an earlier model
        self.remove(stale + earlier)
        record = {
            "format_version": FORMAT_VERSION,
            "init_checkpoint": start.options.init_checkpoint,
        }
        self.claim(RUN_FILE, *copies)
        self.write_json(RUN_FILE, record | settings)
        for name, data in copies.items():
            self.write(name, data)
        still_held = self.confirm

        def confirm() -> None:
            if not storage.exists(self.path(RUN_FILE)):
                raise UserError(f"{self.path(RUN_FILE)} was deleted during the run. Start again.")
            still_held()

        self.confirm = confirm

    def _check(self, settings: Mapping[str, Any]) -> None:
        """Refuses a folder whose run differs in those of these settings that its version had."""
        stored = self.resumed() or {}
        if stored:
            stored.setdefault("freeze_layers", None)  # a run from before that flag trains them all
        known = {name: value for name, value in settings.items() if name in stored}
        if found := dict.fromkeys(_differences({name: stored[name] for name in known}, known)):
            raise self._holds_another("; ".join(found))

    def _holds_another(self, differences: str) -> UserError:
        return UserError(
            f"{self.folder} holds another run: {differences}. Choose another --output_dir, or "
            "replace that run with --overwrite_output_dir."
        )

    def _read_from(self, start: Start) -> list[str]:
        """The config and tokenizer files here that the run's own flags name."""
        vocabulary, config = start.options.vocab_file, start.options.bert_config_file
        named = list(filter(None, (vocabulary, config)))
        if vocabulary and storage.among(self.folder, [vocabulary]):
            named += map(self.path, TOKENIZER_FILES)
        return [name for name in _COPIES if storage.among(self.path(name), named)]

    def _copies_to_write(self, start: Start) -> dict[str, bytes]:
        """A user's file of such a name stays if the run reads it, or if it has the same bytes."""
        files, own, kept = _copies(start), self.written(), self._read_from(start)
        kept += [n for n in files if n not in own and writing.holds(self.path(n), files[n])]
        self.check_free(_COPIES, allowed=kept)
        return {name: data for name, data in files.items() if name not in kept}

    def _earlier_run(self) -> list[str]:
        """The earlier run's files, apart from those that this one writes at once."""
        names = [n for n in self.written() if n not in (RUN_FILE, *_COPIES)]
        paths = [self.path(name) for name in names]
        paths += [path.removesuffix(".index") for path in paths] + [self.path(MODEL_FOLDER)]
        for needed in self.inputs:
            if storage.among(needed, paths):
                raise UserError(
                    f"--overwrite_output_dir would delete {needed}, which this run reads. Use "
                    "another --output_dir."
                )
        return names


def _copies(start: Start) -> dict[str, bytes]:
    return {google.CONFIG: start.config.to_json_string().encode(), **start.tokenizer_files}


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    """A setting that is absent is the same as one that is off."""
    for name in {**wanted, **stored}:
        before, now = stored.get(name), wanted.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now)
        elif before != now and (before or now or (name in stored and name in wanted)):
            is_digest = name in ("data", "corpus", "train_file")
            yield "its data differs" if is_digest else f"{name} was {before} and is now {now}"
