"""Ops on tensor subclasses that have a `__torch_dispatch__`."""

from contextlib import nullcontext
from typing import Any

import torch

from firesteel._prelude.basics import Arguments, Function, call_for_real

_MM, _ADDMM = torch.ops.aten.mm.default, torch.ops.aten.addmm.default
_Tensor, _is_grad_enabled, _no_grad = torch.Tensor, torch.is_grad_enabled, torch.no_grad


def next_dispatched(binding: Function, arguments: Any, keywords: Any, results: Arguments) -> Any:
    raise NotImplementedError


def is_wrapper(value: Any) -> bool:
    raise NotImplementedError


def _ask(kind: Any, op: Any, operands: Arguments, keywords: Any) -> Any:
    # Autograd does not see what the subclass does with its inner tensors.
    inner = [part for each in operands if type(each) is kind for part in vars(each).values()]
    is_taped = _is_grad_enabled() and any(
        isinstance(part, _Tensor) and part.requires_grad for part in inner
    )
    with _no_grad() if is_taped or not inner else nullcontext():
        result = kind.__torch_dispatch__(op, (kind,), operands, keywords)
    return call_for_real(op, operands, keywords) if result is NotImplemented else result


class _Product(torch.autograd.Function):
    """With a wrapper that takes no gradient. Eager's backward asks it for products too."""

    @staticmethod
    def forward(context: Any, kind: Any, op: Any, *operands: Any) -> Any:
        left, right = operands[-2:]
        context.save_for_backward(
            left if right.requires_grad else None, right if left.requires_grad else None
        )
        return _ask(kind, op, operands, {})

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        left, right = context.saved_tensors
        by_right = None if left is None else left.t().mm(gradient)
        by_left = None if right is None else gradient.mm(right.t())
        by_bias = (gradient,) * (len(context.needs_input_grad) - 4)
        return None, None, *by_bias, by_left, by_right


def _dispatch(op: Any, operands: Any, keywords: Any, tensors: Arguments, writes: bool) -> Any:
    wrappers = [tensor for tensor in tensors if is_wrapper(tensor)]
    if not wrappers:
        return op(*operands, **keywords)
    kind = type(wrappers[0])
    if writes or [each for each in wrappers if type(each) is not kind]:
        return call_for_real(op, operands, keywords)
    if not (_is_grad_enabled() and [tensor for tensor in tensors if tensor.requires_grad]):
        return _ask(kind, op, operands, keywords)
    is_product = (op is _MM or op is _ADDMM) and not keywords and not tensors[0].is_complex()
    if is_product and not [each for each in wrappers if each.requires_grad]:
        return _Product.apply(kind, op, *operands)  # type: ignore[no-untyped-call]
    return call_for_real(op, operands, keywords)


def run_dispatched(binding: Function, arguments: Arguments, keywords: Any) -> Any:
    results: Arguments = ()
    while (step := next_dispatched(binding, arguments, keywords, results)) is not None:
        if step[0] is None:
            return step[1]
        results = (*results, _dispatch(*step))
    return call_for_real(binding, arguments, keywords)
