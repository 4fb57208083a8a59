"""What users call a compiled callable and its parameters."""

import functools
import inspect
import types
from typing import Any

from torch import nn


def _module_of(original: Any) -> nn.Module | None:
    # `Module.compile` compiles this method in place of the module.
    if isinstance(original, types.MethodType) and original.__func__ is nn.Module._call_impl:
        original = original.__self__
    return original if isinstance(original, nn.Module) else None


def _function_of(original: Any) -> Any:
    while isinstance(original, functools.partial):
        original = original.func
    if (module := _module_of(original)) is not None:
        original = inspect.getattr_static(type(module), "forward", None)
    elif not inspect.isroutine(original) and not isinstance(original, type):
        original = inspect.getattr_static(type(original), "__call__")
    if isinstance(original, types.MethodType | staticmethod | classmethod):
        original = original.__func__
    return inspect.unwrap(original) if isinstance(original, types.FunctionType) else original


def title_of(original: Any) -> str:
    if (module := _module_of(original)) is not None:
        return type(module).__name__
    function = _function_of(original)
    name = getattr(function, "__name__" if inspect.isbuiltin(function) else "__qualname__", None)
    return name if isinstance(name, str) else type(original).__name__


def code_of(original: Any) -> types.CodeType | None:
    function = _function_of(original)
    return function.__code__ if isinstance(function, types.FunctionType) else None


def parameter_names(original: Any) -> tuple[str, ...]:
    """The name of the callable itself, and then those of its positional parameters."""
    code = code_of(original)
    names = code.co_varnames[: code.co_argcount] if code else ()
    if isinstance(original, functools.partial):
        return ("partial", *parameter_names(original.func)[1 + len(original.args) :])
    if isinstance(original, types.MethodType):
        return (f"self.{title_of(original).rpartition('.')[2]}", *names[1:])
    if inspect.isroutine(original) or isinstance(original, type):
        return (title_of(original).rpartition(".")[2], *names)
    is_static = isinstance(inspect.getattr_static(type(original), "__call__"), staticmethod)
    return ("self", *names[0 if is_static else 1 :])
