"""`flex_attention` as plain ops, which a plan then makes one kernel of.

Its two functions are written for one position. They get indices that broadcast over all positions
at once, which is the same thing for as long as they stay elementwise.
"""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from firesteel._prelude.basics import ERRORS_OF_OPS, Arguments, call_for_real
from firesteel._prelude.indexing import aten

_Tensor, _arange, _ones, _float32 = torch.Tensor, torch.arange, torch.ones, torch.float32
_ATTEND = torch.ops.firesteel.attend.default
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_ELEMENTWISE = frozenset(
    """
    __and__ __floordiv__ __invert__ __or__ __pow__ __rand__ __rdiv__ __rfloordiv__ __rmod__ __ror__
    __rpow__ __rsub__ __rxor__ __xor__ __eq__ abs add bitwise_and bitwise_not bitwise_or bitwise_xor
    bool clamp clamp_max clamp_min clip cos div eq exp exp2 float floor floor_divide ge gt int le
    log log1p log2 logical_and logical_not logical_or long lt maximum minimum mul ne neg new_ones
    new_zeros pow reciprocal relu remainder rsqrt sigmoid sign sin sqrt square sub tanh to where
    """.split()
)
_OF_ANY_SHAPE = frozenset("dtype device".split())


class _Elementwise(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__
        if name == "__getitem__":
            table, index = args
            indices = index if type(index) is tuple else (index,)
            if len(indices) != table.dim() or [each for each in indices if not _is_index(each)]:
                raise ValueError
            if not [each for each in indices if type(each) is not int]:
                return table[index]
            place = table.device
            picks = [_arange(i, i + 1, device=place) if type(i) is int else i for i in indices]
            return aten("index.Tensor", table, picks)
        if name == "__get__" and function.__self__.__name__ in _OF_ANY_SHAPE:
            return function(*args)
        if name not in _ELEMENTWISE or [each for each in args if not _is_everywhere(each)]:
            raise ValueError
        return function(*args, **(kwargs or {}))


def _is_index(value: Any) -> bool:
    return type(value) is int or (
        type(value) is _Tensor and value.dim() in (0, 4) and not value.is_floating_point()
    )


def _is_everywhere(value: Any) -> bool:
    return not isinstance(value, _Tensor) or value.dim() in (0, 4)


def _fits(query: Any, key: Any, value: Any, block_mask: Any, enable_gqa: bool) -> bool:
    for each in (query, key, value):
        if type(each) is not _Tensor or not each.is_cpu or each.requires_grad or each.dim() != 4:
            return False
    (batch, heads, queries, depth), keys = query.shape, key.shape
    return bool(
        query.dtype in _DTYPES
        and query.dtype is key.dtype is value.dtype
        and query.numel() * value.numel() > 0
        and (batch, depth) == (keys[0], keys[3])
        and keys[:3] == value.shape[:3]
        and (heads == keys[1] or (enable_gqa and heads % keys[1] == 0))
        and (block_mask is None or block_mask.seq_lengths == (queries, keys[2]))
    )


def _attend(query: Any, key: Any, value: Any, score_mod: Any, block_mask: Any, scale: Any) -> Any:
    group = query.size(1) // key.size(1)
    if group > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    scores = query.to(_float32) @ key.to(_float32).transpose(-2, -1) * scale
    shape, place = scores.shape, query.device
    indices = [
        _arange(size, device=place).view([-1 if dim == own else 1 for dim in range(4)])
        for own, size in enumerate(shape)
    ]
    seen = _ones((), dtype=torch.bool, device=place)
    with _Elementwise():
        if block_mask is not None:
            seen = block_mask.mask_mod(*indices)
        if score_mod is not None:
            scores = score_mod(scores, *indices)
    if type(scores) is not _Tensor or scores.requires_grad or scores.dtype is not _float32:
        raise ValueError
    if scores.shape != shape:
        scores = scores.expand(shape)
    return _ATTEND(scores, seen, value.to(_float32)).to(query.dtype)


def flex_attention(
    real: Arguments,
    /,
    query: Any,
    key: Any,
    value: Any,
    score_mod: Any = None,
    block_mask: Any = None,
    scale: Any = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: Any = None,
) -> Any:
    wants_more = return_lse or kernel_options is not None or return_aux is not None
    if not wants_more and _fits(query, key, value, block_mask, enable_gqa):
        try:
            factor = query.size(3) ** -0.5 if scale is None else scale
            result = _attend(query, key, value, score_mod, block_mask, factor)
            if query.is_contiguous():
                return result
            # The result lies in the order of the queries.
            order = sorted(range(4), key=lambda dim: -query.stride(dim))
            return result.permute(order).contiguous().permute([order.index(d) for d in range(4)])
        except ERRORS_OF_OPS:
            pass
    return call_for_real(*real)
