"""`torch.cond` and `torch.while_loop`, as the Python that they stand for.

torch also traces what does not run, and refuses much. So the first call with some functions is
torch's own, and these take over only if that has passed.
"""

from typing import Any

import torch

from firesteel._prelude.basics import Arguments, Function, call_for_real

# From the functions' codes and the count of operands that need a gradient, to the class of torch's
# result. None if that is nested.
_CHECKED: dict[Any, Any] = {}
_Tensor, _is_grad_enabled, _zeros = torch.Tensor, torch.is_grad_enabled, torch.zeros
_is_exporting = torch.compiler.is_exporting


def call_to_check(function: Function, arguments: Arguments, keywords: Any) -> Any:
    raise NotImplementedError


def is_self_contained(function: Any) -> bool:
    """Whether it reaches only numbers, torch's functions and tensors that need no gradient."""
    raise NotImplementedError


def _check(key: Any, real: Arguments) -> Any:
    """Always called for real."""
    result = real[0](*real[1], **real[2])
    parts = result if type(result) in (tuple, list) else [result]
    _CHECKED[key] = type(result) if all(type(each) is _Tensor for each in parts) else None
    return result


def _key_of(first: Any, second: Any, operands: Any) -> Any:
    """None where the call is always torch's."""
    codes = getattr(first, "__code__", None), getattr(second, "__code__", None)
    if None in codes or type(operands) not in (tuple, list):
        return None
    if [each for each in operands if not isinstance(each, _Tensor)]:
        return None
    # torch gives a gradient to all that either function reaches, although only one may run.
    if _is_grad_enabled() and not (is_self_contained(first) and is_self_contained(second)):
        return None
    return *codes, _is_grad_enabled(), len(_with_gradients(operands))


def _with_gradients(operands: Any) -> list[Any]:
    return [each for each in operands if each.requires_grad] if _is_grad_enabled() else []


class _Tied(torch.autograd.Function):
    """A result depends on each operand, if only by a gradient of zeros."""

    @staticmethod
    def forward(context: Any, result: Any, *operands: Any) -> Any:
        context.layouts = tuple([(each.shape, each.dtype, each.device) for each in operands])
        return result.clone()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        zeros = [_zeros(size, dtype=kind, device=place) for size, kind, place in context.layouts]
        return gradient, *zeros


def _tied(result: Any, operands: list[Any]) -> Any:
    if type(result) in (tuple, list):
        return type(result)([_tied(each, operands) for each in result])
    is_float = isinstance(result, _Tensor) and result.is_floating_point()
    return _Tied.apply(result, *operands) if is_float else result  # type: ignore[no-untyped-call]


def cond(real: Arguments, /, pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    if _is_exporting():
        return call_to_check(*real)
    if type(pred) in (bool, int, float):
        return true_fn(*operands) if pred else false_fn(*operands)
    is_truth = isinstance(pred, _Tensor) and pred.numel() == 1
    key = _key_of(true_fn, false_fn, operands) if is_truth else None
    if key is not None and key not in _CHECKED:
        return call_to_check(_check, (key, real), {})
    if key is None or not _CHECKED[key]:
        return call_for_real(*real)
    result = true_fn(*operands) if pred else false_fn(*operands)
    return _tied(result, _with_gradients(operands)) if key[-1] else result


def while_loop(real: Arguments, /, cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    if _is_exporting():
        return call_to_check(*real)
    key = _key_of(cond_fn, body_fn, carried_inputs)
    if key is not None and key[-1] == 0 and key not in _CHECKED:
        return call_to_check(_check, (key, real), {})
    if key is None or not _CHECKED.get(key) or key[-1]:
        return call_for_real(*real)
    kind, carried = _CHECKED[key], tuple(carried_inputs)
    if not cond_fn(*carried):
        return carried[0].clone() if kind is _Tensor else kind([each.clone() for each in carried])
    while True:
        result = body_fn(*carried)
        carried = (result,) if kind is _Tensor else tuple(result)
        if not cond_fn(*carried):
            return result
