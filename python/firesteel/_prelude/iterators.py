"""The iteration protocol, and the built-in adapters."""

from collections.abc import Iterator
from operator import index as _index
from typing import Any

from firesteel._prelude.primitives import MISSING, Arguments, Function, adapter, special, type_name


def iterate_by_method(source: Any) -> Any:
    iterator = special(source, "__iter__")()
    if special(iterator, "__next__") is MISSING:
        raise TypeError(f"iter() returned non-iterator of type '{type_name(type(iterator))}'")
    return iterator


def _items_at(source: Any, index: int, step: int) -> Iterator[Any]:
    while index >= 0:
        try:
            item = source[index]
        except (IndexError, StopIteration):
            return
        yield item
        index += step


def iterate_by_index(source: Any) -> Any:
    return _items_at(source, 0, 1)


def reverse_by_index(source: Any) -> Any:
    return _items_at(source, len(source) - 1, -1)


def reverse_range(source: range) -> Any:
    return iter(source[::-1])


def next_or_stop(iterator: Any) -> Any:
    item = next(iterator, MISSING)
    if item is MISSING:
        raise StopIteration
    return item


def next_or_default(iterator: Any, default: Any) -> Any:
    try:
        return next(iterator)
    except StopIteration:
        return default


def new_enumerate(iterable: Any, start: int = 0) -> Any:
    start = _index(start)
    return adapter(enumerate, iter(iterable), start)


def next_enumerated(iterator: Any, index: int, default: Any) -> Any:
    item = next(iterator, MISSING)
    return default if item is MISSING else (index, item)


def new_zip(*iterables: Any, strict: bool = False) -> Any:
    iterators = [iter(iterable) for iterable in iterables]
    return adapter(zip, *iterators, strict=True) if strict else adapter(zip, *iterators)


def _uneven_zip(position: int, comparison: str) -> ValueError:
    others = "argument 1" if position == 1 else f"arguments 1-{position}"
    return ValueError(f"zip() argument {position + 1} is {comparison} than {others}")


def next_zipped(iterators: Arguments, strict: bool, default: Any) -> Any:
    items = []
    for iterator in iterators:
        item = next(iterator, MISSING)
        if item is MISSING:
            break
        items.append(item)
    else:
        return tuple(items) if items else default
    if strict and items:
        raise _uneven_zip(len(items), "shorter")
    for position in range(1, len(iterators) if strict else 0):
        if next(iterators[position], MISSING) is not MISSING:
            raise _uneven_zip(position, "longer")
    return default


def new_map(function: Function, first: Any, /, *others: Any) -> Any:
    return adapter(map, function, iter(first), *[iter(other) for other in others])


def next_mapped(function: Function, iterators: Arguments, default: Any) -> Any:
    items = next_zipped(iterators, False, MISSING)
    try:
        return default if items is MISSING else function(*items)
    except StopIteration:
        return default


def new_filter(test: Function | None, source: Any, /) -> Any:
    return adapter(filter, test, iter(source))


def next_filtered(test: Function | None, iterator: Any, default: Any) -> Any:
    while (item := next(iterator, MISSING)) is not MISSING:
        if item if test is None else test(item):
            return item
    return default
