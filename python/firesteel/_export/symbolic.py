"""What stands for the recording's tensors and numbers under torch.export.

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
from firesteel._export.numbers import SYMBOLS, AsRecorded, negated, parts_of, symbols_in
from firesteel._export.op_writer import OpWriter, current_tracer
from firesteel._export.segments import Turns, Unrollable, refusal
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
        sizes: list[Any] = [
            size for each in inputs for size in each.shape if isinstance(size, SymInt)
        ]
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
