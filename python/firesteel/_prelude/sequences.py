"""Tuples, lists and unpacking."""

from operator import eq as _eq
from operator import index as _index
from operator import ne as _ne
from sys import maxsize as _maxsize
from typing import Any

from firesteel._prelude.basics import (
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
from firesteel._prelude.consumers import as_flag, sort_in_place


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
    reverse, taken = as_flag(reverse), list(raw_items(items))
    # The list is empty while it is being sorted.
    list.clear(items)
    try:
        sort_in_place(taken, key, reverse)
    finally:
        was_modified = list.__len__(items) > 0
        list.__setitem__(items, slice(None), taken)
    if was_modified:
        raise ValueError("list modified during sort")


def _from_start(index: int, length: int) -> int:
    return max(index + length, 0) if index < 0 else index


def _find(sequence: Any, value: Any, bounds: Arguments | None = None) -> int:
    # A comparison may change a list, so each item is read when its turn comes.
    kind: Any = list if is_subtype(type(sequence), list) else tuple
    position, stop = 0, _maxsize
    if bounds is not None:
        position, stop = (_from_start(_index(each), kind.__len__(sequence)) for each in bounds)
    while position < stop and position < kind.__len__(sequence):
        item = kind.__getitem__(sequence, position)
        if item is value or item == value:
            return position
        position += 1
    return -1


def sequence_contains(sequence: Any, value: Any, /) -> bool:
    return _find(sequence, value) >= 0


def sequence_index(sequence: Any, value: Any, start: Any = 0, stop: Any = _maxsize, /) -> int:
    if not hasattr(start, "__index__") or not hasattr(stop, "__index__"):
        call_natively(tuple.index, ((), value, start, stop), {})
    position = _find(sequence, value, (start, stop))
    if position >= 0:
        return position
    if not is_subtype(type(sequence), list):
        raise ValueError("tuple.index(x): x not in tuple")
    raise ValueError(
        "list.index(x): x not in list" if PYTHON >= 14 else f"{value!r} is not in list"
    )


def sequence_count(sequence: Any, value: Any, /) -> int:
    items = (list if is_subtype(type(sequence), list) else tuple).__iter__(sequence)
    return len([item for item in items if item is value or item == value])


def remove_from_list(items: list[Any], value: Any, /) -> None:
    position = _find(items, value)
    if position < 0:
        raise ValueError("list.remove(x): x not in list")
    list.__delitem__(items, slice(position, position + 1))


def compare_sequences(left: Any, right: Any, compare: Function) -> Any:
    is_equality = compare is _eq or compare is _ne
    kind: Any = list if is_subtype(type(left), list) else tuple
    length, item_at = kind.__len__, kind.__getitem__
    if is_equality and kind is list and length(left) != length(right):
        return compare is _ne
    position, differs = 0, False
    # A comparison may change a list, so the lengths are read again after each.
    while position < length(left) and position < length(right):
        a, b = item_at(left, position), item_at(right, position)
        if differs:
            return compare is _ne if is_equality else compare(a, b)
        differs = not (a is b or a == b)
        position += not differs
    return compare(length(left), length(right))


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
