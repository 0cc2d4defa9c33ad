"""What a model was trained to do."""

import dataclasses
from typing import Annotated, Any, Generic, Self, TypeVar

import msgspec

from bert.errors import UserError

Count = Annotated[int, msgspec.Meta(gt=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a task stores with its model, as JSON. Each task adds its own fields."""

    max_seq_length: Count = 0  # 0 where the model's files don't say
    train_seq_length: Count = 0  # where only the training rows were cut shorter
    decoding: dict[str, Any] = {}  # flags such as beam_size, where a predictor was saved with them
    teacher: str = ""  # the fingerprint of the model that it learnt from

    @property
    def train_length(self) -> int:
        return self.train_seq_length or self.max_seq_length


S = TypeVar("S")
Typed = TypeVar("Typed", bound=Settings)


@dataclasses.dataclass(frozen=True)
class Head(Generic[S]):
    """Its settings are JSON when it comes from a model's files, until a task makes it `typed`."""

    kind: str  # which task
    labels: tuple[str, ...] = ()  # empty when the files don't say
    problem_type: str | None = None  # a classifier's: "single_label", "multi_label", "regression"
    settings: S = dataclasses.field(default_factory=dict)  # type: ignore[assignment]

    def typed(self, settings_class: type[Typed]) -> "Head[Typed]":
        try:
            settings = msgspec.convert(self.stored().settings, settings_class)
        except msgspec.ValidationError as error:  # they may have been edited, or be a stranger's
            raise UserError(
                f"The model's settings are not valid: {error}. Correct them, or copy it again."
            ) from None
        return Head(self.kind, self.labels, self.problem_type, settings)

    def stored(self) -> "Head[dict[str, Any]]":
        return Head(self.kind, self.labels, self.problem_type, msgspec.to_builtins(self.settings))

    def with_settings(self, **changes: Any) -> Self:
        settings: Any = self.settings
        return dataclasses.replace(self, settings=msgspec.structs.replace(settings, **changes))
