"""NumPy on arrays, as tensor ops. This is the table of rules.

A rule declines by raising one of ERRORS_OF_OPS before it has written anything. The call is then
NumPy's own, with its own errors and warnings.
"""

import functools
from typing import Any

import torch

from firesteel._prelude.array_arithmetic import (
    REDUCTIONS,
    UFUNCS,
    apply_in_place,
    apply_ufunc,
    clip,
    convert_array,
    dot,
    einsum,
    norm,
    outer,
    reduce_array,
    tensordot,
    where,
)
from firesteel._prelude.array_operands import (
    array_on,
    ask_numpy,
    in_numpy,
    known,
    made_from_tensor,
    numpy_is_lenient,
    scalar_in,
    tensor_behind,
    tensor_of,
    tensor_on,
)
from firesteel._prelude.array_shapes import (
    array_length,
    copy_array,
    filled_like,
    from_numpy,
    join_arrays,
    new_array,
    read_array,
    rearrange,
    same_array,
    stack_along,
    to_numpy,
    to_tensor,
    with_one_shape,
    write_array,
)
from firesteel._prelude.basics import ERRORS_OF_OPS, Function, call_for_real

__all__ = [
    "ARRAY_RULES",
    "array_on",
    "ask_numpy",
    "call_on_arrays",
    "made_from_tensor",
    "numpy_is_lenient",
    "scalar_in",
    "tensor_behind",
    "tensor_on",
]


def call_on_arrays(function: Function, arguments: Any, keywords: Any, rule: Function) -> Any:
    try:
        return rule(*arguments, **keywords)
    except ERRORS_OF_OPS:
        pass
    return call_for_real(function, arguments, keywords)


_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and_": "bitwise_and",
    "or_": "bitwise_or",
    "xor": "bitwise_xor",
}
_OTHER_OPERATORS = {
    "matmul": "matmul",
    "neg": "negative",
    "abs": "absolute",
    "invert": "invert",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_partial = functools.partial
_OF_BOTH: dict[str, Function] = {
    **{
        name: _partial(reduce_array, name)
        for name in (*REDUCTIONS, "var", "std", "argmax", "argmin", "cumsum", "prod")
    },
    **{name: _partial(rearrange, name) for name in ("squeeze", "swapaxes", "ravel")},
    "clip": clip,
    "dot": dot,
}


ARRAY_RULES: dict[str, Function] = {
    **{f"numpy.{name}": _partial(apply_ufunc, name) for name in UFUNCS},
    **{f"{kind}.{name}": rule for name, rule in _OF_BOTH.items() for kind in ("numpy", "method")},
    **{
        f"operator.{name}": _partial(apply_ufunc, ufunc)
        for name, ufunc in (_ARITHMETIC | _OTHER_OPERATORS).items()
    },
    **{
        f"operator.i{name.rstrip('_')}": _partial(apply_in_place, ufunc)
        for name, ufunc in _ARITHMETIC.items()
    },
    **{
        f"method.{name}": _partial(rearrange, name)
        for name in ("reshape", "transpose", "flatten", "copy")
    },
    **{
        f"numpy.{name}": _partial(with_one_shape, name)
        for name in ("reshape", "transpose", "expand_dims")
    },
    "method.astype": convert_array,
    "numpy.where": where,
    "numpy.outer": outer,
    "numpy.concatenate": _partial(join_arrays, torch.cat),
    "numpy.stack": _partial(join_arrays, torch.stack),
    "numpy.zeros_like": _partial(filled_like, 0),
    "numpy.ones_like": _partial(filled_like, 1),
    "numpy.asarray": same_array,
    "numpy.array": copy_array,
    "numpy.copy": copy_array,
    "numpy.vstack": _partial(stack_along, 0),
    "numpy.hstack": _partial(stack_along, 1),
    "numpy.einsum": einsum,
    "numpy.tensordot": tensordot,
    "numpy.linalg.norm": norm,
    "numpy.amax": _OF_BOTH["max"],
    "numpy.amin": _OF_BOTH["min"],
    **{
        f"new.numpy.{name}": _partial(new_array, name)
        for name in "array asarray zeros ones full arange linspace eye identity".split()
    },
    "torch.as_tensor": _partial(to_tensor, torch.as_tensor),
    "torch.tensor": _partial(to_tensor, torch.tensor),
    "operator.getitem": read_array,
    "operator.setitem": write_array,
    "operator.len": array_length,
    "attribute.T": lambda array, _: rearrange("transpose", array),
    "attribute.shape": lambda array, _: tuple(known(tensor_behind(array)).shape),
    "attribute.ndim": lambda array, _: known(tensor_behind(array)).dim(),
    "attribute.size": lambda array, _: known(tensor_behind(array)).numel(),
    "attribute.dtype": lambda array, _: known(ask_numpy(in_numpy, tensor_of(array).dtype)),
    "torch.numpy": to_numpy,
    "torch.from_numpy": from_numpy,
}
