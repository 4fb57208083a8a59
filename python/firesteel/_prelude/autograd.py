"""Custom autograd functions, in calls that need no gradient."""

from typing import Any

from torch import Tensor, no_grad
from torch.autograd.function import FunctionCtx

from firesteel._prelude.basics import Arguments


class _Context(FunctionCtx):
    """What `forward` can ask of a context that has no place in a graph."""

    next_functions = saved_tensors = saved_variables = ()
    to_save = dirty_tensors = non_differentiable = saved_for_forward = None  # type: ignore[assignment]
    requires_grad = True

    def __init__(self, kind: Any) -> None:
        self.metadata: dict[Any, Any] = {}
        self._forward_cls = kind

    def name(self) -> str:
        return f"{self._forward_cls.__name__}Backward"


def _as_result(value: Any, arguments: Arguments, written: Arguments) -> Any:
    if not isinstance(value, Tensor):
        return value
    if not any(value is argument for argument in arguments):
        return value.detach_() if value.requires_grad and not value._is_view() else value
    if value.requires_grad:
        return value.detach()
    return value if any(value is tensor for tensor in written) else value.view_as(value)


def apply_without_gradient(kind: Any, /, *arguments: Any) -> Any:
    context: Any = _Context(kind)
    context.needs_input_grad = tuple(
        [isinstance(argument, Tensor) and argument.requires_grad for argument in arguments]
    )
    with no_grad():
        results = kind.forward(context, *arguments)
        written = context.dirty_tensors or ()
        if isinstance(results, tuple):
            return tuple([_as_result(value, arguments, written) for value in results])
        return _as_result(results, arguments, written)
