"""Options are frozen dataclasses. Each field holds its default and help once, and is a flag.

No flag is ignored in silence. One that cannot apply is refused. One that waits for a switch which
is off, as --learning_rate waits for --do_train, is named in a warning, since scripts keep one list
of flags and turn the switches.
"""

import collections
import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any, Self, dataclass_transform

from bert.errors import UserError

logger = logging.getLogger(__name__)


def option(
    *,
    help: str,
    default: Any = dataclasses.MISSING,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    choices: Sequence[str] = (),
    used_by: str = "",
) -> Any:
    """A field. Without a default it is required; `None` leaves it to the model or the data.

    `used_by` names the switches, with spaces, of which one must be on for the flag to matter.
    """
    rules = {"minimum": minimum, "maximum": maximum, "choices": choices, "used_by": used_by.split()}
    return dataclasses.field(default=default, metadata={"help": help, **rules})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(option,))
class Options:
    """Subclasses become frozen dataclasses."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, field in self.fields().items():
            value, rules = getattr(self, name), field.metadata
            given = f"--{name}={value}"
            if value is not None and rules["choices"] and value not in rules["choices"]:
                raise UserError(f"{given}: choose one of {', '.join(rules['choices'])}.")
            if isinstance(value, int | float):
                if not math.isfinite(value):
                    raise UserError(f"{given}: the value must be a finite number.")
                if value < rules["minimum"]:
                    raise UserError(f"{given}: the value must be at least {rules['minimum']}.")
                if value > rules["maximum"]:
                    raise UserError(f"{given}: the value must be at most {rules['maximum']}.")

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]

    @classmethod
    def flag(cls, name: str) -> Any:
        """This field, for another class that has the same flag."""
        field = cls.fields()[name]
        return dataclasses.field(default=field.default, metadata=field.metadata)

    @classmethod
    def saved_flag(cls, name: str) -> Any:
        """As `flag`, but None by default, so that a saved model's value can fill it."""
        field = cls.fields()[name]
        text = f"{field.metadata['help']} As the model was saved, or {field.default}."
        return dataclasses.field(default=None, metadata={**field.metadata, "help": text})

    @classmethod
    def taken_from(cls, other: "Options", **changes: Any) -> Self:
        """With the values of the flags that `other` has too."""
        return cls(**{n: value for n, value in vars(other).items() if n in cls.fields()} | changes)

    def given(self) -> dict[str, Any]:
        """The values that differ from their defaults."""
        fields = self.fields()
        return {name: value for name, value in vars(self).items() if value != fields[name].default}

    def check(self) -> None:
        """Refuses flags that don't go together. It reads no file. Subclasses add their rules."""

    def refuse(self, names: str, reason: str) -> None:
        """If any of these flags is given. `reason` continues the sentence that the flag starts."""
        for name in filter(self.given().__contains__, names.split()):
            raise UserError(f"--{name} {reason}")

    def require(self, name: str, needed: str) -> None:
        if getattr(self, name) and not getattr(self, needed):
            raise UserError(f"--{name} needs --{needed}.")

    def switches_of(self, name: str) -> list[str]:
        """Those of this command that put a flag to use. With none, it is always in use."""
        fields = self.fields()
        return [switch for switch in fields[name].metadata["used_by"] if switch in fields]

    def warn_of_idle_flags(self) -> None:
        idle = collections.defaultdict(list)
        for name in self.given():
            switches = self.switches_of(name)
            if switches and not any(getattr(self, switch) for switch in switches):
                idle[" or --".join(switches)].append(f"--{name}")
        for switch, names in idle.items():
            logger.warning(f"Not used without --{switch}: {', '.join(names)}.")


class InputOptions(Options):
    encoding: str = option(default="utf-8", help="The encoding of input files, such as cp1252.")
