"""Whether an export, once it is loaded again, answers as the model does."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert.checkpoints.start import find_start
from bert.commands.options import ExportOptions
from bert.errors import UserError, counted
from bert.inference.exporters import INPUTS
from bert.inference.inputs import Input
from bert.inference.reader import Reader, input_path
from bert.tables.columns import ColumnOptions
from bert.tasks.answering.network import PADDING_LOGIT

TOLERANCE = 1e-4  # as a share of an output's largest value, or of 1
GELU_TOLERANCE = 0.05
INT8_TOLERANCE = 0.2  # the length of an output's error, as a share of the output's length
MOST_CHANGED = 0.02  # the share of labels that int8 may change, close calls aside
CLOSE_CALL = 0.2  # between the probabilities that the model gives two labels
_OWN_ROWS = 256
_TOKENS_AT_ONCE = 1024
_LONGEST = 512  # longer rows take gigabytes

# Case, accents and other scripts show a tokenizer that has changed, and lengths show the padding.
_SAMPLES: list[Input] = [
    ("Does the Café in Zürich open at 9:30?", "It opens at ten, unhurriedly. 北京!"),
    "A good film.",
    "",
    ("the meal was not very good , and the trip was awful", "who is Ann ?"),
]
# Rounding is judged on ordinary text, and on other text than that which set the smoothing.
_INT8_SAMPLES: list[Input] = [
    "I ordered a new card two weeks ago and it still hasn't arrived.",
    "a dull , lifeless sequel that wastes its wonderful cast .",
    "The staff were kind, the room was spotless, and we would gladly stay again!",
    "Angela Merkel met executives of Siemens and Airbus in Toulouse on Friday.",
    "Shares fell 4.2% after the company cut its forecast for the third quarter.",
    "How do I reset my password?",
    "United won 2-1 at Anfield thanks to a late goal by Rashford.",
    "Mutations in this gene raise the risk of breast and ovarian cancer.",
    "Nous partons pour Marseille demain matin, s'il ne pleut pas.",
    ("Who designed the tower?", "The tower was designed by Gustave Eiffel's firm in 1887."),
    ("how long to boil an egg", "Seven minutes give a firm white and a soft yolk."),
    ("Two dogs are running through a field.", "The animals are asleep indoors."),
]

Arrays = dict[str, np.ndarray]


class OutputPair(NamedTuple):
    """One output for some rows. An output for each token is cut to the real ones."""

    name: str
    ours: np.ndarray
    theirs: np.ndarray


class ExportCheck:
    def __init__(self, predictor: Any, options: ExportOptions, loses_gelu: bool) -> None:
        """Reads --input_file now, so that a fault in it shows before the work."""
        self.predictor, self.format = predictor, options.format
        self.is_int8 = options.precision == "int8"
        self.tolerance = GELU_TOLERANCE if loses_gelu else TOLERANCE
        self.samples = _SAMPLES + _INT8_SAMPLES * self.is_int8
        if options.input_file:
            source, finds_pairs = input_path(options.input_file), predictor.finds_pairs
            rows = Reader(source, predictor, ColumnOptions(), None, finds_pairs)
            self.samples += [row.input for row in itertools.islice(rows, _OWN_ROWS)]

    def verdict(self, folder: Path) -> str:
        """A sentence on how near the export is. It raises for one that is too far."""
        judge = self._judge_int8 if self.is_int8 else self._judge_exact
        return f"On {len(self.samples)} samples, {judge(self._compared(folder))}."

    def _judge_exact(self, outputs: Iterator[OutputPair]) -> str:
        differences: dict[str, float] = {}
        for name, ours, theirs in outputs:
            scale = np.abs(ours[ours != PADDING_LOGIT]).max(initial=1)
            own = np.abs(ours - theirs).max(initial=0) / scale if ours.shape == theirs.shape else 1
            differences[name] = np.maximum(own, differences.get(name, 0))
        if not (difference := np.max(list(differences.values()))) <= self.tolerance:
            raise UserError(
                f"The export's outputs differ from the model's by {difference:.1e}, so nothing was "
                "written. Check the model for weights that are not finite, or try another --format."
            )
        return f"its {', '.join(differences)} are within {difference:.1e} of the model's"

    def _judge_int8(self, outputs: Iterator[OutputPair]) -> str:
        squares: Arrays = {}  # of each output's errors, and of its values
        losses: list[float] = []
        for name, ours, theirs in outputs:
            if is_logits := name.endswith("logits"):
                losses += _label_losses(self.predictor.task.head, ours, theirs).tolist()
            if name != "scores":  # they follow from the logits
                kept = ours != PADDING_LOGIT
                # Logits may all be near 0, where the slightest error would be a large share.
                size = max(np.square(ours[kept]).sum(), is_logits * kept.sum())
                squares[name] = squares.get(name, 0) + np.r_[np.square(ours - theirs).sum(), size]
        error = np.max([np.sqrt(wrong / whole) for wrong, whole in squares.values()])
        changed, clearly = (int(np.greater(losses, least).sum()) for least in (0, CLOSE_CALL))
        result = f"its {', '.join(squares)} are within {error:.1%} of the model's"
        if losses:
            result += f", and {changed:,} of {counted(len(losses), 'label')} changed"
            result += f" ({changed - clearly:,} of them close calls)" * bool(changed)
        if not error <= INT8_TOLERANCE or clearly > MOST_CHANGED * len(losses):
            raise UserError(
                f"int8 changes this model too much, so nothing was written: {result}. The limits "
                f"are {INT8_TOLERANCE:.0%}, and {MOST_CHANGED:.0%} of labels beside close calls. "
                "Export it without --precision=int8."
            )
        return result

    def _compared(self, folder: Path) -> Iterator[OutputPair]:
        """Ids are left out, since two words of nearly equal score may change places."""
        task = self.predictor.task
        serve = task.serve_onnx if self.format == "onnx" else task.serve
        owner, exported = self._load(folder)
        for own, inputs in zip(self._batches(self.predictor), self._batches(owner), strict=False):
            actual, is_real = exported(inputs), own[1] > 0
            for name, expected in serve(*own).items():
                if expected.dtype.is_floating:
                    pair = [np.asarray(each) for each in (expected, actual[name])]
                    by_token = all(each.shape[:-1] == is_real.shape for each in pair)
                    yield OutputPair(name, *(each[is_real] if by_token else each for each in pair))

    def _load(self, folder: Path) -> tuple[Any, Callable[[Sequence[np.ndarray]], Any]]:
        """The predictor whose tokenizer the export reads with, and the export as a function."""
        predictor = self.predictor
        if self.format == "onnx":
            from bert.inference.onnx.model import load_onnx  # needs the extra

            return predictor, load_onnx(folder)
        if self.format == "saved_model":
            loaded = tf.saved_model.load(str(folder))
            return predictor, lambda arrays: loaded.signatures["serving_default"](
                **dict(zip(INPUTS, map(tf.constant, arrays), strict=True))
            )
        alone = {"vocab_file": None, "bert_config_file": None, "do_lower_case": None}
        settings = dataclasses.replace(predictor.options, init_checkpoint=str(folder), **alone)
        copy = type(predictor)(find_start(settings), settings)
        return copy, lambda arrays: copy.task.serve(*arrays)

    def _batches(self, predictor: Any) -> Iterator[list[np.ndarray]]:
        """The inputs of `serve`. The first few samples have a mask to fill."""
        texts = self.samples
        if predictor.takes_words:
            texts = [each if isinstance(each, str) else " ".join(each) for each in texts]
        rows = predictor.texts(texts).cut(int(np.clip(predictor.max_length, 6, _LONGEST)))
        lengths = rows.ids.lengths
        (ids, mask), (types, _) = (each.padded(lengths.max()) for each in (rows.ids, rows.segments))
        if "mask" in predictor.tokenizer.roles:
            masked = np.flatnonzero(lengths[: len(_SAMPLES)] > 2)
            ids[masked, 1] = predictor.tokenizer.require_mask_id()
        size = _TOKENS_AT_ONCE // lengths.max()
        for own in (slice(start, start + size) for start in range(0, len(ids), size)):
            yield [each[own, : lengths[own].max()].astype(np.int32) for each in (ids, mask, types)]


def _label_losses(head: Any, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each label that the export's logits give, how much likelier the model finds its own."""
    if head.problem_type == "regression":
        return np.zeros(0)
    if head.problem_type == "multi_label":  # each label is a choice between no and yes
        limits = np.array(head.settings.thresholds or 0.5)
        ours, theirs = (tf.sigmoid(each).numpy() - limits for each in (ours, theirs))
        return (2 * np.abs(ours) * (ours * theirs < 0))[(ours > 0) | (theirs > 0)]
    scores = tf.nn.softmax(ours).numpy()
    return scores.max(1) - scores[np.arange(len(scores)), theirs.argmax(1)]
