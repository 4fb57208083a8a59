"""Built-ins that consume an iterable."""

from operator import gt as _gt
from operator import index as _index
from operator import lt as _lt
from typing import Any

from firesteel._prelude.basics import (
    MISSING,
    PYTHON,
    Arguments,
    Function,
    call_natively,
    can_iterate,
    is_foldable,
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


def exhaust(source: Any, /) -> None:
    for _ in source:
        pass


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


def next_comparison(count: int, answers: Arguments) -> tuple[Arguments, list[int]]:
    """Which two keys CPython compares after these answers, if any, and the order so far."""
    given, order = iter(answers), list(range(count))

    class Key(int):
        def __lt__(self, other: int) -> bool:
            answer: bool | None = next(given, None)
            if answer is None:
                raise LookupError(int(self), int(other))
            return answer

    try:
        order.sort(key=Key)
    except LookupError as question:
        return question.args, order
    return (), order


def sort_natively(items: list[Any], keys: Arguments) -> None:
    # A list is sorted from its first key on, and keeps what it has reached if a comparison raises.
    following = iter(keys)
    items.sort(key=lambda _: next(following))


def sort_by_keys(items: list[Any], keys: Arguments) -> None:
    order: list[int] = []
    try:
        if is_foldable(keys):
            order = sort_order(keys)
            return
        answers: Arguments = ()
        while True:
            pair, order = next_comparison(len(keys), answers)
            if not pair:
                return
            answers += (bool(keys[pair[0]] < keys[pair[1]]),)
    finally:
        if order:
            items[:] = [items[position] for position in order]


def _deciding_parts(keys: Arguments) -> Arguments:
    """As of a dict's items: where tuples all start with another name, nothing else is compared."""
    if is_foldable(keys):
        return keys
    names = [key[0] for key in keys if type(key) is tuple and key and type(key[0]) is str]
    return tuple(names) if len(set(names)) == len(keys) else keys


def sort_in_place(items: list[Any], key: Any, reverse: Any) -> None:
    keys = _deciding_parts(tuple(items if key is None else [key(item) for item in items]))
    if not reverse:
        return sort_by_keys(items, keys)
    items.reverse()
    try:
        sort_by_keys(items, keys[::-1])
    finally:
        items.reverse()


def as_flag(reverse: Any) -> bool:
    return bool(reverse if PYTHON >= 12 else _index(reverse))


def sorted_list(source: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(source)
    sort_in_place(items, key, as_flag(reverse))
    return items
