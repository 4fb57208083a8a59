"""What a compiled callable shows to the tools that read a function's code and do not call it."""

import sys
import types
from typing import Any

import torch

from firesteel import _native


def _pass_on(*args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)  # type: ignore[name-defined]  # noqa: F821


def _is_read_by_dynamo() -> bool:
    return "torch._dynamo" in sys.modules and torch._guards.TracingContext.try_get() is not None


def is_guarded_by_dynamo() -> bool:
    """Whether Dynamo or export is at work: reading the program, or building guards after that."""
    return torch.compiler.is_compiling() or (
        "torch._dynamo" in sys.modules and torch._guards.CompileContext.try_get() is not None
    )


def function_behind(compiled: _native.Compiled) -> Any:
    """The function or method whose `__code__`, `__globals__` and so on `compiled` has."""
    function = compiled._original_callable
    # Dynamo's guards can read defaults and cells only from a true function, so it gets one that
    # has neither.
    if isinstance(function, types.FunctionType | types.MethodType) and not _is_read_by_dynamo():
        return function
    return types.FunctionType(_pass_on.__code__, {"original": function, "__builtins__": {}})
