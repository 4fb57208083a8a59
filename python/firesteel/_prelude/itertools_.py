"""The iterators of itertools, as generators inside a `chain`."""

import itertools
from collections.abc import Iterator
from itertools import chain as _chain
from itertools import count as _count
from itertools import islice as _islice
from operator import add as _add
from typing import Any

from firesteel._prelude.primitives import MISSING, Arguments, Function, adapter, call_natively


def _flattened(sources: Any) -> Iterator[Any]:
    for source in sources:
        for item in source:  # noqa: UP028 (`yield from` would close the source with us)
            yield item


def chain(*sources: Any) -> Any:
    return adapter(_chain, _flattened(sources))


def chain_from_iterable(kind: Any, sources: Any, /) -> Any:
    return adapter(_chain, _flattened(iter(sources)))


def _sliced(iterator: Any, wanted: int, stop: int | None, step: int) -> Iterator[Any]:
    taken = 0
    while taken < wanted or stop is None or taken < stop:
        item = next(iterator, MISSING)
        if item is MISSING:
            return
        taken += 1
        if taken > wanted:
            wanted = wanted + step if stop is None else min(wanted + step, stop)
            yield item


def islice(source: Any, first: Any, /, *rest: Any) -> Any:
    bounds = slice(first, *rest[:2])
    numbers = [n for n in (bounds.start, bounds.stop, bounds.step) if n is not None]
    if len(rest) > 2 or bounds.step == 0 or any(type(n) is not int or n < 0 for n in numbers):
        return call_natively(_islice, (source, first, *rest), {})
    return adapter(_chain, _sliced(iter(source), bounds.start or 0, bounds.stop, bounds.step or 1))


def _combinations(pools: Arguments) -> Iterator[Arguments]:
    if not pools:
        yield ()
        return
    for head in _combinations(pools[:-1]):
        for item in pools[-1]:
            yield (*head, item)


def product(*sources: Any, repeat: int = 1) -> Any:
    if repeat < 0:
        raise ValueError("repeat argument cannot be negative")
    return adapter(_chain, _combinations(tuple([tuple(source) for source in sources]) * repeat))


def _repeated(value: Any, times: Any) -> Iterator[Any]:
    while times is MISSING:
        yield value
    for _ in times:
        yield value


def repeat(object: Any, times: int = MISSING) -> Any:  # noqa: A002
    return adapter(_chain, _repeated(object, times if times is MISSING else range(times)))


def _accumulated(iterator: Any, function: Function, total: Any) -> Iterator[Any]:
    if total is not MISSING:
        yield total
    for item in iterator:
        total = item if total is MISSING else function(total, item)
        yield total


def accumulate(iterable: Any, func: Function | None = None, *, initial: Any = None) -> Any:
    first = MISSING if initial is None else initial
    return adapter(_chain, _accumulated(iter(iterable), _add if func is None else func, first))


def _pairs(iterator: Any) -> Iterator[Arguments]:
    previous = MISSING
    for item in iterator:
        if previous is not MISSING:
            yield previous, item
        previous = item


def pairwise(source: Any, /) -> Any:
    return adapter(_chain, _pairs(iter(source)))


def _padded(iterators: list[Any], filler: Any) -> Iterator[Arguments]:
    running = len(iterators)
    while running:
        items = []
        for position, iterator in enumerate(iterators):
            item = filler if iterator is None else next(iterator, MISSING)
            if item is MISSING:
                iterators[position], item, running = None, filler, running - 1
                if not running:
                    return
            items.append(item)
        yield tuple(items)


def zip_longest(*sources: Any, fillvalue: Any = None) -> Any:
    return adapter(_chain, _padded([iter(source) for source in sources], fillvalue))


def _counted(number: Any, step: Any) -> Iterator[Any]:
    while True:
        yield number
        number = number + step


def count(start: Any = 0, step: Any = 1) -> Any:
    if type(start) not in (int, float) or type(step) not in (int, float):
        return call_natively(_count, (start, step), {})
    return adapter(_chain, _counted(start, step))


def _cycled(iterator: Any) -> Iterator[Any]:
    seen = []
    for item in iterator:
        seen.append(item)
        yield item
    while seen:
        yield from seen


def cycle(source: Any, /) -> Any:
    return adapter(_chain, _cycled(iter(source)))


def starmap(function: Function, source: Any, /) -> Any:
    return adapter(_chain, (function(*arguments) for arguments in source))


def selections(ordered: bool, size: int, length: int | None) -> Arguments:
    choose: Any = itertools.permutations if ordered else itertools.combinations
    return tuple(choose(range(size), length))


def _selected(ordered: bool, pool: Arguments, length: int | None) -> Any:
    chosen = selections(ordered, len(pool), length)
    return adapter(_chain, (tuple([pool[i] for i in indices]) for indices in chosen))


def combinations(iterable: Any, r: int) -> Any:
    return _selected(False, tuple(iterable), r)


def permutations(iterable: Any, r: int | None = None) -> Any:
    return _selected(True, tuple(iterable), r)
