"""Writes a Python loop over a changing size as one `scan`."""

import functools
from typing import Any

import torch
from torch import SymInt, Tensor
from torch._higher_order_ops.scan import scan_op
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from firesteel._export.evident_sizes import expression
from firesteel._export.segment_pass import pass_over
from firesteel._export.segments import Segment, Turns, Unrollable
from firesteel._export.symbolic import Symbolic
from firesteel._export.turns import Turn, memory_of

# Without this, torch reasons as if a scan had at least two turns, and makes that a constraint.
_for_any_count = functools.partial(_config.patch, backed_size_oblivious=True)  # type: ignore[attr-defined]


def _copy(tensor: Tensor) -> Tensor:
    """A scan lets none of its tensors share memory, and its state keep one layout."""
    return tensor.clone(memory_format=torch.contiguous_format)


def join(callee: Any, tensors: list[Any], dim: int = 0) -> Tensor:
    """`torch.stack` or `torch.cat`, where some of the tensors stand for those of many turns."""

    def part(each: Any) -> Any:
        if not isinstance(each, Turns):
            return each.unsqueeze(dim) if callee is torch.stack else each
        if callee is torch.stack:
            return each.stacked.movedim(0, dim)
        at = dim % (each.stacked.dim() - 1)
        return _copy(each.stacked.movedim(0, at)).flatten(at, at + 1)

    with _for_any_count():
        return torch.cat([*map(part, tensors)], dim).contiguous()


class _BodyWriter:
    """Indexes by a tensor where it can: torch cannot differentiate a scan that uses a number."""

    def __init__(self, counter: Tensor, read_only: list[Tensor]) -> None:
        # Such an index gives a copy, which a write would show.
        self._counter, self._read_only = counter, {*map(memory_of, read_only)}
        self.done: Any = counter.item()

    def write(self, op: Any, arguments: list[Any], keywords: dict[str, Any], _: Any) -> Any:
        if op is not torch.ops.aten.select.int or not free_unbacked_symbols(arguments[2]):
            return op(*arguments, **keywords)
        tensor, dim, index = arguments
        step, size = index.node.expr.coeff(self.done.node.expr), tensor.size(dim)
        start = index.node.expr - step * self.done.node.expr
        if (
            start.is_Integer
            and step.is_Integer
            and min(start, step) >= 0
            and memory_of(tensor) in self._read_only
        ):
            position = (self._counter * int(step) + int(start)).to(tensor.device)
            return tensor.index_select(dim, position.unsqueeze(0)).squeeze(dim)
        # torch's later traces of the body have to be told.
        torch._check(index >= -size)  # type: ignore[no-untyped-call]
        torch._check(index < size)  # type: ignore[no-untyped-call]
        return op(tensor, dim, index)


def _count(symbolic: Symbolic, turn: Turn, numbers: dict[int, Any]) -> Any:
    checks = turn.segment.checks
    (test,) = (each.subject for each in checks if each.kind == "goes on")
    (comparison,) = (each.detail for each in checks if each.out == test)
    (_, index), (_, end) = comparison.arguments
    if index not in turn.steps or end in turn.steps:
        raise Unrollable
    start, stop = turn.segment.build(comparison.arguments, numbers)
    step = abs(turn.steps[index])
    distance = stop - start if turn.steps[index] > 0 else start - stop
    symbolic.require(distance > 0, True, turn.segment.site)
    return distance if step == 1 else (distance + step - 1) // step


def _body(
    symbolic: Symbolic,
    turn: Turn,
    numbers: dict[int, Any],
    tensors: dict[int, Tensor],
    counter: Tensor,
) -> list[Tensor]:
    """The next states, and then what is appended."""
    segment = turn.segment
    tensors |= {home: tensors[home].clone() for home in turn.written}
    writer = _BodyWriter(counter, [tensors[home] for home in turn.read])
    own = {id(segment.registers[home]): each for home, each in tensors.items()}
    body = symbolic.for_body(own, writer.write)
    before = {home: numbers[home] + step * writer.done for home, step in turn.steps.items()}
    numbers = numbers | before
    pass_over(body, segment, numbers, skips_test=True)

    carried = segment.build(segment.carried, numbers)
    if any(expression(carried[home] - before[home]) != turn.steps[home] for home in before):
        raise Unrollable
    results = [body.own(carried[home]) for home in turn.states]
    results += [tensors[home] for home in turn.written]
    return results + [body.own(operands[-1]) for operands in turn.appends]


def _scan(symbolic: Symbolic, turn: Turn, numbers: dict[int, Any], count: Any) -> Any:
    """A body may use only what it is passed, and has to have a state, so it gets a spare one."""
    registers, kept = turn.segment.registers, turn.states + turn.written
    read, memories = [], set()
    for real in (registers[home] for home in turn.read):
        is_shared = memory_of(real) in memories
        read.append(_copy(symbolic.own(real)) if is_shared else symbolic.own(real))
        memories.add(memory_of(real))
    symbols = [
        home
        for home, value in numbers.items()
        if isinstance(value, SymInt) and not expression(value).is_number
    ]

    def body(unused: Tensor, *operands: Any) -> list[Tensor]:
        given = iter(operands)
        tensors = {home: next(given) for home in kept}
        counter = next(given)
        tensors |= {home: next(given) for home in turn.read}
        own = numbers | {home: next(given) for home in symbols}
        return [*map(_copy, [unused, *_body(symbolic, turn, own, tensors, counter)])]

    states = [torch.zeros(()), *(_copy(symbolic.own(registers[home])) for home in kept)]
    others = (*read, *(numbers[home] for home in symbols), *symbolic.sizes)
    with _for_any_count():
        return scan_op(body, states, [torch.arange(count)], others)[1:]


def write_scan(
    symbolic: Symbolic, turns: list[Segment], following: Segment, numbers: dict[int, Any]
) -> dict[int, Any]:
    """Gives the numbers that `following` starts with."""
    turn = Turn(turns, following)
    registers, lists = turn.segment.registers, [id(operands[0]) for operands in turn.appends]
    if len(symbolic.lists.keys() & lists) < len(lists):
        raise Unrollable
    numbers = {home: registers[home] for home in turn.steps} | numbers
    with _for_any_count():
        count = _count(symbolic, turn, numbers)
    results = iter(_scan(symbolic, turn, numbers, count))

    for each in turns:
        symbolic.lost |= {id(each.registers[home]) for home in each.work.outputs}  # type: ignore[union-attr]
    for home in turn.states:
        # After few turns it may be a tensor from before the loop, which has to stay itself.
        if id(following.registers[home]) in symbolic.tensors:
            raise Unrollable
        symbolic.tensors[id(following.registers[home])] = next(results)
    for home in turn.written:
        symbolic.own(registers[home]).copy_(next(results))
    for address in lists:
        symbolic.lists[address].append(Turns(next(results)))
    return numbers | {home: numbers[home] + step * count for home, step in turn.steps.items()}
