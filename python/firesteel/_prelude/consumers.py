"""Built-ins that consume an iterable."""

from operator import gt as _gt
from operator import index as _index
from operator import lt as _lt
from typing import Any

from firesteel._prelude.primitives import (
    MISSING,
    Arguments,
    Function,
    call_natively,
    can_iterate,
    is_plain,
)

_NUMBERS = frozenset((bool, int, float, complex))


def any_of(source: Any, /) -> bool:
    for item in source:
        if item:
            return True
    return False


def all_of(source: Any, /) -> bool:
    for item in source:
        if not item:
            return False
    return True


def sum_of(source: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes, bytearray)):
        return call_natively(sum, (source, start), {})
    # CPython adds a leading run of numbers in its own way, with less rounding.
    numbers: list[Any] | None = [] if type(start) in _NUMBERS else None
    for item in source:
        if numbers is not None and type(item) in _NUMBERS:
            numbers.append(item)
        else:
            start, numbers = (sum(numbers, start) if numbers else start) + item, None
    return sum(numbers, start) if numbers else start


def reduce(function: Function, source: Any, total: Any = MISSING, /) -> Any:
    if not can_iterate(source):
        raise TypeError("reduce() arg 2 must support iteration")
    for item in source:
        total = item if total is MISSING else function(total, item)
    if total is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def _extreme(builtin: Function, beats: Function, values: Any, key: Any, default: Any) -> Any:
    if not values or (len(values) > 1 and default is not MISSING):
        return call_natively(builtin, values, {} if default is MISSING else {"default": default})
    best, best_key = default, MISSING
    for item in values if len(values) > 1 else values[0]:
        item_key = item if key is None else key(item)
        if best_key is MISSING:
            best, best_key = item, item_key
        elif key is None and type(item) in (int, float) and type(best) in (int, float):
            # One computation serves every outcome, where a comparison would be a branch.
            best = best_key = builtin(best, item)
        elif beats(item_key, best_key):
            best, best_key = item, item_key
    return builtin(()) if best is MISSING else best


def least(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme(min, _lt, values, key, default)


def greatest(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme(max, _gt, values, key, default)


def sort_order(keys: Arguments) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)


def _inserted_in_order(keys: Arguments) -> list[int]:
    order: list[int] = []
    for position, key in enumerate(keys):
        low, high = 0, position
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if key < keys[order[middle]] else (middle + 1, high)
        order.insert(low, position)
    return order


def sorted_list(source: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(source)
    keys = tuple(items if key is None else [key(item) for item in items])
    step = -1 if _index(reverse) else 1
    items, keys = items[::step], keys[::step]
    order = sort_order(keys) if is_plain(keys) else _inserted_in_order(keys)
    return [items[position] for position in order[::step]]
