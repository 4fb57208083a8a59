"""Custom autograd functions, in calls that need no gradient."""

from typing import Any

from torch import Tensor, no_grad
from torch.autograd.function import FunctionCtx

from firesteel._prelude.primitives import Arguments


def _as_result(value: Any, arguments: Arguments, written: Arguments) -> Any:
    if not isinstance(value, Tensor):
        return value
    if not any(value is argument for argument in arguments):
        return value.detach_() if value.requires_grad and not value._is_view() else value
    if value.requires_grad:
        return value.detach()
    return value if any(value is tensor for tensor in written) else value.view_as(value)


def apply_without_gradient(kind: Any, /, *arguments: Any) -> Any:
    context: Any = FunctionCtx()
    context.needs_input_grad = tuple(
        [isinstance(argument, Tensor) and argument.requires_grad for argument in arguments]
    )
    with no_grad():
        results = kind.forward(context, *arguments)
        written = getattr(context, "dirty_tensors", ())
        if isinstance(results, tuple):
            return tuple([_as_result(value, arguments, written) for value in results])
        return _as_result(results, arguments, written)
