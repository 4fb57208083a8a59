"""Between NumPy's arrays and tensors. NumPy itself is asked for the dtypes."""

import sys
import warnings
from typing import Any

import torch

from firesteel._prelude.basics import Arguments, Function

_full, _BOOL = torch.full, torch.bool
_DTYPES = {
    name: getattr(torch, name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
}
_LARGEST_CONSTANT = 1 << 22
DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


# These are always called for real.


def numpy_is_lenient() -> bool:
    """Whether it promotes as NumPy 2 does, and at most warns of arithmetic."""
    numpy = sys.modules.get("numpy")
    return (
        numpy is not None
        and not numpy.__version__.startswith("1.")
        and {*numpy.geterr().values()} <= {"warn", "ignore"}
    )


def tensor_on(array: Any) -> Any:
    flags = array.flags
    is_plain = flags.writeable and flags.aligned and array.dtype.isbuiltin == 1
    return torch.from_numpy(array) if is_plain and min(array.strides, default=0) >= 0 else None


def array_on(tensor: Any) -> Any:
    return tensor.numpy()


def scalar_in(tensor: Any) -> Any:
    return tensor.numpy()[()]


def in_numpy(kind: Any) -> Any:
    return sys.modules["numpy"].dtype(DTYPE_NAMES[kind]) if kind in DTYPE_NAMES else kind


def in_torch(kind: Any) -> Any:
    dtype = sys.modules["numpy"].dtype(kind)
    return _DTYPES[dtype.name] if dtype.isnative else None


def _dtype_of_scalar(kind: Any) -> Any:
    return in_torch(kind) if issubclass(kind, sys.modules["numpy"].generic) else None


def loop_of(name: str, *kinds: Any) -> Any:
    loop = getattr(sys.modules["numpy"], name).resolve_dtypes((*map(in_numpy, kinds), None))
    return tuple(map(in_torch, loop))


def common_of(*kinds: Any) -> Any:
    examples = [in_numpy(kind) if kind in DTYPE_NAMES else kind() for kind in kinds]
    return in_torch(sys.modules["numpy"].result_type(*examples))


def reduced_of(name: str, kind: Any) -> Any:
    return in_torch(getattr(sys.modules["numpy"].ones(2, in_numpy(kind)), name)().dtype)


def made_by(name: str, names: Arguments, *values: Any) -> Any:
    """The last values go to the keywords of these names."""
    count = len(values) - len(names)
    with warnings.catch_warnings(action="error"):
        array = getattr(sys.modules["numpy"], name)(
            *values[:count], **dict(zip(names, values[count:], strict=True))
        )
    return tensor_on(array) if array.nbytes <= _LARGEST_CONSTANT else None


def range_of(kind: Any) -> Any:
    return (torch.iinfo(kind).min, torch.iinfo(kind).max)


# The interpreter answers these.


def tensor_behind(value: Any) -> Any:
    """None for what is no array that a graph can read."""
    raise NotImplementedError


def made_from_tensor(maker: Function, tensor: Any) -> Any:
    raise NotImplementedError


def ask_numpy(question: Function, *constants: Any) -> Any:
    """None if it raises."""
    raise NotImplementedError


def need(condition: Any) -> None:
    if not condition:
        raise ValueError


def known(answer: Any) -> Any:
    need(answer is not None)
    return answer


def tensor_of(array: Any) -> Any:
    tensor = known(tensor_behind(array))
    # NumPy warns of much that it does with nothing.
    need(tensor.dtype in DTYPE_NAMES and tensor.numel() > 0)
    return tensor


def are_in_c_order(*tensors: Any) -> bool:
    """Otherwise NumPy and torch may order a result differently, which shows in what is a view."""
    for tensor in tensors:
        if tensor.dim() > 1 and not tensor.is_contiguous():
            steps = [s for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1 and s]
            if steps != sorted(steps, reverse=True):
                return False
    return True


def is_scalar(array: Any) -> bool:
    return type(array).__name__ != "ndarray"


def array_of(tensor: Any) -> Any:
    return made_from_tensor(array_on, tensor)


def array_or_scalar(tensor: Any) -> Any:
    return made_from_tensor(array_on if tensor.dim() else scalar_in, tensor)


def kind_of(value: Any) -> Any:
    """A dtype; or int or float, which give way to one."""
    if type(value) in (int, float):
        return type(value)
    if type(value) is bool:
        return _BOOL
    if tensor_behind(value) is None:
        return known(ask_numpy(_dtype_of_scalar, type(value)))
    return tensor_of(value).dtype


def operand_as(value: Any, dtype: Any) -> Any:
    if tensor_behind(value) is not None:
        return tensor_of(value).to(dtype)
    kind_of(value)
    number = value if type(value) in (bool, int, float) else value.item()
    if dtype is not _BOOL and not dtype.is_floating_point:
        least, most = ask_numpy(range_of, dtype)
        need(least <= number <= most)
    return _full((), number, dtype=dtype, device="cpu")
