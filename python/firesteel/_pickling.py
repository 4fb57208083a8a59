"""A compiled callable is stored as the original and its options, never with its traces.

Pickles name `restore` and `restore_instance`, so their module, their names and their reading of
every earlier format must stay.
"""

import sys
from collections.abc import Callable
from typing import Any

from firesteel._options import Options

_FORMAT = 1

_compile: Callable[..., Any]


def restore_with(compiler: Callable[..., Any]) -> None:
    """`compile` is built on this module, so it cannot be imported from here."""
    global _compile  # noqa: PLW0603
    _compile = compiler


def reduce(original: Any, options: Options) -> tuple[Any, ...]:
    return restore, (_FORMAT, original, options._asdict())


def is_found_by_name(compiled: Any) -> bool:
    """Whether it has taken the original's name, as a decorated function or class has."""
    holder: Any = sys.modules.get(getattr(compiled, "__module__", ""))
    for part in getattr(compiled, "__qualname__", "").split("."):
        holder = getattr(holder, part, None)
    return holder is compiled


def reduce_function(compiled: Any) -> Any:
    if is_found_by_name(compiled):
        return compiled.__qualname__
    return reduce(compiled._original_callable, compiled._options)


def _replaced(parts: tuple[Any, ...], old: type, new: type) -> tuple[Any, ...]:
    return tuple(new if part is old else part for part in parts)


def reduce_instance(
    recipe: tuple[Any, ...], compiled: type, original: type, options: Options
) -> tuple[Any, ...]:
    """Rewrite the result of `__reduce_ex__` so that it names the original class."""
    make, arguments, *state = recipe
    if not any(part is compiled for part in (make, *arguments)):
        return recipe
    call = _replaced((make, *arguments), compiled, original)
    return restore_instance, (_FORMAT, original, options._asdict(), call), *state


def restore_instance(
    version: int, original: type, options: dict[str, Any], call: tuple[Any, ...]
) -> Any:
    make, *arguments = _replaced(call, original, restore(version, original, options))
    return make(*arguments)


def restore(version: int, original: Any, options: dict[str, Any]) -> Any:
    if version > _FORMAT:
        raise ValueError(
            f"this object was stored by a newer firesteel, in format {version}; "
            f"this one reads formats up to {_FORMAT}"
        )
    return _compile(original, **options)
