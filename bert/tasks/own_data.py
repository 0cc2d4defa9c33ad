"""From --train_file, --eval_file and --predict_file to the splits that a run needs."""

import logging
from collections.abc import Callable
from typing import Any

import msgspec

from bert.checkpoints.head import Positive, Settings
from bert.errors import UserError, counted
from bert.files import storage
from bert.files.frames import digest
from bert.tables.holding_out import SomeRows, hold_out
from bert.tasks.job import Job
from bert.tasks.options import OwnDataOptions

logger = logging.getLogger(__name__)


_USUAL_SHARE = 0.1


class HeldOut(msgspec.Struct, frozen=True, omit_defaults=True):
    """By this, a later command holds out the same rows."""

    share: Positive
    seed: int
    train_file: str  # its digest
    trials: int = 0  # if any, each held some rows out, and the model then trained on them all


class OwnDataSettings(Settings, frozen=True):
    held_out: HeldOut | None = None


def read_own_data(
    job: Job,
    options: OwnDataOptions,
    read: Callable[[Any, str], SomeRows],
    adapt: Callable[[SomeRows, HeldOut | None], HeldOut | None] = lambda rows, usual: usual,
) -> tuple[dict[str, SomeRows], HeldOut | None]:
    """Those of train, dev and test that are needed, each from `read(path, name)`.

    With them comes how rows were held out, for a new head to store. `adapt` may change that once
    the training rows are known. Any that it holds out beside --eval_file are the split `held out`.
    """
    held_out, splits = _held_out(job, options), {}
    if options.train_file and (options.do_train or held_out):
        splits["train"] = read(options.train_file, "train")
    if options.train_file and options.do_train:
        held_out = adapt(splits["train"], held_out)
    if held_out and not held_out.trials:
        train, held = hold_out(splits.pop("train"), held_out.share, held_out.seed)
        logger.info(f"Holding out {counted(len(held), 'row')} of {held.path} for evaluation.")
        splits = {"train": train} if options.do_train else {}
        splits["held out" if options.eval_file else "dev"] = held
    if options.eval_file and options.may_evaluate:
        splits["dev"] = read(options.eval_file, "dev")
    if options.do_predict:
        splits["test"] = read(options.predict_file or "", "test")
    return splits, held_out


def usual_held_out(options: OwnDataOptions) -> HeldOut:
    digest = "" if options.eval_file else _digest(options)  # only to find the rows again
    return HeldOut(options.eval_share or _USUAL_SHARE, options.random_seed, digest)


def _held_out(job: Job, options: OwnDataOptions) -> HeldOut | None:
    if options.eval_file or not (options.may_evaluate and (options.do_train or options.do_eval)):
        return None
    if options.do_train and not options.train_file:  # a teacher labels all the text
        return None
    if job.trained_head:
        held_out = job.trained_head.settings.held_out if options.train_file else None
        if held_out and not held_out.train_file:
            held_out = None
        if held_out and held_out.train_file != _digest(options):
            raise UserError(
                f"{options.train_file} has changed since training, so the rows that were held out "
                "can't be found again. Give --eval_file."
            )
    else:
        held_out = None if options.eval_share == 0 else usual_held_out(options)
    if options.do_eval and not held_out:
        raise UserError("--do_eval needs --eval_file, or a --train_file with rows held out of it.")
    return held_out


def _digest(options: OwnDataOptions) -> str:
    source = options.train_file or ""
    if isinstance(source, str) and storage.is_stream(source):
        raise UserError(f"{source} is a pipe, but it is read more than once. Give a file.")
    return digest(source)
