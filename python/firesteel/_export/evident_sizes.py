"""The sizes of contiguous results that follow from contiguous operands with no new condition."""

from itertools import zip_longest
from typing import Any

import torch
from torch import SymInt, Tensor

_aten = torch.ops.aten
_LIKE_FIRST = {_aten.dropout.default, _aten.gelu.default, _aten.softmax.int}
_NORMS = {_aten.layer_norm.default, _aten.rms_norm.default}


def expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, SymInt) else size


def is_evidently_contiguous(sizes: tuple[Any, ...], strides: tuple[Any, ...]) -> bool:
    """Of expressions. To ask the tensor might add a condition."""
    expected = 1
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def _broadcast(tensors: list[Tensor]) -> list[Any] | None:
    result = []
    for sizes in zip_longest(*(reversed(each.shape) for each in tensors), fillvalue=1):
        others = {expression(size): size for size in sizes if expression(size) != 1}
        if len(others) > 1:
            return None
        result.append(next(iter(others.values()), 1))
    return result[::-1]


def evident_sizes(op: Any, operands: list[Any], tensors: list[Tensor]) -> list[Any] | None:
    if not tensors or [str(each.type) for each in op._schema.returns] != ["Tensor"]:
        return None
    if torch.Tag.pointwise in op.tags:
        has_format = any(isinstance(each, torch.memory_format) for each in operands)
        return None if has_format else _broadcast(tensors)
    sizes = [*tensors[0].shape]
    # The recording has shown that the sizes which must agree do, if they cannot change.
    if any(isinstance(size, SymInt) for each in tensors[1:] for size in each.shape):
        return None
    if op is _aten.linear.default:
        is_plain = isinstance(sizes[-1], int) and tensors[1].dim() == 2
        return [*sizes[:-1], tensors[1].shape[0]] if is_plain else None
    if op in _NORMS:
        normalized = [*operands[1], *sizes[-len(operands[1]) :]]
        return sizes if all(isinstance(size, int) for size in normalized) else None
    return sizes if op in _LIKE_FIRST else None
