"""Custom autograd functions."""

from typing import Any

from torch import Tensor, no_grad
from torch.autograd.function import FunctionCtx

from firesteel import _twins
from firesteel._prelude.basics import Arguments


class _Context(FunctionCtx):
    """What `forward` can ask of a context that has no place in a graph."""

    next_functions = saved_tensors = saved_variables = ()
    to_save = dirty_tensors = non_differentiable = saved_for_forward = None  # type: ignore[assignment]
    requires_grad = materialize_grads = True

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


def _with_defaults(forward: Any, arguments: Arguments) -> Arguments:
    """As `setup_context` gets them."""
    code = getattr(forward, "__code__", None)
    missing = 0 if code is None else code.co_argcount - len(arguments)
    return arguments + (forward.__defaults__ or ())[-missing:] if missing > 0 else arguments


def apply_function(kind: Any, arguments: Arguments, has_setup: bool, is_taped: bool) -> Any:
    if has_setup:
        arguments = _with_defaults(kind.forward, arguments)
    context: Any = _Context(kind)
    context.needs_input_grad = tuple(
        [isinstance(argument, Tensor) and argument.requires_grad for argument in arguments]
    )
    with no_grad():
        if has_setup:
            results = kind.forward(*arguments)
            kind.setup_context(context, arguments, results)
        else:
            results = kind.forward(context, *arguments)
        if not is_taped:
            written = context.dirty_tensors or ()
            if isinstance(results, tuple):
                return tuple([_as_result(value, arguments, written) for value in results])
            return _as_result(results, arguments, written)
    if isinstance(results, Tensor) and _fuses(kind, context, arguments, results):
        return results
    return join_backward(kind, context, arguments, results)


def _fuses(kind: Any, context: Any, arguments: Arguments, result: Tensor) -> bool:
    if (
        context.dirty_tensors
        or context.non_differentiable
        or context.metadata
        or not context.materialize_grads
        or getattr(kind, "boxed_grads_call", False)
        or [argument for argument in arguments if argument is result]
    ):
        return False
    attributes = [item for item in vars(context).items() if item[0] not in _NOT_FOR_BACKWARD]
    saved = context.to_save or ()
    recipe = (
        tuple(attributes),
        tuple([each is None for each in saved]),
        tuple([isinstance(argument, Tensor) for argument in arguments]),
    )
    inputs = [
        each for each, needs in zip(arguments, context.needs_input_grad, strict=True) if needs
    ]
    tensors = [each for each in saved if each is not None]
    return fuse_backward(kind, recipe, result, tuple(inputs), tuple(tensors), context)


_NOT_FOR_BACKWARD = ("metadata", "_forward_cls", "to_save", "saved_for_forward")


def fuse_backward(
    kind: Any,
    recipe: Arguments,
    result: Tensor,
    inputs: Arguments,
    tensors: Arguments,
    context: Any,
) -> bool:
    """Give `result` its history in the graph, if the backward can be a part of that."""
    raise NotImplementedError


def call_backward(kind: Any, recipe: Arguments, gradient: Tensor, /, *tensors: Tensor) -> Arguments:
    """The gradients of the inputs that need one, from a context that is made again."""
    attributes, are_none, are_tensors = recipe
    context: Any = _Context(kind)
    for name, value in attributes:
        setattr(context, name, value)
    saved = iter(tensors)
    context.saved_tensors = tuple([None if is_none else next(saved) for is_none in are_none])
    before = dict(vars(context))
    results = kind.backward(context, gradient)
    if [name for name, value in vars(context).items() if before.get(name, before) is not value]:
        raise RuntimeError(f"function {context.name()} has written to a context that does not last")
    if not isinstance(results, tuple):
        results = (results,)
    strays = [
        each
        for index, each in enumerate(results)
        if each is not None
        and not (index < len(are_tensors) and are_tensors[index] and isinstance(each, Tensor))
    ]
    if len(results) < len(are_tensors) or strays:
        raise RuntimeError(
            f"function {context.name()} returned gradients that do not fit its inputs"
        )
    return tuple(
        [each for each, needs in zip(results, context.needs_input_grad, strict=False) if needs]
    )


def join_backward(kind: Any, context: Any, arguments: Arguments, results: Any) -> Any:
    """Always called for real."""
    return _twins.join(kind, context, arguments, results)
