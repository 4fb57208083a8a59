"""Writes ops into the graph that torch.export is tracing.

Nearly all of torch's time goes to working out each result's symbolic layout, and a model asks the
same few questions again and again. So each is asked once.
"""

import contextlib
import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._subclasses.fake_impls import fast_detach
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import proxy_tensor
from torch.fx.node import map_aggregate

from firesteel._export.evident_sizes import evident_sizes, expression, is_evidently_contiguous
from firesteel._export.numbers import SYMBOLS


class _Unusual(Exception):
    """An op or an operand that only torch's own tracing can follow."""


class _Layout(NamedTuple):
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any
    dtype: torch.dtype
    device: torch.device
    is_contiguous: bool


class _Answer(NamedTuple):
    tensor: FakeTensor
    layout: _Layout


def current_tracer() -> Any:
    return proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]


class OpWriter:
    def __init__(self) -> None:
        self._tracer = current_tracer()
        self._fake_mode: Any = torch._guards.active_fake_mode()
        self._module_stack = {
            key: (path, getattr(kind, "__qualname__", kind))
            for key, (path, kind) in self._tracer.module_stack.items()
        }
        self._answers: dict[Hashable, _Answer | list[_Answer]] = {}
        # With each tensor, so that its address stays its own.
        self._layouts: dict[int, tuple[Tensor, _Layout]] = {}

    def write(self, op: Any, arguments: list[Any], keywords: dict[str, Any], dtypes: Any) -> Any:
        """`dtypes` are those that the recorded op gave."""
        untraced = proxy_tensor.disable_proxy_modes_tracing()
        with contextlib.suppress(_Unusual), torch._C.DisableTorchFunction(), untraced:
            answer = self._look_up(op, arguments, keywords, dtypes)
            nodes: Any = map_aggregate((tuple(arguments), keywords), self._node_of)
            return self._add(op, nodes[0], nodes[1], answer)
        self._layouts.clear()  # It may change one.
        return op(*arguments, **keywords)

    def _look_up(
        self, op: Any, arguments: list[Any], keywords: dict[str, Any], dtypes: Any
    ) -> _Answer | list[_Answer]:
        if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
            raise _Unusual
        operands = [*arguments, *keywords.values()]
        described = self._describe(operands)
        question: Hashable = op, described, *keywords
        layouts = [each for each in described if isinstance(each, _Layout)]
        is_plain = all(each.is_contiguous and each.device == layouts[0].device for each in layouts)
        if is_plain and all(dtypes):
            tensors = [each for each in operands if isinstance(each, Tensor)]
            if (sizes := evident_sizes(op, operands, tensors)) is not None:
                op, arguments = torch.empty, [sizes]
                keywords = {"dtype": dtypes[0], "device": layouts[0].device}
                question = tuple(map(expression, sizes)), *keywords.values()
        if question not in self._answers:
            self._answers[question] = self._ask(op, arguments, keywords)
        return self._answers[question]

    def _describe(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self._describe, value))
        if isinstance(value, SYMBOLS):
            if not value.node.has_hint():
                raise _Unusual
            return value.node.expr
        if not isinstance(value, Tensor):
            return type(value), value
        if id(value) in self._layouts:
            return self._layouts[id(value)][1]
        if not isinstance(value, FakeTensor) or value.layout != torch.strided:
            raise _Unusual
        numbers = value.shape, value.stride(), [value.storage_offset()]
        self._describe(numbers)  # Each has to have a hint.
        sizes, strides, (offset,) = (tuple(map(expression, each)) for each in numbers)
        is_contiguous = is_evidently_contiguous(sizes, strides)
        return _Layout(sizes, strides, offset, value.dtype, value.device, is_contiguous)

    def _ask(
        self, op: Any, arguments: list[Any], keywords: dict[str, Any]
    ) -> _Answer | list[_Answer]:
        # To fill torch's own cache takes as long again as the op.
        caches, self._fake_mode.cache_enabled = self._fake_mode.cache_enabled, False
        try:
            results = op(*arguments, **keywords)
        finally:
            self._fake_mode.cache_enabled = caches
        if isinstance(results, list | tuple):
            return [*map(self._answer, results)]
        return self._answer(results)

    def _answer(self, result: Any) -> _Answer:
        if not isinstance(result, FakeTensor):
            raise _Unusual
        return _Answer(fast_detach(self._fake_mode, result), self._describe(result))

    def _node_of(self, value: Any) -> Any:
        if isinstance(value, SYMBOLS):
            value = proxy_tensor.fetch_sym_proxy(self._tracer)(value)
        elif isinstance(value, Tensor):
            value = self._tracer.unwrap_proxy(value)
        return self._tracer.create_arg(value) if isinstance(value, Tensor | fx.Proxy) else value

    def _add(self, op: Any, arguments: Any, keywords: Any, answer: _Answer | list[_Answer]) -> Any:
        node = self._tracer.graph.call_function(op, arguments, keywords)
        node.meta["nn_module_stack"] = self._module_stack
        if isinstance(answer, list):
            node.meta["val"] = [each.tensor for each in answer]
            return [
                self._add(operator.getitem, (node, index), {}, each)
                for index, each in enumerate(answer)
            ]
        node.meta["val"] = answer.tensor
        # torch knows a node by its tensor's identity.
        tensor = fast_detach(self._fake_mode, answer.tensor)
        self._layouts[id(tensor)] = tensor, answer.layout
        proxy = fx.Proxy(node, self._tracer)
        proxy_tensor.track_tensor(tensor, proxy, constant=None, tracer=self._tracer)
        return tensor
