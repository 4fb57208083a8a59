"""Does the recorded work again, on torch.export's tensors and symbolic sizes.

A tensor is known by the address of the recording's own, all of which stay alive. A number that
comes from a size is followed through the registers, and each guard on one becomes one of torch's.
"""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, has_free_symbols
from torch.utils import _pytree as pytree

from firesteel._backends import call_of
from firesteel._export.segments import OBJECT, REGISTER, Check, Segment, refusal
from firesteel._graphs import Node, Value

_SYMBOLS = (SymInt, SymFloat, SymBool)
_WORD = struct.calcsize("P")
_PARTS_OF_SLICE = {
    object.__basicsize__ + i * _WORD: name for i, name in enumerate(["start", "stop", "step"])
}
_negated: Callable[[SymBool], SymBool] = torch.sym_not
# Python's own would ask for the number's value.
_ON_SYMBOLS: dict[Any, Any] = {
    int: torch.sym_int,
    float: torch.sym_float,
    math.sqrt: torch.sym_sqrt,
    operator.not_: lambda x: _negated(x) if isinstance(x, SymBool) else x == 0,
    bool: lambda x: x if isinstance(x, SymBool) else x != 0,
}
_OF_TWO: dict[Any, Any] = {min: torch.sym_min, max: torch.sym_max}


def _on_symbols(callee: Any, arguments: list[Any]) -> Any:
    if not any(isinstance(each, _SYMBOLS) for each in arguments):
        return callee
    if getattr(callee, "__objclass__", None) in (int, float, bool):
        return getattr(operator, callee.__name__, None) or (
            lambda first, *rest: getattr(first, callee.__name__)(*rest)
        )
    return {1: _ON_SYMBOLS, 2: _OF_TWO}.get(len(arguments), {}).get(callee, callee)


class Symbolic:
    def __init__(self, tensors: dict[int, Tensor]) -> None:
        self.tensors = tensors
        self.conditions: list[SymBool] = []

    def own(self, value: Any) -> Any:
        """With torch.export's tensors in place of the recording's."""
        return pytree.tree_map_only(Tensor, lambda each: self.tensors.get(id(each), each), value)

    def require(self, value: Any, seen: Any, site: Any) -> None:
        if not isinstance(value, _SYMBOLS) or not has_free_symbols(value):
            return
        if free_unbacked_symbols(value):
            raise refusal(site, "what happens here depends on the data of a tensor")
        condition = value == seen
        if isinstance(value, SymBool):
            condition = value if seen else _negated(value)
        self.conditions.append(condition)
        torch._check(condition)  # type: ignore[no-untyped-call]

    def run(self, segments: list[Segment]) -> Any:
        numbers: dict[int, Any] = {}
        for segment, following in zip(segments, [*segments[1:], None], strict=True):
            _Pass(self, segment, numbers).run()
            if following is None:
                return self.own(segment.build([segment.result or (0, 0)], numbers)[0])
            numbers = self._cross_exit(segment, numbers, following)
        return None

    def _cross_exit(
        self, segment: Segment, numbers: dict[int, Any], following: Segment
    ) -> dict[int, Any]:
        carried = segment.build(segment.carried, numbers)
        after = {
            index: carried[index]
            for index, (kind, home) in enumerate(segment.carried)
            if kind == OBJECT or (kind == REGISTER and home in numbers)
        }
        if segment.call is None:
            return after
        callee, arguments, keywords = segment.build_call(segment.call, numbers)
        seen = following.registers[len(carried)]
        if isinstance(seen, BaseException):
            raise refusal(segment.site, f"it catches {seen!r}")
        leaves = pytree.tree_leaves((arguments, keywords))
        fills_cache = segment.stop is not None and segment.stop["kind"] == "cache"
        # What fills a cache is a constant, and what changes a mode shows in the graphs.
        if not fills_cache:
            leaves += pytree.tree_leaves(seen)
        if any(isinstance(each, (Tensor, slice, *_SYMBOLS)) for each in leaves):
            result = after[len(carried)] = _on_symbols(callee, arguments)(
                *self.own(arguments), **self.own(keywords)
            )
            for real, own in zip(pytree.tree_leaves(seen), pytree.tree_leaves(result), strict=True):
                if isinstance(real, Tensor):
                    self.tensors[id(real)] = own
        return after


class _Pass:
    """One segment's checks, with each node as soon as they need it."""

    def __init__(self, whole: Symbolic, segment: Segment, numbers: dict[int, Any]) -> None:
        self._whole, self._segment, self._numbers = whole, segment, numbers
        self._values: dict[int, Any] = {}
        self._done = 0
        work = segment.work
        inputs = zip(work.graph.inputs, work.inputs, strict=True) if work else ()
        self._homes = {value.id: home for value, home in inputs}
        self._variables: dict[int, list[tuple[int, int, int]]] = {}
        for node, *place in work.variables if work else ():
            self._variables.setdefault(node, []).append((place[0], place[1], place[2]))

    def run(self) -> None:
        for check in self._segment.checks:
            self._check(check)
        if work := self._segment.work:
            self._run_nodes(lambda: self._done < len(work.graph.nodes))
            for value, home in zip(work.graph.outputs, work.outputs, strict=True):
                self._whole.tensors[id(self._segment.registers[home])] = self._argument(value)

    def _register(self, index: int) -> Any:
        value = self._numbers.get(index, self._segment.registers[index])
        return self._whole.tensors.get(id(value), value) if isinstance(value, Tensor) else value

    def _check(self, check: Check) -> None:
        kind, subject, out, detail, site_index = check
        numbers, site = self._numbers, self._segment.sites[site_index]
        if kind == "size":
            numbers[out] = self._register(subject).size(detail)
        elif kind == "planned size":
            self._run_nodes(lambda: detail[0] not in self._values)
            numbers[out] = self._values[detail[0]].size(detail[1])
        elif kind == "sizes":
            for size, seen in zip(self._register(subject).shape, detail, strict=True):
                if seen >= 0:
                    self._whole.require(size, seen, site)
        elif kind == "compute":
            self._compute(check)
        elif subject not in numbers or isinstance(numbers[subject], Tensor):
            return
        elif kind == "equals":
            self._whole.require(numbers[subject], detail, site)
        elif kind == "item" or (kind == "entry" and detail in numbers[subject]):
            numbers[out] = numbers[subject][detail]
        elif kind == "attributes":
            numbers[out] = vars(numbers[subject])
        elif kind == "word" and isinstance(numbers[subject], slice):
            numbers[out] = getattr(numbers[subject], _PARTS_OF_SLICE[detail])
        elif kind == "word" and type(self._segment.registers[out]) in (int, float):
            raise refusal(site, "it keeps a number that may come from a size in an object")

    def _compute(self, check: Check) -> None:
        operands = [check.detail.callee, *check.detail.arguments]
        # Any other is a query of state, whose answer now is that of the recording.
        if any(
            kind == OBJECT
            or (
                kind == REGISTER
                and (index in self._numbers or isinstance(self._segment.registers[index], Tensor))
            )
            for kind, index in operands
        ):
            callee, arguments, keywords = self._segment.build_call(check.detail, self._numbers)
            arguments = [
                self._whole.own(each) if isinstance(each, Tensor) else each for each in arguments
            ]
            self._numbers[check.out] = _on_symbols(callee, arguments)(*arguments, **keywords)

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, Value):
            is_known = argument.id in self._values
            return (
                self._values[argument.id] if is_known else self._register(self._homes[argument.id])
            )
        return [*map(self._argument, argument)] if isinstance(argument, list) else argument

    def _run_nodes(self, goes_on: Callable[[], bool]) -> None:
        work = self._segment.work
        while work and goes_on():
            index, self._done = self._done, self._done + 1
            node = work.graph.nodes[index]
            arguments = self._argument(node.arguments)
            for position, item, home in self._variables.get(index, ()):
                if item < 0:
                    arguments[position] = self._register(home)
                else:
                    arguments[position][item] = self._register(home)
            if work.grad_enabled[index] == torch.is_grad_enabled():
                results = self._run(node, arguments, work.sites[index])
            else:
                with torch.set_grad_enabled(work.grad_enabled[index]):
                    results = self._run(node, arguments, work.sites[index])
            flat = [results] if isinstance(results, Tensor) else pytree.tree_leaves(results)
            for value, result in zip(node.results, flat, strict=False):
                if value is not None:
                    self._values[value.id] = result

    def _run(self, node: Node, arguments: list[Any], site: int) -> Any:
        if node.op == "firesteel::cached_cast":
            return arguments[0].to(arguments[1])
        if not node.op.startswith("aten::"):
            raise refusal(self._segment.sites[site], f"only firesteel has the op {node.op}")
        op, positional, keywords = call_of(node, arguments)
        return op(*positional, **keywords)
