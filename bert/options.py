"""Options are frozen dataclasses. Each field holds its default and help once, and is a flag."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, dataclass_transform

from bert.errors import UserError


def option(
    *,
    help: str,
    default: Any = dataclasses.MISSING,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    choices: Sequence[str] = (),
) -> Any:
    """A field. Without a default it is required; `None` leaves it to the model or the data."""
    metadata = {"help": help, "minimum": minimum, "maximum": maximum, "choices": choices}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(option,))
class Options:
    """Subclasses become frozen dataclasses, and combine by inheritance."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value, rules = getattr(self, field.name), field.metadata
            given = f"--{field.name}={value}"
            if value is not None and rules["choices"] and value not in rules["choices"]:
                raise UserError(f"{given}: choose one of {', '.join(rules['choices'])}.")
            if isinstance(value, int | float):
                if not math.isfinite(value):
                    raise UserError(f"{given}: the value must be a finite number.")
                if value < rules["minimum"]:
                    raise UserError(f"{given}: the value must be at least {rules['minimum']}.")
                if value > rules["maximum"]:
                    raise UserError(f"{given}: the value must be at most {rules['maximum']}.")
