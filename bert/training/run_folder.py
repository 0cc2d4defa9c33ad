"""What a run stores in its `output_dir`, so that the same command can resume it.

`run.json` says which run this is. A checkpoint is `model.ckpt-<step>` in the original's layout, and
counts once `model.ckpt-<step>.json`, which is written last, is there.
"""

import contextlib
import dataclasses
import logging
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import filelock
import orjson

from bert.checkpoints import google
from bert.checkpoints.head import Head
from bert.checkpoints.loading import Checkpoint, open_checkpoint
from bert.checkpoints.tensors import DamagedCheckpointError
from bert.config import BertConfig
from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import read_json
from bert.training.options import TrainingOptions

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
RUN_FILE, MODEL_FOLDER = "run.json", "model"
_COPIES = "copied_files"  # in RUN_FILE: the config and tokenizer that were put beside checkpoints
_RUN_PATTERNS = (
    *("model.ckpt-*", google.STATE, MODEL_FOLDER, "metrics.jsonl", "events.out.tfevents.*"),
    *("eval", "eval_results.txt", "class_scores.json", "null_odds.json", "nbest_predictions.json"),
    *("predictions.json", "predictions.jsonl", "predictions_mismatched.jsonl"),
    *("test_results.tsv", "test_mismatched_results.tsv", "CoLA.tsv", "SST-2.tsv", "MRPC.tsv"),
    *("STS-B.tsv", "QQP.tsv", "MNLI-m.tsv", "MNLI-mm.tsv", "QNLI.tsv", "RTE.tsv", "WNLI.tsv"),
)


@dataclasses.dataclass
class Progress:
    """What a checkpoint needs beside its tensors."""

    step: int = 0
    finished: bool = False
    elapsed_seconds: float = 0.0
    loss_scale: float | None = None
    best_score: float | None = None
    best_step: int | None = None
    evaluations_since_best: int = 0


class RunFolder:
    def __init__(self, options: TrainingOptions, inputs: Iterable[str]) -> None:
        self.folder, self.options = options.output_dir, options
        self.inputs = list(inputs)
        storage.check_output(self.path(RUN_FILE), self.inputs)
        for path in self._outputs():
            if not storage.is_dir(path) and storage.among(path, self.inputs):
                raise UserError(f"{path} is both an input and an output. Use another --output_dir.")

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)

    def has_model(self) -> bool:
        config = self.path(f"{MODEL_FOLDER}/config.json")
        return storage.exists(config) or bool(google.list_checkpoints(self.folder))

    def settings(self) -> dict[str, Any] | None:
        return _read(self.path(RUN_FILE))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second process out. The system frees the lock when this one ends, in any way."""
        with contextlib.ExitStack() as stack:
            if not storage.is_remote(self.folder):
                try:
                    stack.enter_context(filelock.FileLock(self.path(".lock"), timeout=0))
                except filelock.Timeout:
                    raise UserError(f"Another process is training in {self.folder}.") from None
                storage.remove_partials(self.folder)
            yield

    def check(self, settings: Mapping[str, Any], whole: bool = False) -> None:
        """Refuses a folder with another run, by all the settings or by those known early."""
        stored, options = self.settings(), self.options
        if options.init_checkpoint and storage.among(options.init_checkpoint, [self.folder]):
            raise UserError(
                "--init_checkpoint is also --output_dir. To resume a run, repeat its command; to "
                "train its model further, use another --output_dir."
            )
        if options.overwrite_output_dir:
            return
        if stored is None:
            self._check_unused({})
            return
        settings = {**settings, "init_checkpoint": options.init_checkpoint}
        names = stored.keys() - {_COPIES} if whole else settings.keys()
        stored = {name: stored.get(name) for name in names}
        before, now = stored["init_checkpoint"], options.init_checkpoint
        if before and now and storage.among(before, [now]):  # the same path, spelt another way
            stored["init_checkpoint"] = now
        if self.has_model() and (differences := dict.fromkeys(_differences(stored, settings))):
            raise UserError(
                f"{self.folder} holds another run: {'; '.join(differences)}. Choose another "
                "--output_dir, or replace that run with --overwrite_output_dir."
            )

    def begin(self, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Takes the folder for this run, unless that would mix it with another or lose a file."""
        stored, options = self.settings(), self.options
        settings = {
            "format_version": FORMAT_VERSION,
            "init_checkpoint": options.init_checkpoint,
            **settings,
        }
        settings = orjson.loads(orjson.dumps(settings))
        self.check(settings, whole=True)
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
                storage.remove(path)
        record = orjson.dumps({**settings, _COPIES: list(files)}, option=orjson.OPT_INDENT_2)
        storage.write_bytes(self.path(RUN_FILE), record)
        for name, data in files.items():
            storage.write_bytes(self.path(name), data)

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
            storage.remove(path)

    def save(self, config: BertConfig, tensors: Mapping[str, Any], progress: Progress) -> None:
        """Old checkpoints go only once the new one is durable."""
        prefix = self.path(f"model.ckpt-{progress.step}")
        google.write_checkpoint(prefix, config, tensors, progress.step)
        state = {"format_version": FORMAT_VERSION, "progress": progress}
        storage.write_bytes(f"{prefix}.json", orjson.dumps(state))
        kept = _complete(self.folder)[-self.options.keep_checkpoint_max :]
        google.write_checkpoint_state(self.folder, kept)
        for old in google.list_checkpoints(self.folder).values():
            if old not in kept:
                self._remove(old)

    def restore(self, config: BertConfig, load: Callable[[Checkpoint], None]) -> Progress:
        """Calls `load` on the newest checkpoint that is whole."""
        prefixes = _complete(self.folder)
        for index, prefix in reversed(list(enumerate(prefixes))):
            try:
                load(open_checkpoint(prefix, config))
            except DamagedCheckpointError as error:
                if index == 0:
                    raise
                logger.warning(f"{error} Trying the checkpoint before it.")
                continue
            for damaged in prefixes[index + 1 :]:
                self._remove(damaged)
            return _progress(prefix)
        return Progress()

    def _remove(self, prefix: str) -> None:
        storage.remove(f"{prefix}.json")
        google.remove_checkpoint(prefix)


def stored_head(folder: str) -> Head | None:
    """The head of the run in `folder`, if there is one."""
    head = (_read(posixpath.join(folder, RUN_FILE)) or {}).get("head")
    return head and Head(**{**head, "labels": tuple(head["labels"])})


def stored_step(model_folder: str) -> int:
    """The step whose weights a run's `model/` holds, or 0 for any other folder."""
    folder, name = posixpath.split(model_folder.rstrip("/"))
    prefixes = _complete(folder) if name == MODEL_FOLDER else []
    progress = _progress(prefixes[-1]) if prefixes else Progress()
    return progress.best_step or progress.step


def _complete(folder: str) -> list[str]:
    prefixes = google.list_checkpoints(folder).values()
    return [prefix for prefix in prefixes if storage.exists(f"{prefix}.json")]


def _progress(prefix: str) -> Progress:
    return Progress(**(_read(f"{prefix}.json") or {})["progress"])


def _read(path: str) -> dict[str, Any] | None:
    if not storage.exists(path):
        return None
    stored = read_json(path)
    if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
        raise UserError(f"{path} is not the record of a run. Move it out of that folder.")
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer bert-toolkit. Upgrade to read it.")
    return stored


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    for name in {**wanted, **stored}:
        before, now = stored.get(name), wanted.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now)
        elif before != now:
            is_digest = name in ("data", "corpus", "train_file")
            yield "its data differs" if is_digest else f"{name} was {before} and is now {now}"
