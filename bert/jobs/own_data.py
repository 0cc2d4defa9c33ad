"""What commands do alike with --train_file, --eval_file and --predict_file."""

from collections.abc import Iterable
from typing import Any

import orjson

from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files import storage, writing
from bert.jobs.options import ClassifierOptions, TaggerOptions

OwnData = ClassifierOptions | TaggerOptions


def require_files(options: OwnData) -> None:
    if options.do_train and not options.train_file:
        raise UserError("--do_train needs --train_file.")
    if options.do_predict and not options.predict_file:
        raise UserError("--do_predict needs --predict_file.")


def held_out_settings(options: OwnData, trained: Head | None) -> dict[str, Any] | None:
    """The share and seed of the rows to hold out, if any. A model's settings keep them."""
    if options.eval_file or not (options.do_train or options.do_eval):
        return None
    digest = options.train_file and storage.digest(options.train_file)
    if trained:
        held_out = trained.settings.get("held_out") if digest else None
        if held_out and held_out["train_file"] != digest:
            raise UserError(
                f"{options.train_file} has changed since training, so the rows that were held out "
                "can't be found again. Give --eval_file."
            )
    else:
        chosen = {"share": options.eval_share, "seed": options.random_seed, "train_file": digest}
        held_out = chosen if options.eval_share else None
    if options.do_eval and not held_out:
        raise UserError("--do_eval needs --eval_file, or a --train_file with rows held out of it.")
    return held_out


def write_json(path: str, value: Any) -> None:
    layout = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    writing.write_bytes(path, orjson.dumps(value, option=layout))


def write_json_lines(path: str, records: Iterable[Any]) -> None:
    settings = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    with writing.atomic_writer(path) as file:
        file.writelines(orjson.dumps(record, option=settings) for record in records)
