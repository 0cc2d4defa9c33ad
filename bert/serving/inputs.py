"""The ways in which a request to `/predict` can give its inputs."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from bert.errors import quoted
from bert.inference.predictor import Predictor
from bert.inference.reader import InputRow
from bert.serving.refusal import Refusal
from bert.serving.service import Cutting

Count = Annotated[int, msgspec.Meta(ge=1)]
_Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Columns = dict[str, str | _Whole | float | bool | list[str] | None]
_One = str | _Columns | list[str]


class PredictRequest(Cutting):
    inputs: str | _Columns | list[_One]


class NoParameters(msgspec.Struct, forbid_unknown_fields=True):
    """`/predict` reads none, and `/` does."""


class PlainRequest(PredictRequest):
    parameters: NoParameters | None = None


class Given:
    """A request's rows. With `flat_is_one`, a list of strings is a pair, and not two inputs."""

    def __init__(self, inputs: Any, model: Predictor[Any], flat_is_one: bool) -> None:
        is_list = isinstance(inputs, list)
        is_flat = is_list and bool(inputs) and all(isinstance(each, str) for each in inputs)
        self.is_single = not is_list or (is_flat and flat_is_one)
        if is_flat and flat_is_one and len(inputs) > 1 and model.problem(tuple(inputs)):
            raise Refusal(
                "A list of strings is one pair. For several inputs, give each a list of its own, "
                'as in [["first"], ["second"]].'
            )
        self.rows = [_row(each, model) for each in ([inputs] if self.is_single else inputs)]
        self.inputs = [row.input for row in self.rows]

    def shaped(self, answers: list[Any]) -> Any:
        """One answer for one input, and a list for a list."""
        return answers[0] if self.is_single else answers


def _row(given: _One, model: Predictor[Any]) -> InputRow:
    if isinstance(given, str):
        return InputRow.of_texts(given)
    if isinstance(given, list):
        if model.takes_words:
            return InputRow(None, {}, tuple(given))
        return InputRow.of_texts(given[0] if len(given) == 1 else tuple(given))
    names = model.columns
    usual = next((name for name in model.usual_columns if name in given), None)
    if usual and model.takes_words and isinstance(words := given[usual], list):
        return InputRow(None, dict(given), tuple(words))
    if usual and "text" not in given:
        names = [usual], []
    elif not names[0] or ("text" in given and names[0][0] not in given):
        names = ["text"], ["text_pair"] * ("text_pair" in given and not model.takes_words)
    first, second = (_joined(given, side) for side in names)
    return InputRow(None, dict(given), (first, second) if names[1] else first)


def _joined(given: _Columns, names: Sequence[str]) -> str:
    """Several columns make one text, as in training."""
    for name in names:
        if not isinstance(given.get(name), str):
            raise Refusal(f"An input has no string under {quoted(name)}.")
    return " ".join(str(given[name]) for name in names if given[name])
