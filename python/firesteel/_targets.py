"""What users call a compiled callable and its parameters."""

import functools
import inspect
import types
from typing import Any

from torch import nn


def _module_of(target: Any) -> nn.Module | None:
    # `Module.compile` compiles this method in place of the module.
    if isinstance(target, types.MethodType) and target.__func__ is nn.Module._call_impl:
        target = target.__self__
    return target if isinstance(target, nn.Module) else None


def _function_of(target: Any) -> Any:
    while isinstance(target, functools.partial):
        target = target.func
    if (module := _module_of(target)) is not None:
        target = inspect.getattr_static(type(module), "forward", None)
    elif not inspect.isroutine(target) and not isinstance(target, type):
        target = inspect.getattr_static(type(target), "__call__")
    if isinstance(target, types.MethodType | staticmethod | classmethod):
        target = target.__func__
    return inspect.unwrap(target) if isinstance(target, types.FunctionType) else target


def title_of(target: Any) -> str:
    if (module := _module_of(target)) is not None:
        return type(module).__name__
    function = _function_of(target)
    name = getattr(function, "__name__" if inspect.isbuiltin(function) else "__qualname__", None)
    return name if isinstance(name, str) else type(target).__name__


def code_of(target: Any) -> types.CodeType | None:
    function = _function_of(target)
    return function.__code__ if isinstance(function, types.FunctionType) else None


def parameter_names(target: Any) -> tuple[str, ...]:
    """The name of the callable itself, and then those of its positional parameters."""
    code = code_of(target)
    names = code.co_varnames[: code.co_argcount] if code else ()
    if isinstance(target, functools.partial):
        return ("partial", *parameter_names(target.func)[1 + len(target.args) :])
    if isinstance(target, types.MethodType):
        return (f"self.{title_of(target).rpartition('.')[2]}", *names[1:])
    if inspect.isroutine(target) or isinstance(target, type):
        return (title_of(target).rpartition(".")[2], *names)
    is_static = isinstance(inspect.getattr_static(type(target), "__call__"), staticmethod)
    return ("self", *names[0 if is_static else 1 :])
