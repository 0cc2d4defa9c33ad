"""`export_model`: writes to a scratch folder, loads that, compares, and only then publishes it."""

import dataclasses
import logging
import posixpath
import tempfile
from pathlib import Path
from typing import Any

from bert.checkpoints import google, hugging_face
from bert.checkpoints.declarations import DECLARING_FILES, is_pooled
from bert.checkpoints.layout import (
    EXPORT_FILE,
    HUGGING_FACE_FILES,
    ONNX_FILE,
    ONNX_WEIGHTS,
    SAVED_MODEL_FILES,
    WRITTEN_TOKENIZER_FILES,
)
from bert.checkpoints.start import find_start
from bert.commands.choice import choose_predictor
from bert.commands.export_check import ExportCheck
from bert.commands.options import ExportOptions
from bert.errors import UserError
from bert.files import storage, writing
from bert.files.json_files import read_settings
from bert.files.output_folder import OutputFolder
from bert.inference.exporters import write_export
from bert.runtime.task import Task

logger = logging.getLogger(__name__)

_FORMATS = {  # the files of each, beside export.json and the tokenizer's
    "saved_model": (*SAVED_MODEL_FILES, "variables/variables.*"),
    "onnx": (hugging_face.CONFIG, ONNX_FILE, ONNX_WEIGHTS),
    "hugging_face": (hugging_face.CONFIG, hugging_face.WEIGHTS),
    "google": (google.CONFIG, "bert_model.ckpt.*"),
}


def export_model(options: ExportOptions) -> None:
    output = _output_folder(options)
    exact = dataclasses.replace(options, precision="float32")  # to compare with, on any CPU
    start = find_start(exact)
    assert start.checkpoint
    if storage.is_inside(start.checkpoint.folder, options.output_dir):
        raise UserError("--output_dir holds the model that is exported. Choose another folder.")
    chosen, settings = choose_predictor(start, exact)
    if chosen.network.serve is Task.serve:
        raise UserError(f"A {chosen.network.kind} model can't be exported. Use its model/ folder.")
    if options.format == "google" and not start.config.family.fits_google_layout:
        raise UserError(
            f"Google's layout has no place for a {start.config.model_type} model. Choose "
            "--format=hugging_face or --format=saved_model."
        )
    head = start.head(chosen.network.kind)
    if options.format == "google" and is_pooled(head):
        raise UserError(
            "Google's layout has no place for a classifier without a pooler. Choose "
            "--format=hugging_face or --format=saved_model, or train with --pooling=pooler."
        )
    predictor: Any = chosen(start, settings)
    loses_gelu = options.format == "google" and start.config.hidden_act == "gelu_erf"
    check = ExportCheck(predictor, options, loses_gelu)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "export")
        write_export(predictor, options.format, folder, options.precision == "int8")
        verdict = check.verdict(folder)
        names = (p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
        files = {name: (folder / name).read_bytes() for name in sorted(names, key=_is_entry)}
    output.replace(files)
    if options.format == "hugging_face":
        hugging_face.log_library(options.output_dir)
    if loses_gelu:
        logger.warning("The model's exact GELU became the tanh form, the original's only one.")
    caveat = predictor.caveat
    if options.format != "hugging_face":
        caveat = " ".join([caveat, *predictor.outside_the_graph()]).strip()
    if head and head.settings.get("thresholds") and options.format != "hugging_face":
        caveat += f" Its labels depend on the thresholds in {EXPORT_FILE}, which you must apply."
    if caveat:
        logger.warning(
            f"Wrote {options.output_dir}, which can answer differently. {caveat.strip()}"
            + f" {verdict}" * check.is_int8
        )
    else:
        logger.info(f"Wrote {options.output_dir}. {verdict}")


def _output_folder(options: ExportOptions) -> OutputFolder:
    """Only an earlier export is ever replaced."""
    folder = options.output_dir
    about, earlier = read_settings(posixpath.join(folder, EXPORT_FILE), optional=True), []
    if about.keys() == {"format", "max_seq_length", "head"}:
        earlier = [EXPORT_FILE, *WRITTEN_TOKENIZER_FILES, *_FORMATS.get(str(about["format"]), ())]
        earlier += [*DECLARING_FILES, "1_Pooling/config.json"] * (about["head"] is None)
    output = OutputFolder(folder, "export", unrecorded=earlier)
    if output.written() and not options.overwrite_output_dir:
        raise UserError(f"{folder} holds an export. Replace it with --overwrite_output_dir.")
    if not output.written() and storage.exists(folder) and storage.list_dir(folder):
        raise UserError(f"{folder} is not empty. Choose a new --output_dir.")
    output.check_free([EXPORT_FILE, *HUGGING_FACE_FILES, *_FORMATS[options.format]])
    writing.check_output(folder.rstrip("/") + writing.PARTIAL)
    return output


def _is_entry(name: str) -> bool:
    """Whether readers look for this file first, so that it should be written last."""
    return name in ("saved_model.pb", ONNX_FILE, hugging_face.CONFIG, google.CONFIG)
