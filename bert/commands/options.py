"""The flags of the commands that use a trained model. They need no TensorFlow."""

from importlib.util import find_spec
from typing import Any

from bert import tasks
from bert.checkpoints.options import TrainedModelOptions
from bert.errors import UserError
from bert.inference.options import PredictorOptions
from bert.options import InputOptions, option
from bert.tables.columns import ColumnOptions
from bert.tasks.embedding.options import POOLINGS, EmbedderOptions
from bert.tasks.zero_shot.options import CandidateLabelOptions

_ONNX_EXTRA = "onnx", "onnxruntime", "tf2onnx"
_GROUPS = *tasks.predictor_options(PredictorOptions), CandidateLabelOptions
PREDICTOR_FLAGS: Any = type("EveryPredictor", _GROUPS, {})


class FeatureOptions(EmbedderOptions, InputOptions):
    input_file: str = option(help="A text on each line, or a pair joined by ' ||| '. - is a pipe.")
    output_file: str = option(
        help="JSON Lines, or a .npy array of pooled vectors, with a row for each input line."
    )
    word_pooling: str | None = option(
        default=None,
        choices=("mean", "first"),
        help="Gives a vector for each word, from its tokens, in place of one for each token.",
    )
    use_one_hot_embeddings: bool = option(default=False, help="Has no effect.")
    use_tpu: bool = option(default=False, help="Has no effect.")
    master: str | None = option(default=None, help="Has no effect.")
    num_tpu_cores: int = option(default=8, help="Has no effect.")


class PredictOptions(PREDICTOR_FLAGS, InputOptions):
    input_file: str = option(
        default="-", help="Lines of text, a table or JSON Lines. - is standard input."
    )
    output_file: str = option(
        default="-",
        help="JSON Lines, unless it ends in .csv, .tsv, .xlsx, .parquet, .json or .npy. - is "
        "standard output.",
    )
    input_format: str | None = option(
        default=None,
        choices=("text", "table", "jsonl", "conll", "squad"),
        help="By default, from the file's extension or its first line.",
    )
    text_column: str | None = option(
        default=None, help="The column of texts, or of questions. By default, as in training."
    )
    text_pair_column: str | None = option(
        default=None, help="The column of second texts, or of contexts."
    )
    header: bool | None = ColumnOptions.flag("header")


class ExportOptions(TrainedModelOptions):
    output_dir: str = option(help="A new folder for the export.")
    format: str = option(
        default="saved_model",
        choices=("saved_model", "onnx", "hugging_face", "google"),
        help="For TensorFlow Serving, ONNX Runtime, transformers or google-research/bert.",
    )
    precision: str = option(
        default="auto",
        choices=("auto", "float32", "int8"),
        help="auto is float32. int8 makes an ONNX model smaller and faster.",
    )
    input_file: str | None = option(
        default=None,
        help="Your own texts or table, whose first 256 rows check the export beside the built-in "
        "samples.",
    )
    overwrite_output_dir: bool = option(default=False, help="Replace an earlier export.")
    pooling: str | None = option(
        default=None,
        choices=POOLINGS,
        help="Exports the encoder without its head. A SavedModel or ONNX model pools in this way.",
    )
    normalize: bool | None = option(
        default=None,
        help="Whether such an export scales vectors to length 1. By default, as declared.",
    )

    def check(self) -> None:
        super().check()
        if self.precision == "int8" and self.format != "onnx":
            raise UserError("--precision=int8 needs --format=onnx. Other exports are in float32.")
        pools = self.pooling not in (None, "auto") or self.normalize is not None
        if pools and self.format not in ("saved_model", "onnx"):
            raise UserError(
                "Only a SavedModel or an ONNX model stores how to pool. For the encoder alone, "
                "give just --pooling=auto."
            )
        if self.format == "onnx" and (missing := [n for n in _ONNX_EXTRA if not find_spec(n)]):
            raise UserError(
                f"--format=onnx needs {', '.join(missing)}. Install the extra: "
                'pip install ".[onnx]"'
            )
