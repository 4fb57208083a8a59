"""Does the recorded work again, on torch.export's tensors and symbolic sizes.

A tensor is known by the address of the recording's own, all of which stay alive. A number that
comes from a size is followed through the registers, and each guard on one becomes one of torch's.
"""

import contextlib
import copy
import functools
import itertools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import SymBool, SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, has_free_symbols
from torch.utils import _pytree as pytree

from firesteel._errors import CaptureError
from firesteel._export.loops import Loop, count_turns, join
from firesteel._export.numbers import (
    SYMBOLS,
    AsRecorded,
    compute,
    holds,
    negated,
    on_symbols,
    parts_of,
    symbols_in,
)
from firesteel._export.op_writer import OpWriter, current_tracer
from firesteel._export.segment_pass import SegmentPass
from firesteel._export.segments import OBJECT, REGISTER, Segment, Turns, Unrollable, refusal
from firesteel._report.findings import Site


@functools.lru_cache
def _stack_trace(site: Site) -> str:
    return traceback.format_list([(site.file, site.line, site.function, None)])[0]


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
        self._site: Site | None = None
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
        if isinstance(value, AsRecorded):
            for symbol in value.symbols:
                self.require(symbol, symbol.node.hint, self._site)
            return value.value
        if isinstance(value, Turns):
            raise Unrollable
        if isinstance(value, slice):
            return slice(*self.own(parts_of(value)))
        return pytree.tree_map_only((Tensor, AsRecorded, Turns, slice), self.own, value)

    def require(self, value: Any, seen: Any, site: Site | None) -> None:
        if not isinstance(value, SYMBOLS):
            for symbol in symbols_in(value):
                self.require(symbol, symbol.node.hint, site)
        if not isinstance(value, SYMBOLS) or not has_free_symbols(value):
            return
        if free_unbacked_symbols(value):
            raise refusal(site, "what happens here depends on the data of a tensor")
        condition = value == seen
        if isinstance(value, SymBool):
            condition = value if seen else negated(value)
        self.conditions.append(condition)
        with self.at(site):
            torch._check(condition)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def at(self, site: Site | None) -> Iterator[None]:
        """The nodes that are made meanwhile, and the sizes that are fixed, are that line's."""
        nodes = current_tracer().graph.nodes
        count, self._site = len(nodes), site
        try:
            yield
        except (CaptureError, Unrollable):
            raise
        except Exception as error:
            summary = str(error).strip().partition("\n")[0]
            raise refusal(site, f"torch cannot trace this: {summary}") from error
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
        SegmentPass(self, segment, numbers).run(skips_test)
        for _, call, _ in segment.effects:
            callee, operands, _ = segment.build_call(call, {})
            if callee is list.append and id(operands[0]) in self.lists:
                self.lists[id(operands[0])] += segment.build(call.arguments[1:], numbers)

    def _cross_exit(
        self, segment: Segment, numbers: dict[int, Any], following: Segment
    ) -> dict[int, Any]:
        # A closure for `cond` has tensors where `own` does not look.
        replaced = numbers | {
            index: self.tensors[id(value)]
            for index, value in enumerate(segment.registers)
            if id(value) in self.tensors
        }
        carried = segment.build(segment.carried, replaced)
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
        callee, arguments, keywords = segment.build_call(segment.call, replaced)
        if callee in (torch.stack, torch.cat) and holds(arguments, Turns):
            items = [each if isinstance(each, Turns) else self.own(each) for each in arguments[0]]
            result = after[len(carried)] = join(callee, items, *arguments[1:], **keywords)
            self.tensors[id(following.registers[len(carried)])] = result
            return after
        seen = following.registers[len(carried)]
        if isinstance(seen, BaseException):
            raise refusal(segment.site, f"it catches {seen!r}")
        fills_cache = segment.stop is not None and segment.stop["kind"] == "cache"
        # What fills a cache is a constant, and what changes a mode shows in the graphs.
        operands = [arguments, keywords, None if fills_cache else pytree.tree_leaves(seen)]
        if symbols_in(operands) and not holds(operands, (Tensor, Turns)):
            after[len(carried)] = compute(callee, arguments, keywords, seen)
        elif holds(operands, (Tensor, Turns)):
            arguments, keywords = self.own((arguments, keywords))
            result = after[len(carried)] = on_symbols(callee, arguments)(*arguments, **keywords)
            for real, own in zip(pytree.tree_leaves(seen), pytree.tree_leaves(result), strict=True):
                if isinstance(real, Tensor):
                    self.tensors[id(real)] = own
        return after
