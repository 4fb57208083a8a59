"""A Python loop over a changing size becomes one `scan`.

Such a loop is recorded as a cycle. The segment of one turn is right for every turn that passes its
checks, so it is the body if nothing but the loop's own test looks at the index.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import SymInt, Tensor
from torch._higher_order_ops.scan import scan_op
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from firesteel._backends import overload_of
from firesteel._export.segments import REGISTER, Segment, Turns, Unrollable, Work
from firesteel._graphs import Value

if TYPE_CHECKING:
    from firesteel._export.symbolic import Symbolic


# Without this, torch reasons as if a loop had at least two turns, and makes that a constraint.
_for_any_count: Any = _config.patch(backed_size_oblivious=True)


def _tests(segment: Segment) -> list[bool]:
    return [check.detail for check in segment.checks if check.kind == "goes on"]


def count_turns(segments: list[Segment], first: int) -> int:
    """How many from `first` on lead back to where they start, if the loop then ends."""
    start, at = segments[first - 1], first
    while (
        start.call is segments[at].call is None
        and start.next_junction == segments[at].next_junction
        and _tests(segments[at]) == [True]
    ):
        at += 1
    return at - first if _tests(segments[at])[:1] == [False] else 0


@_for_any_count
def join(callee: Any, tensors: list[Any], dim: int = 0) -> Tensor:
    """`torch.stack` or `torch.cat`, where some of the tensors stand for those of many turns."""
    parts = []
    for each in tensors:
        if not isinstance(each, Turns):
            parts.append(each.unsqueeze(dim) if callee is torch.stack else each)
        elif callee is torch.stack:
            parts.append(each.stacked.movedim(0, dim))
        else:
            at = dim % (each.stacked.dim() - 1)
            parts.append(_copy(each.stacked.movedim(0, at)).flatten(at, at + 1))
    return torch.cat(parts, dim).contiguous()


def _aliases(work: Work) -> tuple[dict[int, int], set[int]]:
    """For a register of a result, that of the input that it may view; and the inputs written."""
    bases = {value.id: home for value, home in zip(work.graph.inputs, work.inputs, strict=True)}
    written = set()
    for node in work.graph.nodes:
        if not node.op.startswith("aten::"):
            continue
        schema = overload_of(node)._schema
        for declared, argument in zip(schema.arguments, node.arguments, strict=True):
            for value in argument if isinstance(argument, list) else [argument]:
                if declared.alias_info and isinstance(value, Value) and value.id in bases:
                    bases |= {each.id: bases[value.id] for each in node.results if each}
                    if declared.alias_info.is_write:
                        written.add(bases[value.id])
    outputs = zip(work.graph.outputs, work.outputs, strict=True)
    return {home: bases[value.id] for value, home in outputs if value.id in bases}, written


def _copy(tensor: Tensor) -> Tensor:
    """A scan lets none of its tensors share memory, and its state keep one layout."""
    return tensor.clone(memory_format=torch.contiguous_format)


class _BodyWriter:
    """Indexes by a tensor where it can: torch cannot differentiate a scan that uses a number."""

    def __init__(self, counter: Tensor, written: list[Tensor]) -> None:
        self._counter, self._written = counter, written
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
            and _memory(tensor) not in map(_memory, self._written)
        ):
            position = (self._counter * int(step) + int(start)).to(tensor.device)
            return tensor.index_select(dim, position.unsqueeze(0)).squeeze(dim)
        # torch's later traces of the body have to be told.
        torch._check(index >= -size)  # type: ignore[no-untyped-call]
        torch._check(index < size)  # type: ignore[no-untyped-call]
        return op(tensor, dim, index)


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


class Loop:
    """`turns` are the recorded ones, and `following` starts with the test that ends the loop."""

    def __init__(
        self, whole: "Symbolic", turns: list[Segment], following: Segment, numbers: dict[int, Any]
    ) -> None:
        self._whole, self._turns, self._following = whole, turns, following
        self._turn = turn = turns[0]
        self._numbers = numbers
        if turn.work is None:
            raise Unrollable
        self._work = turn.work
        self._views, written = _aliases(self._work)
        self._written = sorted(written)
        self._steps: dict[int, int] = {}
        self._states: list[int] = []
        after = [*turns, following][1].registers
        for home, operand in enumerate(turn.carried):
            old, new = turn.registers[home], after[home]
            if operand == (REGISTER, home) or (home in written and old is new):
                continue
            if type(old) is type(new) is int:
                self._steps[home] = new - old
            elif isinstance(old, Tensor) and isinstance(new, Tensor):
                self._states.append(home)
            else:
                raise Unrollable
        self._read = [
            home for home in self._work.inputs if home not in self._states + self._written
        ]
        self._appends = [turn.build_call(call, {})[1] for _, call, _ in turn.effects]
        self._refuse_shared_memory()

    def _refuse_shared_memory(self) -> None:
        """The scan works on copies, which a write to the original would not reach."""
        turn, written = self._turn, self._written
        tensors = [turn.registers[home] for home in self._states + written + self._read]
        tensors = [each for each in tensors if isinstance(each, Tensor)]
        memories = [*map(_memory, tensors)]
        if len({*map(id, tensors)}) < len(tensors) or any(
            memories.count(_memory(turn.registers[home])) > 1 for home in written
        ):
            raise Unrollable
        viewed = {
            id(turn.registers[home]): turn.registers[base] for home, base in self._views.items()
        }
        results = [turn.build([turn.carried[home]], {})[0] for home in self._states]
        for result in results + [operands[-1] for operands in self._appends]:
            if id(result) in viewed and viewed[id(result)]._version > 0:
                raise Unrollable
        for position in range(len(self._appends)):
            items = [each.build_call(each.effects[position][1], {})[1][-1] for each in self._turns]
            if not isinstance(items[0], Tensor) or len({each._version for each in items}) > 1:
                raise Unrollable

    def _start(self, home: int) -> Any:
        return self._numbers.get(home, self._turn.registers[home])

    def _count_turns(self) -> Any:
        checks = self._turn.checks
        (test,) = (each.subject for each in checks if each.kind == "goes on")
        (comparison,) = (each.detail for each in checks if each.out == test)
        (_, index), (_, end) = operands = comparison.arguments
        if index not in self._steps or end in self._steps:
            raise Unrollable
        start, stop = self._turn.build(operands, self._numbers)
        step = abs(self._steps[index])
        distance = stop - start if self._steps[index] > 0 else start - stop
        self._whole.require(distance > 0, True, self._turn.site)
        return distance if step == 1 else (distance + step - 1) // step

    @_for_any_count
    def write(self) -> dict[int, Any]:
        """Gives the numbers that `following` starts with."""
        whole, registers = self._whole, self._turn.registers
        lists = [whole.lists.get(id(operands[0])) for operands in self._appends]
        if None in lists or len({*map(id, lists)}) < len(lists):
            raise Unrollable
        count = self._count_turns()
        self._symbols = [
            home
            for home, value in self._numbers.items()
            if isinstance(value, SymInt) and not value.node.expr.is_number
        ]
        self._read = [home for home in self._read if isinstance(registers[home], Tensor)]
        read, memories = [], set()
        for real in (registers[home] for home in self._read):
            read.append(_copy(whole.own(real)) if _memory(real) in memories else whole.own(real))
            memories.add(_memory(real))
        kept = self._states + self._written
        # A scan has to have a state.
        states = [_copy(whole.own(registers[home])) for home in kept] or [torch.zeros(())]
        results = scan_op(
            lambda *operands: self._body(len(states), *operands),
            states,
            [torch.arange(count)],
            (*read, *(self._numbers[home] for home in self._symbols), *whole.sizes),
        )

        for turn in self._turns:
            whole.lost |= {id(turn.registers[home]) for home in turn.work.outputs}  # type: ignore[union-attr]
        for home, result in zip(kept, results, strict=False):
            if home in self._written:
                whole.own(registers[home]).copy_(result)
            elif (
                whole.tensors.setdefault(id(self._following.registers[home]), result) is not result
            ):
                raise Unrollable
        for items, stacked in zip(lists, results[len(states) :], strict=True):
            items.append(Turns(stacked))  # type: ignore[union-attr]
        return self._numbers | {
            home: self._start(home) + step * count for home, step in self._steps.items()
        }

    def _body(self, state_count: int, *operands: Any) -> list[Tensor]:
        turn, kept = self._turn, self._states + self._written
        states, counter, rest = (
            operands[:state_count],
            operands[state_count],
            operands[state_count + 1 :],
        )
        tensors = dict(zip(kept, states, strict=False)) | dict(zip(self._read, rest, strict=False))
        tensors |= {home: tensors[home].clone() for home in self._written}
        writer = _BodyWriter(counter, [tensors[home] for home in self._written])
        body = self._whole.for_body(
            {id(turn.registers[home]): each for home, each in tensors.items()}, writer.write
        )
        numbers = {
            home: value for home, value in self._numbers.items() if not isinstance(value, list)
        }
        numbers |= zip(self._symbols, rest[len(self._read) :], strict=False)
        for home, step in self._steps.items():
            numbers[home] = numbers.get(home, turn.registers[home]) + step * writer.done
        before = dict(numbers)
        body.pass_over(turn, numbers, skips_test=True)

        carried = turn.build(turn.carried, numbers)
        for home, step in self._steps.items():
            change = carried[home] - before[home]
            if (change.node.expr if isinstance(change, SymInt) else change) != step:
                raise Unrollable
        results = [body.own(carried[home]) for home in self._states]
        results += [tensors[home] for home in self._written]
        results = results or [*states]
        results += [body.own(operands[-1]) for operands in self._appends]
        return [*map(_copy, results)]
