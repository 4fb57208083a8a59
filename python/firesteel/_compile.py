import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from torch import nn

from firesteel._function import compile_function
from firesteel._module import compile_module
from firesteel._options import Options

Target = TypeVar("Target", bound=Callable[..., Any])


@overload
def compile(
    fn_or_module: Target,
    *,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    freeze: bool = ...,
    disable: bool = ...,
) -> Target: ...


@overload
def compile(
    fn_or_module: None = None,
    *,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    freeze: bool = ...,
    disable: bool = ...,
) -> Callable[[Target], Target]: ...


def compile(
    fn_or_module: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    freeze: bool = False,
    disable: bool = False,
    **unknown: Any,
) -> Any:
    """Return a callable that behaves as `fn_or_module` does, and replays what it has seen.

    Works as a function and as a decorator, with or without arguments. A compiled module shares the
    original's parameters, buffers and attributes.

    Args:
        fn_or_module: A function, a method, an `nn.Module` or any other callable.
        fullgraph: Raise `CaptureError` where ordinary Python would have to run.
        dynamic: Record for changing sizes from the first call (True), never (False), or once a
            size has changed (None).
        freeze: Keep packed copies of the weights. A write through `.data` then goes unseen.
        disable: Return `fn_or_module` itself.
    """
    if unknown:
        raise TypeError(
            f"firesteel.compile takes the keywords {str(Options._fields)[1:-1]} and 'disable', "
            f"got {next(iter(unknown))!r}"
        )
    options = Options(fullgraph, dynamic, freeze)
    for name, flag in (*options._asdict().items(), ("disable", disable)):
        if not isinstance(flag, bool) and not (name == "dynamic" and flag is None):
            raise TypeError(f"firesteel.compile expects True or False for {name!r}, got {flag!r}")
    if fn_or_module is None:
        return functools.partial(compile, **options._asdict(), disable=disable)
    if not callable(fn_or_module):
        raise TypeError(
            "firesteel.compile expects a function, a method or an nn.Module, "
            f"got {type(fn_or_module).__name__}"
        )
    if disable:
        return fn_or_module
    if isinstance(fn_or_module, nn.Module):
        return compile_module(fn_or_module, options)
    return compile_function(fn_or_module, options)
