"""Questions that only the interpreter can answer, and calls that CPython must make."""

import builtins
import sys
import types
from collections.abc import Callable
from typing import Any

from firesteel._native import write_unraisable

# A program that patches a built-in must not change what the interpreter means by it.
BUILTINS = dict(vars(builtins))

PYTHON = sys.version_info.minor
MISSING: Any = object()
# Not every Exception: one that a signal's handler raises has to pass.
ERRORS_OF_OPS = (IndexError, OverflowError, RuntimeError, TypeError, ValueError)
# In place of a default for `next`: there is none.
RAISE: Any = object()
FUNCTION_NAME = vars(types.FunctionType)["__name__"]
FUNCTION_QUALIFIED_NAME = vars(types.FunctionType)["__qualname__"]

Function = Callable[..., Any]
Arguments = tuple[Any, ...]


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


def is_compiled_code() -> bool:
    return False


def type_name(kind: type) -> str:
    raise NotImplementedError


def is_foldable(*values: Any) -> bool:
    """Whether a pure call on these can be folded."""
    raise NotImplementedError


def can_iterate(value: Any) -> bool:
    raise NotImplementedError


def raw_items(sequence: Any) -> Arguments:
    raise NotImplementedError


def copy_entries(receiver: Any, source: Any) -> bool:
    """Copy an ordinary dict's entries. False, with nothing done, for any other source."""
    raise NotImplementedError


def adapter(kind: Any, /, *parts: Any, **keywords: Any) -> Any:
    raise NotImplementedError


def iterator_with_state(kind: Any, state: Any) -> Any:
    """An iterator of that class, which `state.advance` advances and `state.real` builds."""
    raise NotImplementedError


def is_virtual(value: Any) -> bool:
    """False once a real call could see it."""
    raise NotImplementedError


def set_index(enumeration: Any, index: int) -> None:
    raise NotImplementedError


def exception_matches(error: BaseException, kinds: Any) -> bool:
    raise NotImplementedError


def set_cause(error: BaseException, cause: BaseException | None) -> None:
    raise NotImplementedError


def import_name(level: int, names: Any, module: str) -> Any:
    raise NotImplementedError


def call_directly(binding: Function, /, *arguments: Any) -> Any:
    """End the graph with a real call of one of torch's bindings."""
    raise NotImplementedError


def call_for_real(function: Function, arguments: Arguments, keywords: dict[str, Any]) -> Any:
    """Make a residual call of what the prelude was about to restate."""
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


def call_numpy_strictly(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    with sys.modules["numpy"].errstate(all="raise"):
        return function(*arguments, **keywords)


def call_with_both(function: Function, first: Any, second: Any) -> Any:
    return function(**first, **second)


def enter_natively(manager: Any) -> None:
    with manager:
        pass


def import_natively(module: Any, name: str) -> Any:
    scope: dict[str, Any] = {}
    exec(f"from {module.__name__} import {name} as found", globals(), scope)
    return scope["found"]


def report_unraisable(error: BaseException) -> None:
    write_unraisable(error)
