import operator
from collections.abc import Iterable

from torch import Tensor

from firesteel import _native
from firesteel._marks import allow_in_graph


@allow_in_graph
def mark_dynamic(tensor: Tensor, dim: int | Iterable[int]) -> None:
    """Say that a size of `tensor` will change, so that its first recording serves every size."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"firesteel.mark_dynamic expects a tensor, got {type(tensor).__name__}")
    dims = [operator.index(each) for each in (dim if isinstance(dim, Iterable) else (dim,))]
    rank = tensor.dim()
    if not all(-rank <= each < rank for each in dims):
        raise IndexError(f"firesteel.mark_dynamic got dim {dim} for a tensor of rank {rank}")
    for each in dims:
        _native.mark_dimension(tensor, each % rank)
