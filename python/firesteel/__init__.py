"""A just-in-time compiler for PyTorch programs."""

from firesteel import _environment

__version__ = "0.2.0"

_environment.check()

from firesteel._compile import compile  # noqa: A004, E402
from firesteel._errors import CaptureError  # noqa: E402
from firesteel._explain import explain  # noqa: E402
from firesteel._export import export  # noqa: E402
from firesteel._install import install, uninstall  # noqa: E402
from firesteel._marks import (  # noqa: E402
    allow_in_graph,
    assume_constant_result,
    disable,
    forbid_in_graph,
    graph_break,
)
from firesteel._sizes import mark_dynamic  # noqa: E402
from firesteel._stats import Stats, reset, stats  # noqa: E402

__all__ = [
    "CaptureError",
    "Stats",
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "disable",
    "explain",
    "export",
    "forbid_in_graph",
    "graph_break",
    "install",
    "mark_dynamic",
    "reset",
    "stats",
    "uninstall",
]
