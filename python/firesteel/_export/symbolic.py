"""Does the recorded work again, on torch.export's tensors and symbolic sizes.

A tensor is known by the address of the recording's own, all of which stay alive. A number that
comes from a size is followed through the registers, and each guard on one becomes one of torch's.
"""

import contextlib
import copy
import functools
import itertools
import math
import operator
import struct
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import SymBool, SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, has_free_symbols
from torch.utils import _pytree as pytree

from firesteel._backends import call_of
from firesteel._export.loops import Loop, count_turns, join
from firesteel._export.op_writer import SYMBOLS, OpWriter, current_tracer
from firesteel._export.segments import OBJECT, REGISTER, Check, Segment, Turns, Unrollable, refusal
from firesteel._graphs import Node, Value
from firesteel._report.findings import Site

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


class _Range:
    """A loop asks for no more than these three, and a real range would fix them."""

    def __init__(self, *parts: Any) -> None:
        self.start, self.stop, self.step = (*(0,) * (len(parts) == 1), *parts, 1)[:3]


def _on_symbols(callee: Any, arguments: list[Any]) -> Any:
    if not any(isinstance(each, SYMBOLS) for each in arguments):
        return callee
    if callee is range:
        return _Range
    if getattr(callee, "__objclass__", None) in (int, float, bool):
        return getattr(operator, callee.__name__, None) or (
            lambda first, *rest: getattr(first, callee.__name__)(*rest)
        )
    return {1: _ON_SYMBOLS, 2: _OF_TWO}.get(len(arguments), {}).get(callee, callee)


@functools.lru_cache
def _stack_trace(site: Site) -> str:
    return traceback.format_list([(site.file, site.line, site.function, None)])[0]


def _has_turns(value: Any) -> bool:
    return any(isinstance(each, Turns) for each in pytree.tree_leaves(value))


class Symbolic:
    def __init__(self, tensors: dict[int, Tensor], inputs: list[Tensor]) -> None:
        self.tensors = tensors
        # What a loop's turns made, and only its scan has.
        self.lost: set[int] = set()
        # The program's own lists, with their symbolic items.
        self.lists: dict[int, list[Any]] = {}
        self.conditions: list[SymBool] = []
        sizes = [size for each in inputs for size in each.shape if isinstance(size, SymInt)]
        self.sizes = [*{size.node.expr: size for size in sizes}.values()]
        # For each of the sizes that has turned out to be fixed, the place that did it.
        self.fixed_at: dict[int, Site | None] = {}
        self.write: Callable[..., Any] = OpWriter().write

    def for_body(self, tensors: dict[int, Tensor], write: Callable[..., Any]) -> "Symbolic":
        body = copy.copy(self)
        body.tensors, body.write = self.tensors | tensors, write
        body.lists = {address: [Turns(torch.empty(0))] for address in self.lists}
        return body

    def own(self, value: Any) -> Any:
        """With torch.export's tensors in place of the recording's."""
        if isinstance(value, Tensor):
            if id(value) in self.lost and id(value) not in self.tensors:
                raise Unrollable
            return self.tensors.get(id(value), value)
        if isinstance(value, _Range):
            return range(value.start, value.stop, value.step)
        if isinstance(value, Turns):
            raise Unrollable
        return pytree.tree_map_only((Tensor, _Range, Turns), self.own, value)

    def require(self, value: Any, seen: Any, site: Site | None) -> None:
        if isinstance(value, _Range):
            self.own(value)
        if not isinstance(value, SYMBOLS) or not has_free_symbols(value):
            return
        if free_unbacked_symbols(value):
            raise refusal(site, "what happens here depends on the data of a tensor")
        condition = value == seen
        if isinstance(value, SymBool):
            condition = value if seen else _negated(value)
        self.conditions.append(condition)
        with self.at(site):
            torch._check(condition)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def at(self, site: Site | None) -> Iterator[None]:
        """The nodes that are made meanwhile, and the sizes that are fixed, are that line's."""
        nodes = current_tracer().graph.nodes
        count = len(nodes)
        yield
        for node in itertools.islice(reversed(nodes), len(nodes) - count if site else 0):
            node.stack_trace = _stack_trace(site)
        for index, size in enumerate(self.sizes):
            if size.node.expr.is_number:
                self.fixed_at.setdefault(index, site)

    def run(self, segments: list[Segment]) -> Any:
        numbers: dict[int, Any] = {}
        at, ends_loop = 0, False
        while True:
            segment = segments[at]
            self.pass_over(segment, numbers, skips_test=ends_loop)
            if segment is segments[-1]:
                return self.own(segment.build([segment.result or (0, 0)], numbers)[0])
            with self.at(segment.site):
                numbers = self._cross_exit(segment, numbers, segments[at + 1])
            first = at + 1
            at = first + count_turns(segments, first)
            if ends_loop := at > first:
                numbers = Loop(self, segments[first:at], segments[at], numbers).write()

    def pass_over(self, segment: Segment, numbers: dict[int, Any], skips_test: bool) -> None:
        """`skips_test` leaves out the first test of a loop, which a scan answers for."""
        for index, value in enumerate(segment.registers):
            if id(value) in self.lists:
                numbers[index] = self.lists[id(value)]
        _Pass(self, segment, numbers).run(skips_test)
        for _, call, _ in segment.effects:
            callee, (target, *_), _ = (
                segment.build_call(call, {}) if call.arguments else (None, [None], None)
            )
            if callee is list.append and id(target) in self.lists:
                self.lists[id(target)].append(segment.build(call.arguments[1:], numbers)[0])

    def _cross_exit(
        self, segment: Segment, numbers: dict[int, Any], following: Segment
    ) -> dict[int, Any]:
        carried = segment.build(segment.carried, numbers)
        after = {
            index: carried[index]
            for index, (kind, home) in enumerate(segment.carried)
            if kind == OBJECT or (kind == REGISTER and home in numbers)
        }
        for index, (kind, _) in enumerate(segment.carried):
            if kind == OBJECT and type(carried[index]) is list:
                self.lists[id(following.registers[index])] = carried[index]
        if segment.call is None:
            return after
        callee, arguments, keywords = segment.build_call(segment.call, numbers)
        if callee in (torch.stack, torch.cat) and _has_turns(arguments):
            items = [each if isinstance(each, Turns) else self.own(each) for each in arguments[0]]
            result = after[len(carried)] = join(callee, items, *arguments[1:], **keywords)
            self.tensors[id(following.registers[len(carried)])] = result
            return after
        seen = following.registers[len(carried)]
        if isinstance(seen, BaseException):
            raise refusal(segment.site, f"it catches {seen!r}")
        leaves = pytree.tree_leaves((arguments, keywords))
        fills_cache = segment.stop is not None and segment.stop["kind"] == "cache"
        # What fills a cache is a constant, and what changes a mode shows in the graphs.
        if not fills_cache:
            leaves += pytree.tree_leaves(seen)
        if any(isinstance(each, (Tensor, Turns, _Range, slice, *SYMBOLS)) for each in leaves):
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
        value = self._numbers.get(index, self._segment.registers[index])
        return self._whole.own(value) if isinstance(value, Tensor) else value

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
        elif kind in ("length", "length of entry", "item") and _has_turns(numbers[subject]):
            raise Unrollable
        elif kind in ("equals", "goes on"):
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
            if _has_turns(arguments):
                raise Unrollable
            kinds = Tensor if callee is getattr else Tensor | _Range
            arguments = [
                self._whole.own(each) if isinstance(each, kinds) else each for each in arguments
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
            if work.grad_enabled[index] != torch.is_grad_enabled():
                torch.set_grad_enabled(work.grad_enabled[index])
            site = self._segment.sites[work.sites[index]]
            with self._whole.at(site):
                results = self._run(node, arguments, site)
            flat = [results] if isinstance(results, Tensor) else pytree.tree_leaves(results)
            for value, result in zip(node.results, flat, strict=False):
                if value is not None:
                    self._values[value.id] = result

    def _run(self, node: Node, arguments: list[Any], site: Site | None) -> Any:
        if node.op == "firesteel::cached_cast":
            return arguments[0].to(arguments[1])
        if not node.op.startswith("aten::"):
            raise refusal(site, f"only firesteel has the op {node.op}")
        op, positional, keywords = call_of(node, arguments)
        dtypes = tuple(each and each.dtype for each in node.results)
        return self._whole.write(op, positional, keywords, dtypes)
