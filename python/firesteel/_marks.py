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

Target = TypeVar("Target", bound=Callable[..., Any])


def _mark(target: Target, mark: Callable[[Any], None], name: str) -> Target:
    function = class_behind(original_of(getattr(target, "__func__", target)))
    if isinstance(function, Compiled):
        function = getattr(function._target, "__func__", function._target)
    if not callable(function):
        raise TypeError(
            f"firesteel.{name} expects a function, a method or a class, got {type(target).__name__}"
        )
    mark(function)
    # The instances of a compiled class enter compiled code below the call that is marked.
    if isinstance(function, type) and isinstance(call := vars(function).get("__call__"), Compiled):
        mark(call._target)
    return target


@overload
def disable(target: Target) -> Target: ...


@overload
def disable(target: None = None) -> Callable[[Target], Target]: ...


def disable(target: Any = None) -> Any:
    """Always run `target` as ordinary Python, as a residual call."""
    return disable if target is None else _mark(target, _native.mark_residual, "disable")


def allow_in_graph(target: Target) -> Target:
    """Make a pure function of tensors one opaque step, which `fullgraph` allows."""
    return _mark(target, _native.mark_direct, "allow_in_graph")


def assume_constant_result(target: Target) -> Target:
    """Call `target` only while recording, and let replays use that result."""
    return _mark(target, _native.mark_constant, "assume_constant_result")


def forbid_in_graph(target: Target) -> Target:
    """Raise `CaptureError` where compiled code reaches `target`."""
    return _mark(target, _native.mark_forbidden, "forbid_in_graph")


@disable
def graph_break() -> None:
    """End the graph here. Outside compiled code this does nothing."""
