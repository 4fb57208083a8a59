"""The iteration protocol, and the built-in adapters.

An advance takes the default of its `next`, or RAISE, with which a source's StopIteration passes.
"""

from itertools import repeat as _repeat
from operator import index as _index
from typing import Any

from firesteel._prelude.basics import (
    MISSING,
    RAISE,
    Arguments,
    Function,
    adapter,
    is_virtual,
    iterator_with_state,
    set_index,
    special,
    type_name,
)

_SequenceIterator = type(iter(type("Indexed", (), {"__getitem__": None})()))


def pull(iterator: Any, default: Any) -> Any:
    """The next item. At the end MISSING, unless that is to raise."""
    return next(iterator) if default is RAISE else next(iterator, MISSING)


def end(default: Any) -> Any:
    if default is RAISE:
        raise StopIteration
    return default


def going_on(iterator: Any) -> Any:
    """The same items, from something whose `__iter__` does nothing."""
    return map(next, _repeat(iterator))


def iterate(source: Any) -> Any:
    return going_on(iter(source))


def build_iterator(state: Any) -> Any:
    return state.real()


def next_with_state(iterator: Any, state: Any, default: Any) -> Any:
    try:
        return state.advance(iterator, default)
    except StopIteration:
        if default is RAISE:
            raise
        return default


def iterate_by_method(source: Any) -> Any:
    iterator = special(source, "__iter__")()
    if special(iterator, "__next__") is MISSING:
        raise TypeError(f"iter() returned non-iterator of type '{type_name(type(iterator))}'")
    return iterator


class _ByIndex:
    def __init__(self, source: Any, index: int, stride: int) -> None:
        self.source, self.index, self.stride = source, index, stride

    def advance(self, iterator: Any, default: Any) -> Any:
        index = self.index
        if index < 0:
            return end(default)
        try:
            item = self.source[index]
        except (IndexError, StopIteration):
            self._move(iterator, -1)
            return end(default)
        except BaseException:
            self._move(iterator, index if self.stride > 0 else -1)
            raise
        self._move(iterator, index + self.stride)
        return item

    def _move(self, iterator: Any, index: int) -> None:
        self.index = index
        if not is_virtual(iterator) and (index >= 0 or self.stride < 0):
            iterator.__setstate__(index)

    def real(self) -> Any:
        iterator: Any
        if self.stride < 0:
            iterator = reversed(self.source)
        else:
            iterator = iter(self.source if self.index >= 0 else _Empty())
        iterator.__setstate__(self.index)
        return iterator


class _Empty:
    def __getitem__(self, index: int) -> Any:
        raise IndexError


def iterate_by_index(source: Any) -> Any:
    return iterator_with_state(_SequenceIterator, _ByIndex(source, 0, 1))


def reverse_by_index(source: Any) -> Any:
    return iterator_with_state(reversed, _ByIndex(source, len(source) - 1, -1))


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
    return adapter(enumerate, iterate(iterable), start)


def next_enumerated(enumeration: Any, iterator: Any, index: int, default: Any) -> Any:
    # In advance, because the source may make a real call that gets to see the enumeration.
    set_index(enumeration, index + 1)
    item = MISSING
    try:
        item = next(iterator) if default is RAISE else next(iterator, MISSING)
    finally:
        if item is MISSING:
            set_index(enumeration, index)
    return default if item is MISSING else (index, item)


def new_zip(*iterables: Any, strict: bool = False) -> Any:
    iterators = [iterate(iterable) for iterable in iterables]
    return adapter(zip, *iterators, strict=True) if strict else adapter(zip, *iterators)


def _uneven_zip(position: int, comparison: str) -> ValueError:
    others = "argument 1" if position == 1 else f"arguments 1-{position}"
    return ValueError(f"zip() argument {position + 1} is {comparison} than {others}")


def next_zipped(iterators: Arguments, strict: bool, default: Any) -> Any:
    items = []
    passes_stop = default is RAISE and not strict
    for iterator in iterators:
        item = next(iterator) if passes_stop else next(iterator, MISSING)
        if item is MISSING:
            break
        items.append(item)
    else:
        return tuple(items) if items else end(default)
    if strict and items:
        raise _uneven_zip(len(items), "shorter")
    for position in range(1, len(iterators) if strict else 0):
        if next(iterators[position], MISSING) is not MISSING:
            raise _uneven_zip(position, "longer")
    return end(default)


def new_map(function: Function, first: Any, /, *others: Any) -> Any:
    return adapter(map, function, iterate(first), *[iterate(other) for other in others])


def next_mapped(function: Function, iterators: Arguments, default: Any) -> Any:
    items = next_zipped(iterators, False, RAISE if default is RAISE else MISSING)
    try:
        return default if items is MISSING else function(*items)
    except StopIteration:
        if default is RAISE:
            raise
        return default


def new_filter(test: Function | None, source: Any, /) -> Any:
    return adapter(filter, test, iterate(source))


def next_filtered(test: Function | None, iterator: Any, default: Any) -> Any:
    try:
        while (item := pull(iterator, default)) is not MISSING:
            if item if test is None else test(item):
                return item
    except StopIteration:
        if default is RAISE:
            raise
    return default
