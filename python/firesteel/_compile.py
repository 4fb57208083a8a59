import functools
from collections.abc import Callable
from typing import Any, TypedDict, TypeVar, Unpack, overload

from torch import nn

from firesteel import _pickling, _settings
from firesteel._classes import compile_class
from firesteel._function import compile_function
from firesteel._module import compile_module
from firesteel._options import Options, expect, settle
from firesteel._stand_in_class import class_behind

Original = TypeVar("Original", bound=Callable[..., Any])

# Each is told of every callable that `compile` makes.
watchers: list[Callable[[Any], None]] = []


class Keywords(TypedDict, total=False):
    fullgraph: bool
    dynamic: bool | None
    freeze: bool
    backend: str | Callable[..., Any] | None
    mode: str | None
    options: dict[str, Any] | None
    disable: bool


@overload
def compile(fn_or_module: Original, **keywords: Unpack[Keywords]) -> Original: ...


@overload
def compile(
    fn_or_module: None = None, **keywords: Unpack[Keywords]
) -> Callable[[Original], Original]: ...


def compile(
    fn_or_module: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    freeze: bool = False,
    backend: str | Callable[..., Any] | None = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
    **others: Any,
) -> Any:
    """Return a callable that behaves as `fn_or_module` does, and replays what it has seen.

    Works as a function and as a decorator, with or without arguments. A compiled module shares the
    original's parameters, buffers and attributes. torch.compile's other keywords are accepted, and
    named in a warning if they mean nothing here.

    Args:
        fn_or_module: A function, a method, an `nn.Module` or any other callable. Given a class,
            it returns a class whose instances are compiled.
        fullgraph: Raise `CaptureError` where ordinary Python would have to run.
        dynamic: Record for changing sizes from the first call (True), never (False), or once a
            size has changed (None).
        freeze: Keep packed copies of the weights. A write through `.data` then goes unseen.
        backend: A back end of torch.compile, or its name, to use in place of firesteel's kernels.
        mode: "reduce-overhead" asks for CUDA graphs. With a back end, any mode goes to that.
        options: "cuda_tier" (0, 1 or 2) and "cuda_wait". With a back end, they go to that.
        disable: Return `fn_or_module` itself.
    """
    if fn_or_module is None:
        fn_or_module = others.pop("model", None)
    settled = settle(Options(fullgraph, dynamic, freeze, backend, mode, options), others)
    expect("disable", disable, bool, "True or False")
    if fn_or_module is None:
        return functools.partial(compile, **settled._asdict(), disable=disable)
    if not callable(fn_or_module):
        raise TypeError(
            "firesteel.compile expects a function, a method or an nn.Module, "
            f"got {type(fn_or_module).__name__}"
        )
    if disable or _settings.is_disabled():
        return fn_or_module
    compiled = compile_with(fn_or_module, settled)
    for watcher in watchers:
        watcher(compiled)
    return compiled


def compile_with(original: Callable[..., Any], options: Options) -> Any:
    _settings.apply()
    if isinstance(original, nn.Module):
        return compile_module(original, options)
    if isinstance(original, type):
        return compile_class(class_behind(original), options)
    return compile_function(original, options)


_pickling.restore_with(compile)
