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
        target = type(module).forward
    elif not inspect.isroutine(target) and not isinstance(target, type):
        target = type(target).__call__
    return inspect.unwrap(getattr(target, "__func__", target))


def title_of(target: Any) -> str:
    if (module := _module_of(target)) is not None:
        return type(module).__name__
    function = _function_of(target)
    is_named = inspect.isroutine(function) or isinstance(function, type)
    name = function.__name__ if inspect.isbuiltin(function) else is_named and function.__qualname__
    return str(name or type(target).__name__)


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
        return (f"self.{target.__name__}", *names[1:])
    if inspect.isroutine(target) or isinstance(target, type):
        return (title_of(target).rpartition(".")[2], *names)
    return ("self", *names[1:])
