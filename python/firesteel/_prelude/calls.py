"""Calls, and the making of instances."""

import copyreg
from functools import partial
from operator import index as _index
from typing import Any

from firesteel._native import call_back, calling_function
from firesteel._prelude.basics import (
    Arguments,
    Function,
    call_natively,
    call_with_both,
    can_iterate,
    copy_entries,
    is_subtype,
    special,
    type_name,
)

_new_object = copyreg.__newobj__  # type: ignore[attr-defined]


def entry(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def as_callback(function: Function) -> Function:
    """The function, compiled as a part of the one whose real call is being made."""
    return partial(call_back, calling_function(), function)


def as_selective_callback(function: Function) -> Function:
    from firesteel._selective import call_selectively

    return partial(call_selectively, as_callback(function), function)


def call_uncached(cached: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return cached.__wrapped__(*arguments, **keywords)


def call_without_checkpoint(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    own = "use_reentrant context_fn determinism_check debug early_stop preserve_rng_state".split()
    return function(*arguments, **{key: keywords[key] for key in keywords if key not in own})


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


def construct_from_tuple(kind: Any, source: Any, /) -> Any:
    return kind(tuple(source)) if can_iterate(source) else call_natively(kind, (source,), {})


def initialize_namespace(namespace: Any, /, **attributes: Any) -> None:
    copy_entries(namespace.__dict__, attributes)


def reduce_by_method(instance: Any, protocol: int) -> Any:
    return instance.__reduce__()


def reduce_instance(instance: Any, has_own_state: bool) -> Any:
    state = instance.__getstate__() if has_own_state else instance.__dict__.copy() or None
    return _new_object, (type(instance),), state, None, None
