"""Ways to change how compiled code treats a callable.

Each marks a function, a method, a callable object, or every instance of a class and its subclasses,
and returns its argument. A mark takes effect from the next call, also after warm-up.
"""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from firesteel import _native
from firesteel._module import original_of
from firesteel._native import Compiled
from firesteel._stand_in_class import class_behind

Marked = TypeVar("Marked", bound=Callable[..., Any])


def _mark(fn: Marked, mark: Callable[[Any], None], name: str) -> Marked:
    function = class_behind(original_of(getattr(fn, "__func__", fn)))
    if isinstance(function, Compiled):
        function = getattr(function._original_callable, "__func__", function._original_callable)
    if not callable(function):
        raise TypeError(
            f"firesteel.{name} expects a function, a method or a class, got {type(fn).__name__}"
        )
    mark(function)
    # The instances of a compiled class enter compiled code below the call that is marked.
    if isinstance(function, type) and isinstance(call := vars(function).get("__call__"), Compiled):
        mark(call._original_callable)
    return fn


@overload
def disable(fn: Marked) -> Marked: ...


@overload
def disable(fn: None = None) -> Callable[[Marked], Marked]: ...


def disable(fn: Any = None) -> Any:
    """Always run `fn` as ordinary Python, as a residual call."""
    return disable if fn is None else _mark(fn, _native.mark_residual, "disable")


def allow_in_graph(fn: Marked) -> Marked:
    """Make a pure function of tensors one direct call, which `fullgraph` allows."""
    return _mark(fn, _native.mark_direct, "allow_in_graph")


def assume_constant_result(fn: Marked) -> Marked:
    """Call `fn` only while recording, and let replays use that result."""
    return _mark(fn, _native.mark_constant, "assume_constant_result")


def forbid_in_graph(fn: Marked) -> Marked:
    """Raise `CaptureError` where compiled code reaches `fn`."""
    return _mark(fn, _native.mark_forbidden, "forbid_in_graph")


@disable
def graph_break() -> None:
    """End the graph here. Outside compiled code this does nothing."""
