"""Indexing, where sizes change.

torch's binding looks at the sizes itself, and skips a slice that happens to cover everything. These
spell out the ops. If one fails, or an index is of a rarer kind, the binding is called after all.
"""

from typing import Any

from torch import Tensor, int32, int64

from firesteel._prelude.basics import ERRORS_OF_OPS, call_directly


def aten(name: str, /, *arguments: Any) -> Any:
    """Call an overload of an ATen op, with no binding in between."""
    raise NotImplementedError


def _view(tensor: Tensor, index: Any) -> tuple[Any, list[Any]]:
    """Apply the basic indices. Also gives the tensors among them, each at its dimension."""
    items = index if type(index) is tuple else (index,)
    unnamed = tensor.dim() - len([item for item in items if item is not None and item is not ...])
    view, dim = tensor, 0
    picks: list[Any] = []
    if unnamed < 0:
        return None, picks
    for item in items:
        if type(item) is int:
            view = aten("select.int", view, dim, item)
        elif type(item) is slice:
            parts = [part for part in (item.start, item.stop, item.step) if part is not None]
            if [part for part in parts if type(part) is not int]:
                return None, picks
            if parts:
                step = 1 if item.step is None else item.step
                view = aten("slice.Tensor", view, dim, item.start, item.stop, step)
            dim += 1
        elif item is None:
            view = aten("unsqueeze.default", view, dim)
            dim += 1
        elif item is ... and unnamed >= 0:
            dim, unnamed = dim + unnamed, -1
        elif type(item) is Tensor and item.dim() > 0 and item.dtype in (int32, int64):
            picks += [None] * (dim - len(picks)) + [item]
            dim += 1
        else:
            return None, picks
    return view, picks


def read_indexed(binding: Any, tensor: Tensor, index: Any, /) -> Any:
    try:
        view, picks = _view(tensor, index)
        if view is not None and picks:
            return aten("index.Tensor", view, picks)
        if view is not None:
            return aten("alias.default", view) if view is tensor else view
    except ERRORS_OF_OPS:
        pass
    return call_directly(binding, tensor, index)


def write_indexed(binding: Any, tensor: Tensor, index: Any, value: Any, /) -> Any:
    try:
        view, picks = _view(tensor, index)
        if view is not None and not picks:
            if type(value) in (bool, int, float):
                view.fill_(value)
                return None
            if type(value) is Tensor and 0 < value.dim() <= view.dim():
                view.copy_(value)
                return None
    except ERRORS_OF_OPS:
        pass
    return call_directly(binding, tensor, index, value)
