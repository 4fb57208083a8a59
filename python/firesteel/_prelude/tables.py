"""Dicts and sets."""

from collections import OrderedDict, defaultdict
from operator import setitem as _setitem
from typing import Any

from firesteel._prelude.basics import (
    MISSING,
    PYTHON,
    Arguments,
    Function,
    call_natively,
    can_iterate,
    copy_entries,
    is_subtype,
    type_name,
)


def dict_display(parts: Arguments) -> dict[Any, Any]:
    return {parts[i]: parts[i + 1] for i in range(0, len(parts), 2)}


def keyed_dict(parts: Arguments) -> dict[Any, Any]:
    return {key: parts[i] for i, key in enumerate(parts[-1])}


def update_display(receiver: dict[Any, Any], source: Any) -> None:
    if not copy_entries(receiver, source):
        if not hasattr(source, "keys"):
            raise TypeError(f"'{type_name(type(source))}' object is not a mapping")
        update_dict(receiver, source)


def _store_all(store: Function, receiver: Any, source: Any, keywords: dict[str, Any]) -> None:
    if hasattr(source, "keys"):
        for key in list(source.keys()):
            store(receiver, key, source[key])
    elif source is not MISSING:
        for position, pair in enumerate(source):
            if can_iterate(pair):
                pair = tuple(pair)  # noqa: PLW2901
            if type(pair) is not tuple or len(pair) != 2:
                kind = dict if store is dict.__setitem__ else OrderedDict
                call_natively(kind, ([(0, 0)] * position + [pair],), {})
            store(receiver, *pair)
    for key, value in keywords.items():
        store(receiver, key, value)


def update_dict(receiver: dict[Any, Any], source: Any = MISSING, /, **keywords: Any) -> None:
    copied = copy_entries(receiver, source)
    _store_all(dict.__setitem__, receiver, MISSING if copied else source, keywords)


def update_mapping(receiver: Any, source: Any = MISSING, /, **keywords: Any) -> None:
    _store_all(_setitem, receiver, source, keywords)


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
    try:
        value = dict.get(table, key, MISSING)
    except TypeError:
        if kind is not dict and PYTHON >= 14:
            call_natively(hash, (key,), {})  # An OrderedDict passes that error on as it is.
        if kind is not dict or dict.__len__(table):
            raise
        value = MISSING  # An empty dict does not hash the key.
    if value is not MISSING:
        kind.__delitem__(table, key)
        return value
    if default is MISSING:
        # An OrderedDict takes these for the error's arguments.
        if kind is not dict and (key is None or isinstance(key, tuple)):
            raise KeyError(*(key or ()))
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
    iterator, get = iter(source), counts.get
    while (item := next(iterator, MISSING)) is not MISSING:
        counts[item] = get(item, 0) + 1


def set_display(source: Any, /) -> set[Any]:
    return {item for item in source}  # noqa: C416


def add_each(receiver: set[Any], source: Any) -> None:
    for item in source:
        set.add(receiver, item)


def remove_from_set(receiver: set[Any], item: Any, /) -> None:
    if not set.__contains__(receiver, item):
        raise KeyError(item)
    set.discard(receiver, item)


def set_union_in_place(receiver: set[Any], source: Any, /) -> Any:
    if not isinstance(source, (set, frozenset)):
        return NotImplemented
    set.update(receiver, source)
    return receiver
