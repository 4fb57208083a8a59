"""Instructions and built-ins that take several calls, as Python for the interpreter to inline.

A snapshot can be taken inside any of these, because their state is an ordinary frame. No program
sees those frames. A function whose body is `raise NotImplementedError` exists only as a model in
src/interpreter/models; the others also run for real, inside a generator that has escaped.
"""

from __future__ import annotations

import builtins
import copyreg
import itertools
import operator
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from firesteel._native import write_unraisable

# A program that patches a built-in must not change what the interpreter means by it.
globals()["__builtins__"] = dict(vars(builtins))

MISSING: Any = object()
FUNCTION_NAME = vars(types.FunctionType)["__name__"]
FUNCTION_QUALIFIED_NAME = vars(types.FunctionType)["__qualname__"]

_SEQUENCE_FLAG, _MAPPING_FLAG, _MATCHES_SELF_FLAG = 1 << 5, 1 << 6, 1 << 22
_chain, _islice, _exception = itertools.chain, itertools.islice, sys.exception
_count, _index, _setitem = itertools.count, operator.index, operator.setitem
_add, _eq, _gt, _lt, _ne = operator.add, operator.eq, operator.gt, operator.lt, operator.ne
_new_object = copyreg.__newobj__  # type: ignore[attr-defined]

Function = Callable[..., Any]
Arguments = tuple[Any, ...]

# Questions that only the interpreter can answer.


def special(owner: Any, name: str) -> Any:
    """The special method, bound to its owner, or MISSING."""
    for base in type(owner).__mro__:
        if name in vars(base):
            found = vars(base)[name]
            return found.__get__(owner, type(owner)) if hasattr(type(found), "__get__") else found
    return MISSING


def is_subtype(kind: Any, base: Any) -> bool:
    """Whether `base` is in the MRO of `kind`. False for what is no class."""
    return False


def type_name(kind: type) -> str:
    raise NotImplementedError


def is_plain(*values: Any) -> bool:
    """Whether a pure call on these can be folded."""
    raise NotImplementedError


def can_iterate(value: Any) -> bool:
    raise NotImplementedError


def raw_items(sequence: Any) -> Arguments:
    raise NotImplementedError


def copy_entries(target: Any, source: Any) -> bool:
    """Copy a plain dict's entries. False, with nothing done, for any other source."""
    raise NotImplementedError


def adapter(kind: Any, /, *parts: Any, **keywords: Any) -> Any:
    raise NotImplementedError


def exception_matches(error: BaseException, kinds: Any) -> bool:
    raise NotImplementedError


def set_cause(error: BaseException, cause: BaseException | None) -> None:
    raise NotImplementedError


def import_name(level: int, names: Any, module: str) -> Any:
    raise NotImplementedError


def delegate_of(generator: Any) -> Any:
    """What the generator is yielding from, or MISSING."""
    raise NotImplementedError


def end_delegation(generator: Any, result: Any) -> Any:
    return generator.send(None)


def raise_in(generator: Any, error: BaseException) -> Any:
    return generator.throw(error)


# These are always called for real, so that CPython words the error.


def call_natively(function: Function, arguments: Any, keywords: Any) -> Any:
    return function(*arguments, **keywords)


def call_with_both(function: Function, first: Any, second: Any) -> Any:
    return function(**first, **second)


def import_natively(module: Any, name: str) -> Any:
    scope: dict[str, Any] = {}
    exec(f"from {module.__name__} import {name} as found", globals(), scope)
    return scope["found"]


def report_unraisable(error: BaseException) -> None:
    write_unraisable(error)


# Calls


def entry(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def call_for_effect(function: Function, *arguments: Any) -> None:
    function(*arguments)


def call_through_descriptor(method: Any, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return special(method, "__get__")(owner, type(owner))(*arguments, **keywords)


def call_with_index(method: Function, arguments: Arguments) -> Any:
    return method(arguments[0], _index(arguments[1]), *arguments[2:])


def call_on_drained(function: Function, *arguments: Any) -> Any:
    if not can_iterate(arguments[-1]):
        return call_natively(function, arguments, {})
    return function(*arguments[:-1], list(arguments[-1]))


def star_arguments(arguments: Any, function: Function) -> Any:
    return tuple(arguments) if can_iterate(arguments) else call_natively(function, arguments, {})


def merge_keywords(source: Any, keywords: dict[str, Any], function: Function) -> None:
    if not hasattr(source, "keys"):
        call_natively(function, (), source)
    for key in list(source.keys()):
        if key in keywords:
            call_with_both(function, {key: None}, {key: None})
        keywords[key] = source[key]


def construct(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    instance = kind.__new__(kind, *arguments, **keywords)
    if is_subtype(type(instance), kind):
        result = special(instance, "__init__")(*arguments, **keywords)
        if result is not None:
            raise TypeError(f"__init__() should return None, not '{type_name(type(result))}'")
    return instance


def initialize_namespace(namespace: Any, /, **attributes: Any) -> None:
    copy_entries(namespace.__dict__, attributes)


def reduce_by_method(instance: Any, protocol: int) -> Any:
    return instance.__reduce__()


def reduce_instance(instance: Any, has_own_state: bool) -> Any:
    state = instance.__getstate__() if has_own_state else instance.__dict__.copy() or None
    return _new_object, (type(instance),), state, None, None


# Attributes and classes


def has_attribute(owner: Any, name: str, /) -> bool:
    return getattr(owner, name, MISSING) is not MISSING


def vars_of(owner: Any) -> Any:
    attributes = getattr(owner, "__dict__", MISSING)
    if attributes is MISSING:
        raise TypeError("vars() argument must have __dict__ attribute")
    return attributes


def ask_hook(owner: Any, name: str) -> Any:
    return special(owner, "__getattr__")(name)


def read_or_ask_hook(getter: Function, arguments: Arguments, owner: Any, name: str) -> Any:
    value = read_or_default(getter, arguments, MISSING)
    return ask_hook(owner, name) if value is MISSING else value


def read_or_default(getter: Function, arguments: Arguments, default: Any) -> Any:
    try:
        return getter(*arguments)
    except AttributeError:
        return default


def claims_class(kind: type, instance: Any) -> bool:
    claimed = getattr(instance, "__class__", None)
    return claimed is not type(instance) and is_subtype(claimed, kind)


def is_any_of(check: Function, subject: Any, kinds: Any) -> bool:
    for kind in raw_items(kinds) if is_subtype(type(kinds), tuple) else kinds.__args__:
        if check(subject, kind):
            return True
    return False


def ask_class(check: Any, kind: Any, subject: Any) -> bool:
    return bool(call_through_descriptor(check, kind, subject))


def subscript_class(kind: Any, key: Any) -> Any:
    return kind.__class_getitem__(key)


def get_items(keys: Arguments, owner: Any) -> Any:
    return owner[keys[0]] if len(keys) == 1 else tuple([owner[key] for key in keys])


def get_attributes(paths: Arguments, owner: Any) -> Any:
    found = tuple([reduce(getattr, path.split("."), owner) for path in paths])
    return found[0] if len(paths) == 1 else found


def import_from(module: Any, name: str) -> Any:
    found = getattr(module, name, MISSING)
    return import_natively(module, name) if found is MISSING else found


# Operators and conversions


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
        raise TypeError(f"argument of type '{type_name(type(container))}' is not iterable")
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


# Exceptions and context managers


def to_exception(raised: Any) -> Any:
    if not is_subtype(raised, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    return raised()


def with_cause(raised: Any, cause: Any) -> Any:
    error = to_exception(raised)
    if is_subtype(cause, BaseException):
        cause = cause()
    if cause is not None and not is_subtype(type(cause), BaseException):
        raise TypeError("exception causes must derive from BaseException")
    set_cause(error, cause)
    return error


def with_traceback(error: BaseException, traceback: Any, /) -> BaseException:
    error.__traceback__ = traceback
    return error


def exception_text(error: BaseException) -> str:
    arguments = error.args
    return str(arguments[0] if len(arguments) == 1 else arguments) if arguments else ""


def exception_repr(error: BaseException) -> str:
    return f"{type(error).__name__}({', '.join([repr(argument) for argument in error.args])})"


def exception_info() -> Arguments:
    error = _exception()
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)


def prepare_with(manager: Any) -> Arguments:
    enter, leave = special(manager, "__enter__"), special(manager, "__exit__")
    if enter is MISSING or leave is MISSING:
        message = (
            f"'{type_name(type(manager))}' object does not support the context manager protocol"
        )
        raise TypeError(message if enter is MISSING else message + " (missed __exit__ method)")
    return enter, leave


def exit_with_error(leave: Function, error: BaseException) -> Any:
    return leave(type(error), error, error.__traceback__)


# Generators


def send(receiver: Any, value: Any) -> Arguments:
    try:
        return True, next(receiver) if value is None else receiver.send(value), receiver
    except StopIteration as stop:
        return False, stop.value


def throw_into(generator: Any, kind: Any, value: Any = None, traceback: Any = None, /) -> Any:
    if is_subtype(kind, BaseException):
        if not is_subtype(type(value), kind):
            value = (
                kind() if value is None else kind(*value) if type(value) is tuple else kind(value)
            )
    elif value is None and is_subtype(type(kind), BaseException):
        value = kind
    else:
        return call_natively(generator.throw, (kind, value, traceback), {})
    if traceback is not None:
        value.__traceback__ = traceback

    inner = delegate_of(generator)
    closes = is_subtype(type(value), GeneratorExit)
    method = getattr(inner, "close" if closes else "throw", None)
    if method is None:
        return raise_in(generator, value)
    try:
        if not closes:
            return method(value)
        method()
    except BaseException as error:
        value = error
    if not closes and is_subtype(type(value), StopIteration):
        return end_delegation(generator, value.value)
    return raise_in(generator, value)


def close_generator(generator: Any, /) -> None:
    try:
        throw_into(generator, GeneratorExit)
    except (GeneratorExit, StopIteration):
        return
    raise RuntimeError("generator ignored GeneratorExit")


def finalize_generator(generator: Any) -> None:
    try:
        close_generator(generator)
    except BaseException as error:
        report_unraisable(error)


# Iterators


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


# Consumers of iterators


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
    for item in source:
        start = start + item
    return start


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


# Tuples and lists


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
    is_list = is_subtype(type(sequence), list)
    raise ValueError(f"{value!r} is not in list" if is_list else "tuple.index(x): x not in tuple")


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
        raise ValueError(f"too many values to unpack (expected {count})")
    return tuple(items)


def unpack_starred(source: Any, before: int, after: int) -> Arguments:
    expected = f"at least {before + after}"
    items, iterator = _take(source, before, expected)
    rest = list(iterator)
    if len(rest) < after:
        got = before + len(rest)
        raise ValueError(f"not enough values to unpack (expected {expected}, got {got})")
    return (*items, rest[: len(rest) - after], *rest[len(rest) - after :])


# Dicts and sets


def dict_display(parts: Arguments) -> dict[Any, Any]:
    return {parts[i]: parts[i + 1] for i in range(0, len(parts), 2)}


def keyed_dict(parts: Arguments) -> dict[Any, Any]:
    return {key: parts[i] for i, key in enumerate(parts[-1])}


def update_display(target: dict[Any, Any], source: Any) -> None:
    if not copy_entries(target, source):
        if not hasattr(source, "keys"):
            raise TypeError(f"'{type_name(type(source))}' object is not a mapping")
        update_dict(target, source)


def _store_all(store: Function, target: Any, source: Any, keywords: dict[str, Any]) -> None:
    if hasattr(source, "keys"):
        for key in list(source.keys()):
            store(target, key, source[key])
    elif source is not MISSING:
        for position, pair in enumerate(source):
            if can_iterate(pair):
                pair = tuple(pair)  # noqa: PLW2901
            if type(pair) is not tuple or len(pair) != 2:
                kind = dict if store is dict.__setitem__ else OrderedDict
                call_natively(kind, ([(0, 0)] * position + [pair],), {})
            store(target, *pair)
    for key, value in keywords.items():
        store(target, key, value)


def update_dict(target: dict[Any, Any], source: Any = MISSING, /, **keywords: Any) -> None:
    copied = copy_entries(target, source)
    _store_all(dict.__setitem__, target, MISSING if copied else source, keywords)


def update_mapping(target: Any, source: Any = MISSING, /, **keywords: Any) -> None:
    _store_all(_setitem, target, source, keywords)


def new_dict(source: Any = MISSING, /, **keywords: Any) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    update_dict(result, source, **keywords)
    return result


def dict_from_keys(kind: Any, iterable: Any, value: Any = None) -> Any:
    result = kind()
    for key in iterable:
        result[key] = value
    return result


def dict_union(left: Any, right: Any, /) -> Any:
    return {**left, **right} if is_subtype(type(right), dict) else NotImplemented


def dict_union_in_place(left: Any, right: Any, /) -> Any:
    update_dict(left, right)
    return left


def compare_dicts(left: Any, right: Any, wants_equal: bool) -> bool:
    if dict.__len__(left) != dict.__len__(right):
        return not wants_equal
    for key, value in dict.items(left):
        other = dict.get(right, key, MISSING)
        if other is MISSING or not (value is other or value == other):
            return not wants_equal
    return wants_equal


def _pop(kind: Any, table: Any, key: Any, default: Any) -> Any:
    value = dict.get(table, key, MISSING)
    if value is not MISSING:
        kind.__delitem__(table, key)
        return value
    if default is MISSING:
        raise KeyError(key)
    return default


def pop_from_dict(table: Any, key: Any, default: Any = MISSING, /) -> Any:
    return _pop(dict, table, key, default)


def pop_from_ordered_dict(table: Any, /, key: Any, default: Any = MISSING) -> Any:
    return _pop(OrderedDict, table, key, default)


def set_default(table: Any, key: Any, default: Any = None, /) -> Any:
    if not dict.__contains__(table, key):
        dict.__setitem__(table, key, default)
    return dict.get(table, key)


def set_default_in_mapping(table: Any, /, key: Any, default: Any = None) -> Any:
    if key in table:
        return table[key]
    table[key] = default
    return default


def copy_ordered_dict(table: Any, /) -> Any:
    result = type(table)()
    for key in OrderedDict.keys(table):
        result[key] = table[key]
    return result


def initialize_default_dict(
    table: Any, factory: Any = None, /, *rest: Any, **keywords: Any
) -> None:
    if factory is not None and not callable(factory):
        call_natively(defaultdict, (factory,), {})
    object.__setattr__(table, "default_factory", factory)
    dict.update(table, *rest, **keywords)


def fill_default_dict(table: Any, key: Any, /) -> Any:
    if table.default_factory is None:
        raise KeyError(key)
    table[key] = value = table.default_factory()
    return value


def count_elements(counts: Any, source: Any, /) -> None:
    get = counts.get
    for item in source:
        counts[item] = get(item, 0) + 1


def set_display(source: Any, /) -> set[Any]:
    return {item for item in source}  # noqa: C416


def add_each(target: set[Any], source: Any) -> None:
    for item in source:
        set.add(target, item)


def remove_from_set(target: set[Any], item: Any, /) -> None:
    if not set.__contains__(target, item):
        raise KeyError(item)
    set.discard(target, item)


def set_union_in_place(target: set[Any], source: Any, /) -> Any:
    if not isinstance(source, (set, frozenset)):
        return NotImplemented
    set.update(target, source)
    return target


# The match statement


def is_sequence(subject: Any) -> bool:
    return bool(type(subject).__flags__ & _SEQUENCE_FLAG)


def is_mapping(subject: Any) -> bool:
    return bool(type(subject).__flags__ & _MAPPING_FLAG)


def match_keys(subject: Any, keys: Arguments) -> Arguments | None:
    values, absent = [], object()
    for position, key in enumerate(keys):
        if key in keys[:position]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        value = subject.get(key, absent)
        if value is absent:
            return None
        values.append(value)
    return tuple(values)


def match_class(subject: Any, kind: Any, keywords: Arguments, count: int) -> Arguments | None:
    if not is_subtype(type(kind), type):
        raise TypeError("called match pattern must be a type")
    if not isinstance(subject, kind):
        return None
    names = getattr(kind, "__match_args__", MISSING) if count else ()
    matches_self = names is MISSING and bool(kind.__flags__ & _MATCHES_SELF_FLAG)
    names, label = () if names is MISSING else names, type_name(kind)
    if type(names) is not tuple:
        raise TypeError(f"{label}.__match_args__ must be a tuple (got {type_name(type(names))})")
    allowed = 1 if matches_self else len(names)
    if count > allowed:
        patterns = "positional sub-pattern" + "s" * (allowed != 1)
        raise TypeError(f"{label}() accepts {allowed} {patterns} ({count} given)")
    values, names = [subject] if matches_self else [], names[:count] + keywords
    for position, name in enumerate(names):
        if type(name) is not str:
            raise TypeError(
                f"__match_args__ elements must be strings (got {type_name(type(name))})"
            )
        if name in names[:position]:
            raise TypeError(f"{label}() got multiple sub-patterns for attribute {name!r}")
        value = getattr(subject, name, MISSING)
        if value is MISSING:
            return None
        values.append(value)
    return tuple(values)
