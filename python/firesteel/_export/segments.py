"""A recorded segment, as src/report/export_for_symbols.cpp hands it over."""

import dataclasses
from typing import Any, NamedTuple

from torch import Tensor

from firesteel import _native
from firesteel._errors import CaptureError
from firesteel._graphs import Graph
from firesteel._report.findings import Site

Operand = tuple[int, int]
REGISTER, OBJECT = 1, 3


class Call(NamedTuple):
    callee: Operand
    arguments: list[Operand]
    keywords: tuple[str, ...]
    """The names of the last arguments."""


class Check(NamedTuple):
    kind: str
    subject: int
    out: int
    detail: Any
    site: int


class Work(NamedTuple):
    graph: Graph
    inputs: list[int]
    outputs: list[int]
    variables: list[tuple[int, int, int, int]]
    """A node, its argument, the item of that or -1, and the register of the number there."""
    grad_enabled: list[bool]
    sites: list[int]


class Segment(NamedTuple):
    handle: object
    registers: list[Any]
    checks: list[Check]
    work: Work | None
    effects: list[tuple[bool, Call, int]]
    """Whether it sets an item of a dict, its operands, and its site."""
    call: Call | None
    result: Operand | None
    carried: list[Operand]
    next_junction: int
    """Its address."""
    stop: dict[str, str] | None
    site: Site | None
    sites: list[Site | None]

    def build(self, operands: list[Operand], replaced: dict[int, Any]) -> list[Any]:
        return _native.build(self.handle, replaced, tuple(operands))

    def build_call(
        self, call: Call, replaced: dict[int, Any]
    ) -> tuple[Any, list[Any], dict[str, Any]]:
        callee, *arguments = self.build([call.callee, *call.arguments], replaced)
        count = len(arguments) - len(call.keywords)
        return callee, arguments[:count], dict(zip(call.keywords, arguments[count:], strict=True))


@dataclasses.dataclass
class Turns:
    """Stands in a list for the tensors that a loop has appended, however many."""

    stacked: Tensor


class Unrollable(Exception):
    """A loop has to be unrolled, which fixes its length."""


def refusal(site: Site | str | None, reason: str) -> CaptureError:
    place = f"{site.file}:{site.line}" if isinstance(site, Site) else site
    return CaptureError(f"{place + ': ' if place else ''}cannot export, because {reason}")
