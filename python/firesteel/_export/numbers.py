"""Python's arithmetic, on numbers that come from symbolic sizes."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import SymBool, SymFloat, SymInt, Tensor

SYMBOLS = (SymInt, SymFloat, SymBool)
negated: Callable[[SymBool], SymBool] = torch.sym_not


class AsRecorded:
    """A result that has no symbolic form. To use it fixes the symbols that it came from."""

    def __init__(self, value: Any, operands: Any) -> None:
        self.value, self.symbols = value, symbols_in(operands)


class Range(AsRecorded):
    """A loop asks for no more than these three."""

    def __init__(self, value: range, operands: list[Any]) -> None:
        super().__init__(value, operands)
        self.start, self.stop, self.step = [*[0] * (len(operands) == 1), *operands, 1][:3]


def parts_of(value: Any) -> Any:
    """Nothing for what is no container."""
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, dict):
        return [*value.values()]
    return value if isinstance(value, tuple | list) else ()


def holds(value: Any, kinds: Any) -> bool:
    return isinstance(value, kinds) or any(holds(part, kinds) for part in parts_of(value))


def symbols_in(value: Any) -> list[Any]:
    if isinstance(value, AsRecorded):
        return value.symbols
    if isinstance(value, SYMBOLS):
        return [value]
    return [symbol for part in parts_of(value) for symbol in symbols_in(part)]


def _extreme(of_two: Any) -> Callable[..., Any]:
    return lambda first, *rest: functools.reduce(of_two, (first, *rest) if rest else first)


# Python's own would ask for the number's value.
_ON_SYMBOLS: dict[Any, Callable[..., Any]] = {
    int: torch.sym_int,
    float: torch.sym_float,
    operator.index: torch.sym_int,
    bool: lambda x: x if isinstance(x, SymBool) else x != 0,
    operator.not_: lambda x: negated(x) if isinstance(x, SymBool) else x == 0,
    math.sqrt: torch.sym_sqrt,
    min: _extreme(torch.sym_min),
    max: _extreme(torch.sym_max),
    torch.Size.numel: math.prod,
}


def on_symbols(callee: Any, arguments: list[Any]) -> Any:
    """What to call in place of `callee`."""
    owner = getattr(callee, "__objclass__", None)
    if owner is torch._C.TensorBase and callee.__name__ == "tolist":
        return lambda x: x.tolist()
    if not symbols_in(arguments):
        return callee
    if owner in (int, float, bool):
        return getattr(operator, callee.__name__, None) or (
            lambda first, *rest: getattr(first, callee.__name__)(*rest)
        )
    return _ON_SYMBOLS.get(callee, callee)


def compute(callee: Any, arguments: list[Any], keywords: dict[str, Any], seen: Any) -> Any:
    """`seen` is the recording's result."""
    operands = [arguments, keywords]
    if callee is range:
        return Range(seen, arguments)
    if callee is getattr and isinstance(arguments[0], Range):
        return getattr(*arguments)
    if holds(operands, Tensor):
        return on_symbols(callee, arguments)(*arguments, **keywords)
    # Text, for one, would have a symbol's name in it.
    if _is_of_numbers(seen) and not holds(operands, AsRecorded):
        with contextlib.suppress(TypeError, AttributeError):
            return on_symbols(callee, arguments)(*arguments, **keywords)
    return AsRecorded(seen, operands) if symbols_in(operands) else seen


def _is_of_numbers(value: Any) -> bool:
    if isinstance(value, tuple | list | slice):
        return all(map(_is_of_numbers, parts_of(value)))
    return type(value) in (int, float, bool) or value is None or value is ...
