"""`export_model`: writes to a scratch folder, loads that, compares, and only then publishes it."""

import dataclasses
import logging
import posixpath
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert.checkpoints import google, hugging_face
from bert.checkpoints.declarations import DECLARING_FILES, is_pooled
from bert.checkpoints.layout import (
    EXPORT_FILE,
    HUGGING_FACE_FILES,
    SAVED_MODEL_FILES,
    WRITTEN_TOKENIZER_FILES,
)
from bert.checkpoints.start import find_start
from bert.commands.choice import choose_predictor
from bert.commands.options import ExportOptions
from bert.errors import UserError, quoted
from bert.files import storage, writing
from bert.files.json_files import read_settings
from bert.files.output_folder import OutputFolder
from bert.inference.exporters import INPUTS, write_export
from bert.runtime.task import Task
from bert.tasks.answering.network import PADDING_LOGIT

logger = logging.getLogger(__name__)

TOLERANCE = 1e-4  # as a share of an output's largest value, or of 1
GELU_TOLERANCE = 0.05
_FORMATS = {  # the files of each, beside export.json and the tokenizer's
    "saved_model": (*SAVED_MODEL_FILES, "variables/variables.*"),
    "hugging_face": (hugging_face.CONFIG, hugging_face.WEIGHTS),
    "google": (google.CONFIG, "bert_model.ckpt.*"),
}
# Case, accents and other scripts show a tokenizer that has changed, and lengths show the padding.
_SAMPLES = [
    ("Does the Café in Zürich open at 9:30?", "It opens at ten, unhurriedly. 北京!"),
    ("A good film.", ""),
    ("", ""),
    ("the meal was not very good , and the trip was awful", "who is Ann ?"),
]


def export_model(options: ExportOptions) -> None:
    output = _output_folder(options)
    start = find_start(options)
    assert start.checkpoint
    if storage.is_inside(start.checkpoint.folder, options.output_dir):
        raise UserError("--output_dir holds the model that is exported. Choose another folder.")
    chosen, settings = choose_predictor(start, options)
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
    expected = predictor.task.serve(**_samples(predictor))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "export")
        write_export(predictor, options.format, folder)
        difference = _difference(expected, _outputs(predictor, options, str(folder)))
        if not difference <= (GELU_TOLERANCE if loses_gelu else TOLERANCE):
            raise UserError(
                f"The export's outputs differ from the model's by {difference:.1e}, so nothing was "
                "written. Check the model for weights that are not finite, or try another --format."
            )
        names = (p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
        files = {name: (folder / name).read_bytes() for name in sorted(names, key=_is_entry)}
    output.replace(files)
    if options.format == "hugging_face":
        hugging_face.log_library(options.output_dir)
    if loses_gelu:
        logger.warning("The model's exact GELU became the tanh form, the original's only one.")
    caveat = predictor.caveat
    if predictor.prompt and options.format != "hugging_face":
        caveat += f" Each text gets the prompt {quoted(predictor.prompt)}, which you must add."
    if head and head.settings.get("thresholds") and options.format != "hugging_face":
        caveat += f" Its labels depend on the thresholds in {EXPORT_FILE}, which you must apply."
    if caveat:
        logger.warning(
            f"Wrote {options.output_dir}, which can answer differently. {caveat.strip()}"
        )
    else:
        logger.info(
            f"Wrote {options.output_dir}. On {len(_SAMPLES)} samples, its {', '.join(expected)} "
            f"are within {difference:.1e} of the model's."
        )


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


def _outputs(predictor: Any, options: ExportOptions, folder: str) -> dict[str, tf.Tensor]:
    """Of the export, with its own config and tokenizer where it is loaded with them."""
    if options.format == "saved_model":
        loaded = tf.saved_model.load(folder)
        return loaded.signatures["serving_default"](**_samples(predictor))
    alone = {"vocab_file": None, "bert_config_file": None, "do_lower_case": None}
    settings = dataclasses.replace(predictor.options, init_checkpoint=folder, **alone)
    copy = type(predictor)(find_start(settings), settings)
    return copy.task.serve(**_samples(copy))


def _samples(predictor: Any) -> dict[str, tf.Tensor]:
    sequences = predictor.texts(_SAMPLES).cut(max(min(predictor.max_length, 64), 6))
    lengths = sequences.ids.lengths
    (ids, mask), (types, _) = (p.padded(lengths.max()) for p in (sequences.ids, sequences.segments))
    if "mask" in predictor.tokenizer.roles:
        ids[lengths > 2, 1] = predictor.tokenizer.require_mask_id()
    arrays = (tf.constant(array.astype(np.int32)) for array in (ids, mask, types))
    return dict(zip(INPUTS, arrays, strict=True))


def _difference(expected: dict[str, tf.Tensor], actual: dict[str, tf.Tensor]) -> float:
    """The largest. Ids are left out, since two words of nearly equal score may change places."""
    differences = []
    for name in (name for name, values in expected.items() if values.dtype.is_floating):
        ours, theirs = expected[name].numpy(), actual[name].numpy()
        scale = np.abs(ours[ours != PADDING_LOGIT]).max(initial=1)
        differences.append(np.abs(ours - theirs).max() / scale if ours.shape == theirs.shape else 1)
    return float(np.max(differences))


def _is_entry(name: str) -> bool:
    """Whether readers look for this file first, so that it should be written last."""
    return name in ("saved_model.pb", hugging_face.CONFIG, google.CONFIG)
