"""The iterators of itertools. Each has a state that can be advanced, or built as the real thing.

A source may make a real call in the middle of an advance, and the iterator be built for it. The
real one reads `given` before its source, so the advance puts its item there and lets that finish.
"""

import itertools as _real
from math import comb as _comb
from math import perm as _perm
from math import prod as _prod
from sys import maxsize as _maxsize
from typing import Any

from firesteel._prelude.basics import (
    MISSING,
    RAISE,
    Arguments,
    Function,
    call_natively,
    is_virtual,
    iterator_with_state,
)
from firesteel._prelude.iterators import end, iterate, pull

# The program may patch the module.
_chain, _islice, _accumulate = _real.chain, _real.islice, _real.accumulate
_pairwise, _cycle, _zip_longest = _real.pairwise, _real.cycle, _real.zip_longest
_starmap, _repeat, _count = _real.starmap, _real.repeat, _real.count
_product, _combinations, _permutations = _real.product, _real.combinations, _real.permutations


def _advanced(iterator: Any, count: int) -> Any:
    next(_islice(iterator, count, count), None)
    return iterator


class _Drawing:
    """`source` is None once the iterator has ended for good."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.given: list[Any] = []  # An iterator for each.

    def after(self, *first: Any) -> Any:
        """The source for a real iterator. Whatever the source raises passes, and ends nothing."""
        rest = () if self.source is None else _repeat(self.source)
        return map(next, _chain(_repeat(iter(first), len(first)), self.given, rest))

    def pull_or_end(self, iterator: Any, default: Any) -> Any:
        """For those that any error ends."""
        item = MISSING
        try:
            item = pull(iter(()) if self.source is None else self.source, default)
        finally:
            if item is MISSING:
                self.end(iterator)
        return item

    def end(self, iterator: Any) -> None:
        self.source = None
        if not is_virtual(iterator):
            self.given.append(iter(()))
            next(iterator, None)

    def hand_over(self, iterator: Any, items: Arguments, default: Any) -> Any:
        self.given.append(iter(items))
        return next(iterator) if default is RAISE else next(iterator, default)


class _Chain(_Drawing):
    active: Any = None

    def advance(self, iterator: Any, default: Any) -> Any:
        while True:
            if self.active is not None:
                item = next(self.active, MISSING)
                if item is not MISSING:
                    return item
                self.active = None
            if not is_virtual(iterator):
                return next(iterator) if default is RAISE else next(iterator, default)
            part = self.pull_or_end(iterator, default)
            if part is MISSING:
                return default
            try:
                self.active = iterate(part)
            except BaseException:
                self.end(iterator)
                raise
            if not is_virtual(iterator):
                return self.hand_over(iterator, (self.active,), default)

    def real(self) -> Any:
        return _chain.from_iterable(self.after(() if self.active is None else self.active))


def chain(*sources: Any) -> Any:
    return iterator_with_state(_chain, _Chain(iter(sources)))


def chain_from_iterable(kind: Any, sources: Any, /) -> Any:
    if kind is not _chain:
        return call_natively(kind.from_iterable, (sources,), {})
    return iterator_with_state(_chain, _Chain(iterate(sources)))


class _Slice(_Drawing):
    """It has `skip` items to pass over, and `left` to take in all."""

    def __init__(self, source: Any, skip: int, left: int | None, stride: int) -> None:
        _Drawing.__init__(self, source)
        self.skip, self.left, self.stride = skip, left, stride

    def advance(self, iterator: Any, default: Any) -> Any:
        while self.skip > 0 or self.left is None or self.left > 0:
            item = self.pull_or_end(iterator, default)
            if item is MISSING:
                return default
            if not is_virtual(iterator):
                return self.hand_over(iterator, (item,), default)
            if self.left is not None:
                self.left = max(self.left - 1, 0)
            if self.skip == 0:
                self.skip = (
                    self.stride - 1 if self.left is None else min(self.stride - 1, self.left)
                )
                return item
            self.skip -= 1
        self.source = None
        return end(default)

    def real(self) -> Any:
        return _islice(self.after(), self.skip, self.left, self.stride)


def islice(source: Any, first: Any, /, *rest: Any) -> Any:
    bounds = slice(first, *rest[:2])
    numbers = [n for n in (bounds.start, bounds.stop, bounds.step) if n is not None]
    is_odd = any(type(n) is not int or not 0 <= n <= _maxsize for n in numbers)
    if is_odd or len(rest) > 2 or bounds.step == 0:
        return call_natively(_islice, (source, first, *rest), {})
    state = _Slice(iterate(source), bounds.start or 0, bounds.stop, bounds.step or 1)
    return iterator_with_state(_islice, state)


class _Accumulation(_Drawing):
    total = MISSING

    def __init__(self, source: Any, function: Function | None, initial: Any) -> None:
        _Drawing.__init__(self, source)
        self.function, self.initial = function, initial

    def advance(self, iterator: Any, default: Any) -> Any:
        if self.initial is not None:
            self.total, self.initial = self.initial, None
            return self.total
        item = pull(self.source, default)
        if item is MISSING:
            return default
        if self.total is not MISSING and is_virtual(iterator):
            # A real one that is built meanwhile has no total, and takes the first item for it.
            total, self.total = self.total, MISSING
            try:
                item = total + item if self.function is None else self.function(total, item)
            except BaseException:
                self.total = total
                if not is_virtual(iterator):
                    self.hand_over(iterator, (total,), None)
                raise
        if not is_virtual(iterator):
            return self.hand_over(iterator, (item,), default)
        self.total = item
        return item

    def real(self) -> Any:
        if self.total is MISSING:
            return _accumulate(self.after(), self.function, initial=self.initial)
        return _advanced(_accumulate(self.after(self.total), self.function), 1)


def accumulate(iterable: Any, func: Function | None = None, *, initial: Any = None) -> Any:
    return iterator_with_state(_accumulate, _Accumulation(iterate(iterable), func, initial))


class _Pairs(_Drawing):
    previous: Arguments = ()

    def advance(self, iterator: Any, default: Any) -> Any:
        while (item := self.pull_or_end(iterator, default)) is not MISSING:
            if not is_virtual(iterator):
                return self.hand_over(iterator, (item,), default)
            previous, self.previous = self.previous, (item,)
            if previous:
                return previous[0], item
        return default

    def real(self) -> Any:
        return _pairwise(self.after(*self.previous))


def pairwise(source: Any, /) -> Any:
    return iterator_with_state(_pairwise, _Pairs(iterate(source)))


class _Cycle(_Drawing):
    position = 0

    def __init__(self, source: Any) -> None:
        _Drawing.__init__(self, source)
        self.seen: list[Any] = []

    def advance(self, iterator: Any, default: Any) -> Any:
        item = MISSING if self.source is None else next(self.source, MISSING)
        if not is_virtual(iterator):
            return self.hand_over(iterator, () if item is MISSING else (item,), default)
        if item is not MISSING:
            self.seen.append(item)
            return item
        self.source = None
        if not self.seen:
            return end(default)
        position, self.position = self.position, (self.position + 1) % len(self.seen)
        return self.seen[position]

    def real(self) -> Any:
        return _advanced(_cycle(self.after(*self.seen)), len(self.seen) + self.position)


def cycle(source: Any, /) -> Any:
    return iterator_with_state(_cycle, _Cycle(iterate(source)))


class _Padded:
    def __init__(self, sources: list[Any], filler: Any) -> None:
        self.sources, self.filler, self.running = sources, filler, len(sources)

    def advance(self, iterator: Any, default: Any) -> Any:
        items = []
        for position, source in enumerate(self.sources if self.running else ()):
            running = self.running
            try:
                item = self.filler if source is None else next(source, MISSING)
            except BaseException:
                self.running = 0
                raise
            if item is MISSING:
                self.sources[position], item, self.running = None, self.filler, running - 1
                if running == 1:
                    return end(default)
            items.append(item)
        return tuple(items) if items else end(default)

    def real(self) -> Any:
        sources = [() if each is None or not self.running else each for each in self.sources]
        return _zip_longest(*sources, fillvalue=self.filler)


def zip_longest(*sources: Any, fillvalue: Any = None) -> Any:
    state = _Padded([iterate(source) for source in sources], fillvalue)
    return iterator_with_state(_zip_longest, state)


class _Starred:
    def __init__(self, function: Function, source: Any) -> None:
        self.function, self.source = function, source

    def advance(self, iterator: Any, default: Any) -> Any:
        arguments = pull(self.source, default)
        return default if arguments is MISSING else self.function(*tuple(arguments))

    def real(self) -> Any:
        return _starmap(self.function, self.source)


def starmap(function: Function, source: Any, /) -> Any:
    return iterator_with_state(_starmap, _Starred(function, iterate(source)))


class _Repetition:
    def __init__(self, value: Any, left: int | None) -> None:
        self.value, self.left = value, left

    def advance(self, iterator: Any, default: Any) -> Any:
        if self.left == 0:
            return end(default)
        if self.left is not None:
            self.left -= 1
        return self.value

    def real(self) -> Any:
        return _repeat(self.value) if self.left is None else _repeat(self.value, self.left)


def repeat(object: Any, times: int = MISSING) -> Any:  # noqa: A002
    if times is MISSING:
        return iterator_with_state(_repeat, _Repetition(object, None))
    if type(times) is not int or abs(times) > _maxsize:
        return call_natively(_repeat, (object, times), {})
    return iterator_with_state(_repeat, _Repetition(object, max(times, 0)))


class _Counting:
    def __init__(self, number: Any, stride: Any) -> None:
        self.number, self.stride = number, stride

    def advance(self, iterator: Any, default: Any) -> Any:
        number, self.number = self.number, self.number + self.stride
        return number

    def real(self) -> Any:
        return _count(self.number, self.stride)


def count(start: Any = 0, step: Any = 1) -> Any:
    if type(start) not in (int, float) or type(step) not in (int, float):
        return call_natively(_count, (start, step), {})
    return iterator_with_state(_count, _Counting(start, step))


def nth_selection(kind: Any, sizes: Arguments, rank: int) -> Arguments | None:
    """The positions that an iterator takes from pools of these sizes, after `rank` others."""
    free, chosen = list(range(sizes[0] if sizes else 0)), []

    def ways(taken: int) -> int:
        if kind is _product:
            return int(_prod(sizes[taken:]))
        return (_perm if kind is _permutations else _comb)(len(free), len(sizes) - taken)

    if rank >= ways(0):
        return None
    for taken in range(1, len(sizes) + 1):
        if kind is _product:
            position, rank = divmod(rank, ways(taken))
        elif kind is _permutations:
            place, rank = divmod(rank, _perm(len(free) - 1, len(sizes) - taken))
            position = free.pop(place)
        else:
            position = free.pop(0)
            while rank >= ways(taken):
                rank, position = rank - ways(taken), free.pop(0)
        chosen.append(position)
    return tuple(chosen)


class _Selections:
    """It takes one item from each pool."""

    rank = 0

    def __init__(self, kind: Any, pools: Arguments) -> None:
        self.kind, self.pools = kind, pools

    def advance(self, iterator: Any, default: Any) -> Any:
        pools = self.pools
        positions = nth_selection(self.kind, tuple([len(pool) for pool in pools]), self.rank)
        if positions is None:
            return end(default)
        self.rank += 1
        return tuple([pools[i][positions[i]] for i in range(len(pools))])

    def real(self) -> Any:
        pools = self.pools
        arguments = pools if self.kind is _product else (pools[0] if pools else (), len(pools))
        return _advanced(self.kind(*arguments), self.rank)


def _is_count(number: Any) -> bool:
    most_pools = 1000
    return type(number) is int and 0 <= number <= most_pools


def product(*sources: Any, repeat: int = 1) -> Any:
    if not _is_count(repeat):
        return call_natively(_product, sources, {"repeat": repeat})
    pools = tuple([tuple(source) for source in (sources if repeat else ())]) * repeat
    return iterator_with_state(_product, _Selections(_product, pools))


def combinations(iterable: Any, r: int) -> Any:
    if not _is_count(r):
        return call_natively(_combinations, (iterable, r), {})
    return iterator_with_state(_combinations, _Selections(_combinations, (tuple(iterable),) * r))


def permutations(iterable: Any, r: int | None = None) -> Any:
    if r is not None and not _is_count(r):
        return call_natively(_permutations, (iterable, r), {})
    pool = tuple(iterable)
    pools = (pool,) * (len(pool) if r is None else r)
    return iterator_with_state(_permutations, _Selections(_permutations, pools))
