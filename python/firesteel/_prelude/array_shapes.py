"""Making, indexing, reshaping and joining NumPy's arrays, as tensor ops."""

from typing import Any

import torch

from firesteel._prelude.array_operands import (
    DTYPE_NAMES,
    are_in_c_order,
    array_of,
    array_or_scalar,
    ask_numpy,
    common_of,
    is_scalar,
    kind_of,
    known,
    made_by,
    need,
    operand_as,
    tensor_behind,
    tensor_of,
)
from firesteel._prelude.basics import Arguments, Function

_Tensor, _BOOL, _LONG, _CAT = torch.Tensor, torch.bool, torch.int64, torch.cat


def _index(index: Any) -> Any:
    """NumPy and torch order the result differently unless the arrays come first."""
    items = index if type(index) is tuple else (index,)
    parts = [tensor_of(each) if tensor_behind(each) is not None else each for each in items]
    tensors = [each for each in parts if type(each) is _Tensor]
    for each in parts:
        if type(each) is _Tensor:
            need(each.dtype in (_BOOL, _LONG) and each.dim() > 0)
        elif type(each) is slice:
            bounds = (each.start, each.stop, each.step)
            need(not [b for b in bounds if b is not None and type(b) is not int])
        else:
            need(each is None or each is ... or (type(each) is int and not tensors))
    need(len([each for each in parts if each is ...]) < 2)
    need(not [each for each in parts[: len(tensors)] if type(each) is not _Tensor])
    return tuple(parts), tensors


def read_array(array: Any, index: Any, /) -> Any:
    need(not is_scalar(array))
    parts, picks = _index(index)
    need(not picks or are_in_c_order(tensor_of(array), *picks))
    result = tensor_of(array)[parts]
    if result.dim() or [each for each in parts if each is ...]:
        return array_of(result)
    return array_or_scalar(result.clone())


def write_array(array: Any, index: Any, value: Any, /) -> None:
    tensor = tensor_of(array)
    parts, picks = _index(index)
    kind = kind_of(value)
    is_float = kind is float or (kind is not int and kind.is_floating_point)
    need(not is_scalar(array) and not picks and (tensor.is_floating_point() or not is_float))
    # The two may overlap, and NumPy then reads before it writes.
    tensor[parts].copy_(operand_as(value, tensor.dtype).clone())


def _sizes(sizes: Arguments) -> Any:
    sizes = sizes[0] if len(sizes) == 1 and type(sizes[0]) in (tuple, list) else sizes
    need(not [size for size in sizes if type(size) is not int])
    return sizes


def rearrange(name: str, array: Any, /, *arguments: Any, **keywords: Any) -> Any:
    tensor = tensor_of(array)
    if name in ("squeeze", "expand_dims") and not arguments and "axis" in keywords:
        arguments = (keywords.pop("axis"),)
    need(not keywords and not is_scalar(array) and (tensor.dim() > 0 or name != "swapaxes"))
    sizes = _sizes(arguments)
    if name == "reshape":
        need(arguments)
        return array_of(tensor.reshape(sizes))
    if name == "transpose":
        return array_of(tensor.permute(sizes if arguments else tuple(range(tensor.dim()))[::-1]))
    if name == "squeeze":
        need(not [dim for dim in sizes if tensor.size(dim) != 1])
        return array_of(tensor.squeeze(sizes) if arguments else tensor.squeeze())
    if name in ("swapaxes", "expand_dims"):
        return array_of(
            tensor.transpose(*sizes) if name == "swapaxes" else tensor.unsqueeze(*sizes)
        )
    need(not arguments)
    if name == "ravel":
        return array_of(tensor.ravel())
    copy = tensor.clone(memory_format=torch.contiguous_format)
    return array_of(copy.view(-1) if name == "flatten" else copy)


def join_arrays(op: Function, arrays: Any, /, axis: Any = 0, *rest: Any, **keywords: Any) -> Any:
    need(not rest and not keywords and type(arrays) in (tuple, list) and type(axis) is int)
    tensors = [tensor_of(each) for each in arrays]
    dtype = known(ask_numpy(common_of, *[each.dtype for each in tensors]))
    need(are_in_c_order(*tensors))
    return array_of(op([each.to(dtype) for each in tensors], axis))


def filled_like(fill: int, array: Any, /, *rest: Any, **keywords: Any) -> Any:
    need(not rest and not keywords)
    return array_of(torch.full_like(tensor_of(array), fill))


def new_array(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    if name in ("array", "asarray") and arguments and type(arguments[0]) is _Tensor:
        # `array` warns that a tensor knows nothing of its keyword `copy`.
        need(name == "asarray")
        return to_numpy(*arguments, **keywords)
    constant = known(ask_numpy(made_by, name, tuple(keywords), *arguments, *keywords.values()))
    need(constant.dtype in DTYPE_NAMES and constant.numel() > 0)
    return array_of(constant.clone())


def copy_array(array: Any, /, *rest: Any, **keywords: Any) -> Any:
    need(not rest and not keywords)
    return array_of(tensor_of(array).clone())


def stack_along(dim: int, arrays: Any, /, *rest: Any, **keywords: Any) -> Any:
    need(type(arrays) in (tuple, list) and arrays and not rest)
    tensors = [tensor_of(each) for each in arrays]
    if dim == 0:
        return join_arrays(
            _CAT, [array_of(t.reshape(1, -1) if t.dim() < 2 else t) for t in tensors], **keywords
        )
    return join_arrays(_CAT, arrays, 1 if tensors[0].dim() > 1 else 0, **keywords)


def to_tensor(function: Function, array: Any, /, *rest: Any, **keywords: Any) -> Any:
    need(not rest and not is_scalar(array) and not keywords.keys() - {"dtype"})
    tensor, dtype = tensor_of(array).detach(), keywords.get("dtype")
    need(dtype is None or type(dtype) is torch.dtype)
    return tensor.to(dtype or tensor.dtype, copy=function is torch.tensor)


def same_array(array: Any, /, *rest: Any, **keywords: Any) -> Any:
    need(not rest and not keywords and tensor_behind(array) is not None and not is_scalar(array))
    return array


def to_numpy(tensor: Any, /, *rest: Any, **keywords: Any) -> Any:
    need(not rest and not keywords and type(tensor) is _Tensor and tensor.is_cpu)
    need(tensor.dtype in DTYPE_NAMES and tensor.layout is torch.strided)
    need(not tensor.requires_grad and not tensor.is_neg())
    return array_of(tensor.detach())


def from_numpy(array: Any, /) -> Any:
    need(not is_scalar(array))
    return known(tensor_behind(array)).detach()


def array_length(array: Any, /) -> Any:
    return len(known(tensor_behind(array)))


def with_one_shape(name: str, array: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """As a function, its next argument would be the order."""
    need(len(arguments) < 2)
    return rearrange(name, array, *arguments, **keywords)
