"""Lets an exporter trace the one model, with another format's operators for some of its steps."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Function = Callable[..., Any]

_stand_ins = contextvars.ContextVar[Mapping[Function, Function]]("stand_ins")


def replaceable(function: Function) -> Function:
    @functools.wraps(function)
    def call(*inputs: Any, **constants: Any) -> Any:
        return _stand_ins.get({}).get(call, function)(*inputs, **constants)

    return call


@contextlib.contextmanager
def replacing(stand_ins: Mapping[Function, Function]) -> Iterator[None]:
    """Each key is a `replaceable` function, and its value is called in its place."""
    token = _stand_ins.set(stand_ins)
    try:
        yield
    finally:
        _stand_ins.reset(token)
