"""Reads a pickle as plain data. Nothing that it names is imported or called.

The standard unpickler is not used, even with a list of allowed names: it allocates what the file
asks for, hashes any key, and sets attributes on whatever the file has been given.
"""

import pickletools
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from bert.errors import quoted

_LITERALS = {
    *("BININT", "BININT1", "BININT2", "INT", "LONG", "LONG1", "BINFLOAT", "NONE"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class RefusedError(Exception):
    """Says what the pickle asks for, beyond plain data and the allowed names."""


def read_pickle(file: BinaryIO, names: Mapping[str, Any], stored: Callable[..., Any]) -> Any:
    """`names` has our stand-in for each allowed name, and `stored` resolves a persistent id."""
    stack: list[Any] = []
    below: list[list[Any]] = []  # the stacks that marks have put aside
    memo: dict[Any, Any] = {}

    def taken(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    for opcode, argument, _ in pickletools.genops(file):
        match op := opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if op in _LITERALS:
                stack.append(argument)
            case _ if op in _TUPLES:
                stack.append(tuple(taken(_TUPLES[op])))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(op == "NEWTRUE")
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if op == "EMPTY_DICT" else [])
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if op == "MEMOIZE" else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "MARK":
                below.append(stack)
                stack = []
            case "TUPLE":
                items, stack = stack, below.pop()
                stack.append(tuple(items))
            case "APPEND" | "APPENDS":
                items, stack = (taken(1), stack) if op == "APPEND" else (stack, below.pop())
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items, stack = (taken(2), stack) if op == "SETITEM" else (stack, below.pop())
                dict.update(stack[-1], as_dict(zip(items[::2], items[1::2], strict=True)))
            case "GLOBAL" | "STACK_GLOBAL":
                name = ".".join(str(argument).split(" ") if op == "GLOBAL" else taken(2))
                if name not in names:
                    raise RefusedError(f"names {quoted(name)}")
                stack.append(names[name])
            case "REDUCE":
                function, arguments = taken(2)
                stack.append(function(*arguments))
            case "BUILD" if isinstance(stack[-2], dict):
                stack.pop()  # a state dict's attributes, which hold only version numbers
            case "BINPERSID":
                stack.append(stored(*stack.pop()))
            case _:
                raise RefusedError(f"uses the pickle instruction {op}")
    (result,) = stack
    return result


def as_dict(pairs: Any) -> dict[str, Any]:
    """With text keys only: hashing nested tuples can take any time, or overflow the stack."""
    result = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise RefusedError(f"has a key of type {type(key).__name__}")
        result[key] = value
    return result
