"""Gradients that are taken inside the function, and what optimizers do with them."""

from typing import Any

from torch import Tensor, float32, no_grad

from firesteel._prelude.basics import Arguments, Function, call_directly, call_for_real


def gradient_receivers(inputs: Arguments, accumulates: bool) -> Any:
    raise NotImplementedError


def take_gradients(*arguments: Any) -> Any:
    raise NotImplementedError


def set_gradient(leaf: Tensor, gradient: Tensor) -> None:
    raise NotImplementedError


def run_engine(engine: Function, arguments: Arguments, keywords: Any, values: Arguments) -> Any:
    outputs, seeds, retains, creates, inputs, allows_unused, accumulates = values
    leaves = (
        None
        if creates and (accumulates or not retains)
        else gradient_receivers(inputs, accumulates)
    )
    if leaves is None or (
        accumulates and [leaf for leaf in leaves if leaf.grad is not None and leaf.grad.is_sparse]
    ):
        return call_for_real(engine, arguments, keywords)
    gradients = take_gradients(outputs, seeds, leaves, retains, creates, allows_unused)
    if gradients is None:
        return call_for_real(engine, arguments, keywords)
    if not accumulates:
        return gradients
    with no_grad():
        for leaf, gradient in zip(leaves, gradients, strict=True):
            if gradient is not None and leaf.grad is None:
                set_gradient(leaf, gradient)
            elif gradient is not None:
                leaf.grad.add_(gradient)
    return None


def group_tensors(binding: Function, lists: Any, with_indices: bool) -> Any:
    """Where there is one group. A step that is counted on the CPU belongs to any."""
    if not lists or not lists[0] or not isinstance(lists[0][0], Tensor):
        return call_directly(binding, lists, with_indices)
    key, count = (lists[0][0].device, lists[0][0].dtype), len(lists[0])
    for position, tensors in enumerate(lists):
        strangers = [
            each
            for each in tensors
            if not isinstance(each, Tensor)
            or not (
                (each.device, each.dtype) == key
                or (position > 0 and each.is_cpu and each.dtype is float32)
            )
        ]
        if strangers or len(tensors) not in (0, count):
            return call_directly(binding, lists, with_indices)
    return {key: ([list(each) for each in lists], list(range(count)) if with_indices else [])}
