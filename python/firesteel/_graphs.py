"""A graph, as src/trace/export_graph.cpp hands it over."""

from typing import Any, NamedTuple

import torch


class Value(NamedTuple):
    id: int
    dtype: torch.dtype
    sizes: list[int] | None
    """None for a Python number."""


class Node(NamedTuple):
    op: str
    overload: str
    arguments: list[Any]
    """In the order of the op's schema: values, lists of them, and constants."""
    results: list[Value | None]


class Graph(NamedTuple):
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
