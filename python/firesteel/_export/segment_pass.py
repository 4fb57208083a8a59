"""Does one segment's checks and ops again, on symbolic sizes."""

import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from firesteel._backends import call_of
from firesteel._export.numbers import AsRecorded, compute, holds
from firesteel._export.segments import OBJECT, REGISTER, Check, Segment, Turns, Unrollable, refusal
from firesteel._export.symbolic import Symbolic
from firesteel._graphs import Node, Value
from firesteel._report.findings import Site

_WORD = struct.calcsize("P")
_PARTS_OF_SLICE = {
    object.__basicsize__ + i * _WORD: name for i, name in enumerate(["start", "stop", "step"])
}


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

    def run(self, skips_test: bool) -> None:
        for check in self._segment.checks:
            if check.kind == "goes on" and skips_test:
                skips_test = False
            else:
                self._check(check)
        if work := self._segment.work:
            self._run_nodes(lambda: self._done < len(work.graph.nodes))
            for value, home in zip(work.graph.outputs, work.outputs, strict=True):
                self._whole.tensors[id(self._segment.registers[home])] = self._argument(value)

    def _register(self, index: int) -> Any:
        value = self._segment.registers[index]
        if id(value) not in self._whole.tensors:
            value = self._numbers.get(index, value)
        if isinstance(value, Tensor | AsRecorded):
            value = self._whole.own(value)
        # NumPy's would be spelled as such in the program's code.
        return float(value) if isinstance(value, float) else value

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
            with self._whole.at(site):
                self._compute(check)
        elif subject not in numbers or isinstance(numbers[subject], Tensor):
            return
        elif kind in ("length", "length of entry", "item") and holds(numbers[subject], Turns):
            raise Unrollable
        elif kind in ("equals", "goes on") or isinstance(numbers[subject], AsRecorded):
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
            if holds(arguments, Turns):
                raise Unrollable
            if holds(arguments, Tensor):
                arguments = self._whole.own(arguments)
            seen = self._segment.registers[check.out]
            self._numbers[check.out] = compute(callee, arguments, keywords, seen)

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
            if work.grad_enabled[index] != torch.is_grad_enabled():
                torch.set_grad_enabled(work.grad_enabled[index])
            site = self._segment.sites[work.sites[index]]
            with self._whole.at(site):
                results = self._run(node, self._arguments_of(index, node), site)
            flat = [results] if isinstance(results, Tensor) else pytree.tree_leaves(results)
            for value, result in zip(node.results, flat, strict=False):
                if value is not None:
                    self._values[value.id] = result

    def _arguments_of(self, index: int, node: Node) -> Any:
        arguments = self._argument(node.arguments)
        for position, item, home in self._variables.get(index, ()):
            if item < 0:
                arguments[position] = self._register(home)
            else:
                arguments[position][item] = self._register(home)
        return arguments

    def _run(self, node: Node, arguments: list[Any], site: Site | None) -> Any:
        if node.op == "firesteel::cached_cast":
            return arguments[0].to(arguments[1])
        if not node.op.startswith("aten::"):
            raise refusal(site, f"only firesteel has the op {node.op}")
        op, positional, keywords = call_of(node, arguments)
        dtypes = tuple(each and each.dtype for each in node.results)
        return self._whole.write(op, positional, keywords, dtypes)


def pass_over(
    symbolic: Symbolic, segment: Segment, numbers: dict[int, Any], skips_test: bool
) -> None:
    """`skips_test` leaves out the first test of a loop, which a scan answers for."""
    for index, value in enumerate(segment.registers):
        if id(value) in symbolic.lists:
            numbers[index] = symbolic.lists[id(value)]
    _Pass(symbolic, segment, numbers).run(skips_test)
    for _, call, _ in segment.effects:
        callee, operands, _ = segment.build_call(call, {})
        if callee is list.append and id(operands[0]) in symbolic.lists:
            symbolic.lists[id(operands[0])] += segment.build(call.arguments[1:], numbers)
