"""What one turn of a recorded loop carries to the next.

A loop over a changing size is recorded as a cycle. The segment of one turn is right for every turn
that passes its checks, so it is the body if nothing but the loop's own test looks at the index.
"""

from torch import Tensor

from firesteel._backends import overload_of
from firesteel._export.segments import REGISTER, Segment, Unrollable, Work
from firesteel._graphs import Value


def memory_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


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


class Turn:
    """Each list holds registers. `turns` are all recorded ones, and `following` ends the loop."""

    def __init__(self, turns: list[Segment], following: Segment) -> None:
        self.segment = turn = turns[0]
        if turn.work is None:
            raise Unrollable
        views, written = _aliases(turn.work)
        self.written = sorted(written)
        self.states: list[int] = []
        self.steps: dict[int, int] = {}  # Of the integers that change.
        after = [*turns, following][1].registers
        for home, operand in enumerate(turn.carried):
            old, new = turn.registers[home], after[home]
            if operand == (REGISTER, home) or (home in written and old is new):
                continue
            if type(old) is type(new) is int:
                self.steps[home] = new - old
            elif isinstance(old, Tensor) and isinstance(new, Tensor):
                self.states.append(home)
            else:
                raise Unrollable
        self.read = [
            home
            for home in turn.work.inputs
            if isinstance(turn.registers[home], Tensor) and home not in self.states + self.written
        ]
        # The operands of each: a list and a tensor.
        self.appends = [turn.build_call(call, {})[1] for _, call, _ in turn.effects]
        if self._shares_written_memory(views) or not self._appends_finished_tensors(turns):
            raise Unrollable

    def _shares_written_memory(self, views: dict[int, int]) -> bool:
        """A scan works on copies, which a write to the original would not reach."""
        turn, registers = self.segment, self.segment.registers
        tensors = [registers[home] for home in self.states + self.written + self.read]
        memories = [*map(memory_of, tensors)]
        results = turn.build([turn.carried[home] for home in self.states], {})
        results += [operands[-1] for operands in self.appends]
        bases = {id(registers[home]): registers[base] for home, base in views.items()}
        return (
            len({*map(id, tensors)}) < len(tensors)
            or any(memories.count(memory_of(registers[home])) > 1 for home in self.written)
            or any(bases[id(each)]._version > 0 for each in results if id(each) in bases)
        )

    def _appends_finished_tensors(self, turns: list[Segment]) -> bool:
        for position in range(len(self.appends)):
            items = [each.build_call(each.effects[position][1], {})[1][-1] for each in turns]
            if not isinstance(items[0], Tensor) or len({each._version for each in items}) > 1:
                return False
        return True
