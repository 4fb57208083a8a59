"""Tuples, lists and unpacking."""

from operator import eq as _eq
from operator import ne as _ne
from typing import Any

from firesteel._prelude.consumers import sorted_list
from firesteel._prelude.primitives import (
    MISSING,
    PYTHON,
    Arguments,
    Function,
    call_natively,
    can_iterate,
    is_subtype,
    raw_items,
    type_name,
)


def list_of(source: Any) -> list[Any]:
    return [item for item in source]  # noqa: C416


def tuple_of(source: Any) -> Arguments:
    return tuple(list_of(source))


def new_tuple(kind: Any, source: Any) -> Any:
    return tuple.__new__(kind, tuple(source))


def extend_list(items: list[Any], source: Any) -> None:
    for item in source:
        list.append(items, item)


def extend_display(items: list[Any], source: Any) -> None:
    if not can_iterate(source):
        raise TypeError(f"Value after * must be an iterable, not {type_name(type(source))}")
    extend_list(items, source)


def extend_in_place(items: list[Any], source: Any, /) -> list[Any]:
    list.extend(items, source)
    return items


def initialize_list(items: list[Any], source: Any = (), /) -> None:
    list.clear(items)
    list.extend(items, source)


def assign_slice(items: list[Any], bounds: slice, source: Any) -> None:
    assign = list.__setitem__
    if can_iterate(source):
        assign(items, bounds, tuple(source))
    else:
        call_natively(assign, (items, bounds, source), {})


def sort_list(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    list.__setitem__(items, slice(None), sorted_list(raw_items(items), key=key, reverse=reverse))


def _find(sequence: Any, value: Any, bounds: slice) -> int:
    items = raw_items(sequence)
    for position in range(len(items))[bounds]:
        if items[position] is value or items[position] == value:
            return position
    return -1


def sequence_contains(sequence: Any, value: Any, /) -> bool:
    return _find(sequence, value, slice(None)) >= 0


def sequence_index(sequence: Any, value: Any, start: int = 0, stop: Any = None, /) -> int:
    position = _find(sequence, value, slice(start, stop))
    if position >= 0:
        return position
    if not is_subtype(type(sequence), list):
        raise ValueError("tuple.index(x): x not in tuple")
    raise ValueError(
        "list.index(x): x not in list" if PYTHON >= 14 else f"{value!r} is not in list"
    )


def sequence_count(sequence: Any, value: Any, /) -> int:
    return len([item for item in raw_items(sequence) if item is value or item == value])


def remove_from_list(items: list[Any], value: Any, /) -> None:
    position = _find(items, value, slice(None))
    if position < 0:
        raise ValueError("list.remove(x): x not in list")
    list.__delitem__(items, position)


def compare_sequences(left: Any, right: Any, compare: Function) -> Any:
    is_equality = compare is _eq or compare is _ne
    skips_items = is_equality and is_subtype(type(left), list)
    left, right = raw_items(left), raw_items(right)
    for a, b in () if skips_items and len(left) != len(right) else zip(left, right):  # noqa: B905
        if not (a is b or a == b):
            return compare is _ne if is_equality else compare(a, b)
    return compare(len(left), len(right))


def _take(source: Any, count: int, expected: str) -> tuple[list[Any], Any]:
    if not can_iterate(source):
        raise TypeError(f"cannot unpack non-iterable {type_name(type(source))} object")
    iterator, items = iter(source), []
    for got in range(count):
        item = next(iterator, MISSING)
        if item is MISSING:
            raise ValueError(f"not enough values to unpack (expected {expected}, got {got})")
        items.append(item)
    return items, iterator


def unpack(source: Any, count: int) -> Arguments:
    items, iterator = _take(source, count, str(count))
    if next(iterator, MISSING) is not MISSING:
        got = f", got {len(source)}" if PYTHON >= 14 and type(source) in (list, tuple, dict) else ""
        raise ValueError(f"too many values to unpack (expected {count}{got})")
    return tuple(items)


def unpack_starred(source: Any, before: int, after: int) -> Arguments:
    expected = f"at least {before + after}"
    items, iterator = _take(source, before, expected)
    rest = list(iterator)
    if len(rest) < after:
        got = before + len(rest)
        raise ValueError(f"not enough values to unpack (expected {expected}, got {got})")
    return (*items, rest[: len(rest) - after], *rest[len(rest) - after :])
