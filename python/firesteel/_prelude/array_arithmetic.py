"""NumPy's ufuncs, reductions and products, as tensor ops."""

from typing import Any

import torch

from firesteel._prelude.array_operands import (
    are_in_c_order,
    array_of,
    array_or_scalar,
    ask_numpy,
    common_of,
    in_torch,
    is_scalar,
    kind_of,
    known,
    loop_of,
    need,
    operand_as,
    range_of,
    reduced_of,
    tensor_of,
)
from firesteel._prelude.basics import Arguments, Function

_assert, _BOOL = torch._assert_async, torch.bool


def _computed(name: str, operands: Arguments) -> Any:
    op, may_warn = UFUNCS[name]
    loop = known(ask_numpy(loop_of, name, *[kind_of(each) for each in operands]))
    tensors = [operand_as(each, dtype) for each, dtype in zip(operands, loop, strict=False)]
    # NumPy has short cuts of its own for powers, which show in the dtype for bools.
    need(
        loop[0] is loop[len(operands) - 1]
        and (name != "power" or kind_of(operands[0]) is not _BOOL)
    )
    if may_warn and not loop[-1].is_floating_point:
        need(len(operands) == 2 and type(operands[1]) is int and operands[1] > 0)
    matrices = [each for each in tensors if each.dim() > 1]
    if name == "matmul":
        need(
            not [
                each for each in matrices if each.dim() > 2 and not are_in_c_order(each[..., 0, 0])
            ]
        )
    else:
        need((len(matrices) == 1 and tensors[0] is matrices[0]) or are_in_c_order(*matrices))
    result = op(*tensors)
    need(result.dtype is loop[-1])
    if may_warn and loop[-1].is_floating_point:
        _assert(result.sum().isfinite())
    return result


def apply_ufunc(name: str, /, *operands: Any, **keywords: Any) -> Any:
    need(not keywords)
    return array_or_scalar(_computed(name, operands))


def apply_in_place(name: str, target: Any, other: Any, /) -> Any:
    if is_scalar(target):
        return apply_ufunc(name, target, other)
    result, tensor = _computed(name, (target, other)), tensor_of(target)
    are_floats = result.is_floating_point() and tensor.is_floating_point()
    need(result.shape == tensor.shape and (result.dtype is tensor.dtype or are_floats))
    tensor.copy_(result)
    return target


def clip(array: Any, least: Any = None, most: Any = None, /, **keywords: Any) -> Any:
    need(not keywords and not (least is None and most is None))
    given = [each for each in (array, least, most) if each is not None]
    dtype = known(ask_numpy(common_of, *[kind_of(each) for each in given]))
    need(are_in_c_order(*[operand_as(each, dtype) for each in given]))
    result = tensor_of(array).to(dtype)
    if least is not None:
        result = result.maximum(operand_as(least, dtype))
    return array_or_scalar(result if most is None else result.minimum(operand_as(most, dtype)))


def where(condition: Any, /, *choices: Any) -> Any:
    need(len(choices) == 2)
    dtype = known(ask_numpy(common_of, *[kind_of(each) for each in choices]))
    first, second = [operand_as(each, dtype) for each in choices]
    need(are_in_c_order(tensor_of(condition), first, second))
    return array_of(first.where(tensor_of(condition).to(_BOOL), second))


def dot(left: Any, right: Any, /, **keywords: Any) -> Any:
    need(tensor_of(left).dim() in (1, 2) and tensor_of(right).dim() in (1, 2))
    return apply_ufunc("matmul", left, right, **keywords)


def outer(left: Any, right: Any, /, **keywords: Any) -> Any:
    column, row = tensor_of(left).reshape(-1, 1), tensor_of(right).reshape(1, -1)
    return apply_ufunc("multiply", array_of(column), array_of(row), **keywords)


def reduce_array(
    name: str, array: Any, /, axis: Any = None, *rest: Any, keepdims: bool = False, **keywords: Any
) -> Any:
    tensor, lost = tensor_of(array), keywords.pop("ddof", 0) if name in ("var", "std") else 0
    need(not rest and not keywords and tensor.dim() > 0 and type(lost) is int)
    dtype = known(ask_numpy(reduced_of, name, tensor.dtype))
    dims = tuple(range(tensor.dim())) if axis is None else axis if type(axis) is tuple else (axis,)
    need(dims and not [dim for dim in dims if type(dim) is not int])
    gives_vector = tensor.dim() - len(dims) < 2 and name != "cumsum"
    need((gives_vector or are_in_c_order(tensor)) and lost in (0, 1))
    need(lost == 0 or [dim for dim in dims if tensor.size(dim) > 1])
    if name in ("argmax", "argmin"):
        need(type(axis) is not tuple and not keepdims)
        return array_or_scalar(getattr(tensor, name)(axis))
    if name == "cumsum":
        need(type(axis) is not tuple and not keepdims)
        return array_of((tensor.ravel() if axis is None else tensor).cumsum(axis or 0, dtype=dtype))
    tensor = tensor.to(dtype)
    if name == "prod":
        need(len(dims) == 1 or (axis is None and not keepdims))
        return array_or_scalar(tensor.prod(dims[0], keepdims) if len(dims) == 1 else tensor.prod())
    if name in ("var", "std"):
        result = getattr(tensor, name)(dims, correction=lost, keepdim=keepdims)
    else:
        result = getattr(tensor, REDUCTIONS[name])(dims, keepdim=keepdims)
    return array_or_scalar(result)


def convert_array(array: Any, kind: Any, /, **keywords: Any) -> Any:
    tensor, dtype = tensor_of(array), known(ask_numpy(in_torch, kind))
    need(not keywords and kind is not None)
    if tensor.is_floating_point() and not dtype.is_floating_point and dtype is not _BOOL:
        least, most = ask_numpy(range_of, dtype)
        _assert(((tensor > least - 1) & (tensor < most + 1)).all())
    result = tensor.to(dtype, copy=True)
    return array_or_scalar(result) if is_scalar(array) else array_of(result)


def _floats(arrays: Arguments) -> Any:
    tensors = [tensor_of(each) for each in arrays]
    dtype = known(ask_numpy(common_of, *[each.dtype for each in tensors]))
    need(dtype.is_floating_point)
    return [each.to(dtype) for each in tensors]


def einsum(equation: Any, /, *arrays: Any, **keywords: Any) -> Any:
    # Of one operand it may give a view.
    need(type(equation) is str and len(arrays) > 1 and not keywords)
    tensors, (operands, arrow, result) = _floats(arrays), equation.replace(" ", "").partition("->")
    need(arrow and "." not in equation and are_in_c_order(*tensors))
    # NumPy's result follows the order of the operands.
    for labels in operands.split(","):
        need(
            [each for each in labels if each in result]
            == [each for each in result if each in labels]
        )
    return array_or_scalar(torch.einsum(equation, *tensors).contiguous())


def tensordot(left: Any, right: Any, /, axes: Any = 2) -> Any:
    first, second = _floats((left, right))
    # torch would broadcast what NumPy refuses.
    need(
        type(axes) is int and 0 < axes <= first.dim() and first.shape[-axes:] == second.shape[:axes]
    )
    return array_of(torch.tensordot(first, second, axes))


def norm(
    array: Any, /, *rest: Any, axis: Any = None, keepdims: bool = False, **keywords: Any
) -> Any:
    need(not rest and not keywords and (axis is None or type(axis) is int))
    (tensor,) = _floats((array,))
    squares = reduce_array("sum", array_of(tensor * tensor), axis, keepdims=keepdims)
    return array_or_scalar(tensor_of(squares).sqrt())


# To the op, and whether NumPy warns of much that is not finite among its results.
UFUNCS: dict[str, tuple[Function, bool]] = {
    **{
        name: (getattr(torch, name), False)
        for name in """
        add subtract multiply negative absolute square maximum minimum matmul floor ceil trunc sin
        cos tan tanh arctan arctan2 hypot isnan isinf isfinite greater greater_equal less less_equal
        not_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
        """.split()
    },
    **{
        name: (getattr(torch, name), True)
        for name in """
        divide floor_divide remainder sqrt exp exp2 expm1 log log2 log10 log1p sinh cosh arcsin
        arccos
        """.split()
    },
    "equal": (torch.eq, False),
    "sign": (lambda x: x.where(x.isnan(), x.sign()), False),
    "rint": (torch.round, False),
    "invert": (torch.bitwise_not, False),
    "power": (torch.pow, True),
}
REDUCTIONS = {
    "sum": "sum",
    "mean": "mean",
    "max": "amax",
    "min": "amin",
    "any": "any",
    "all": "all",
}
