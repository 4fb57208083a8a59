"""Goes through the recorded segments and their exits again, under torch.export."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from firesteel._export.numbers import compute, holds, on_symbols, symbols_in
from firesteel._export.scans import join, write_scan
from firesteel._export.segment_pass import pass_over
from firesteel._export.segments import OBJECT, REGISTER, Segment, Turns, refusal
from firesteel._export.symbolic import Symbolic
from firesteel._export.turns import count_turns


def walk(symbolic: Symbolic, segments: list[Segment]) -> Any:
    numbers: dict[int, Any] = {}
    at, ends_loop = 0, False
    while True:
        segment = segments[at]
        pass_over(symbolic, segment, numbers, skips_test=ends_loop)
        if segment is segments[-1]:
            return symbolic.own(segment.build([segment.result or (0, 0)], numbers)[0])
        with symbolic.at(segment.site):
            numbers = _cross_exit(symbolic, segment, numbers, segments[at + 1])
        first = at + 1
        at = first + count_turns(segments, first)
        if ends_loop := at > first:
            numbers = write_scan(symbolic, segments[first:at], segments[at], numbers)


def _cross_exit(
    symbolic: Symbolic, segment: Segment, numbers: dict[int, Any], following: Segment
) -> dict[int, Any]:
    # A closure for `cond` has tensors where `own` does not look.
    replaced = numbers | {
        index: symbolic.tensors[id(value)]
        for index, value in enumerate(segment.registers)
        if id(value) in symbolic.tensors
    }
    carried = segment.build(segment.carried, replaced)
    after = {
        index: carried[index]
        for index, (kind, home) in enumerate(segment.carried)
        if kind == OBJECT or (kind == REGISTER and home in numbers)
    }
    for index, (kind, _) in enumerate(segment.carried):
        if kind == OBJECT and type(carried[index]) is list:
            symbolic.lists[id(following.registers[index])] = carried[index]
    if segment.call is None:
        return after
    callee, arguments, keywords = segment.build_call(segment.call, replaced)
    if callee in (torch.stack, torch.cat) and holds(arguments, Turns):
        items = [each if isinstance(each, Turns) else symbolic.own(each) for each in arguments[0]]
        result = after[len(carried)] = join(callee, items, *arguments[1:], **keywords)
        symbolic.tensors[id(following.registers[len(carried)])] = result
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
        arguments, keywords = symbolic.own((arguments, keywords))
        result = after[len(carried)] = on_symbols(callee, arguments)(*arguments, **keywords)
        for real, own in zip(pytree.tree_leaves(seen), pytree.tree_leaves(result), strict=True):
            if isinstance(real, Tensor):
                symbolic.tensors[id(real)] = own
    return after
