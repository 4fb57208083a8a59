"""Operators and conversions."""

from operator import contains as _contains
from operator import index as _index
from typing import Any

from firesteel._prelude.basics import (
    Arguments,
    Function,
    call_natively,
    can_iterate,
    is_subtype,
    special,
    type_name,
)


def first_implemented(attempts: Arguments, otherwise: Any) -> Any:
    for method, owner, other in attempts:
        result = method(owner, other)
        if result is not NotImplemented:
            return result
    if type(otherwise) is str:
        raise TypeError(otherwise)
    left, right, wants_equal = otherwise
    return (left is right) is wants_equal


def not_equal(left: Any, right: Any, /) -> Any:
    equal = special(left, "__eq__")(right)
    return equal if equal is NotImplemented else not equal


def negation(value: Any, /) -> bool:
    return not value


def contains_by_method(container: Any, value: Any) -> bool:
    return bool(special(container, "__contains__")(value))


def contains_by_iteration(container: Any, value: Any) -> bool:
    if not can_iterate(container):
        call_natively(_contains, (container, value), {})
    for item in container:
        if item is value or item == value:
            return True
    return False


def truth_by_method(value: Any) -> Any:
    result = special(value, "__bool__")()
    if type(result) is not bool:
        raise TypeError(f"__bool__ should return bool, returned {type_name(type(result))}")
    return result


def truth_by_length(value: Any) -> bool:
    return len(value) > 0


def length_by_method(value: Any) -> int:
    length = _index(special(value, "__len__")())
    if length < 0:
        raise ValueError("__len__() should return >= 0")
    return length


def hash_by_method(value: Any) -> int:
    result = special(value, "__hash__")()
    if not is_subtype(type(result), int):
        raise TypeError("__hash__ method should return an integer")
    return result if -(2**63) <= result < 2**63 and result != -1 else hash(result)


def convert(method: Function, arguments: Arguments, kind: type, name: str) -> Any:
    result = method(*arguments)
    if is_subtype(type(result), kind):
        return result
    got = type_name(type(result))
    if name == "__format__":
        raise TypeError(f"__format__ must return a str, not {got}")
    if kind is float:
        name = f"{type_name(type(arguments[0]))}.{name}"
    raise TypeError(
        f"{name} returned non-{'string' if kind is str else kind.__name__} (type {got})"
    )


def join_strings(parts: Arguments) -> str:
    return "".join(parts)
