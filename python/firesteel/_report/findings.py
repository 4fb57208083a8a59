"""What a report holds. docs/slow.md describes the same fields as JSON."""

import os
from dataclasses import dataclass, field

NEVER_CALLED = "It has never been called. Call it, or give its arguments to explain."


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def short(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


@dataclass
class Op:
    name: str
    result: str
    site: Site | None


@dataclass
class Step:
    """One kernel: a fused group of ops, or a single op."""

    kind: str
    ops: list[Op]
    after: list[int]
    """The steps whose results it reads."""
    seconds: float | None
    bytes: int
    """Of the tensors that it reads and writes."""

    @property
    def is_fused(self) -> bool:
        return self.kind in ("loop", "product", "attention", "convolution", "rows", "resampling")

    @property
    def site(self) -> Site | None:
        return next((op.site for op in self.ops if op.site), None)


@dataclass
class Graph:
    name: str
    phase: str
    sizes_change: bool
    inputs: list[str]
    outputs: list[str]
    steps: list[Step]
    arena_bytes: int
    saved_bytes: int
    runs: int
    status: str
    """On CUDA, the tier that serves it and why no higher one does."""

    @property
    def op_count(self) -> int:
        return sum(len(step.ops) for step in self.steps)

    @property
    def fused_groups(self) -> list[Step]:
        return [step for step in self.steps if step.is_fused]

    @property
    def seconds(self) -> float | None:
        return sum(step.seconds or 0 for step in self.steps) if self.runs else None


@dataclass
class Break:
    """A place where a graph ends, or where ordinary Python runs."""

    kind: str
    site: Site | None
    reason: str
    hint: str
    count: int
    name: str
    """Of its reason, as in docs/reasons.md."""


@dataclass
class Guard:
    text: str
    site: Site | None


@dataclass
class Rerecording:
    segment: int
    guard: str
    site: Site | None
    old: str | None
    new: str | None


@dataclass
class Segment:
    """Guards, then a graph, then an exit. It leads from one point of the trace to another."""

    index: int
    start: int
    """0 for the entry."""
    next: int | None
    exit: str
    site: Site | None
    graph: str | None
    guards: list[Guard]
    lines: list[Site]
    replays: int


@dataclass(repr=False)
class Findings:
    """All that a report says of one compiled callable."""

    name: str
    stats: dict[str, int]
    breaks: list[Break] = field(default_factory=list)
    rerecordings: list[Rerecording] = field(default_factory=list)
    graphs: list[Graph] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    fallback_lines: list[Site] = field(default_factory=list)
    saved_bytes: int = 0
    arena_bytes: int = 0
    compile_seconds: dict[str, float] = field(default_factory=dict)
    replay_seconds: dict[str, float] = field(default_factory=dict)
