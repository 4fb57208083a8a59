"""The trace and its graphs as SVG, laid out by Graphviz."""

import re
import textwrap

import pygraphviz
from markupsafe import Markup

from firesteel._report.findings import Findings, Graph, Step
from firesteel._report.units import counted, duration

STEPS_IN_PART = 60
MOST_SEGMENTS = 200


def _quoted(*lines: str) -> str:
    """Whatever the lines hold, it stays their text."""
    escaped = (re.sub(r'(["\\])', r"\\\1", line).replace("&", "&amp;") for line in lines if line)
    printable = ("".join(c if c.isprintable() else "?" for c in line) for line in escaped)
    return '"' + "\\n".join(printable) + '"'


def _node(name: str, kind: str, *lines: str, more: str = "") -> str:
    return f'{name} [class="{kind}" label={_quoted(*lines)} {more}]'


def _draw(statements: list[str]) -> Markup:
    source = [
        "digraph { bgcolor=transparent ranksep=0.28 nodesep=0.25 nslimit=2 mclimit=0.5",
        'node [shape=box style=rounded fontname=Courier fontsize=10 height=0.3 margin="0.12,0.06"]',
        "edge [arrowsize=0.6]",
        *statements,
        "}",
    ]
    svg = pygraphviz.AGraph(string="\n".join(source)).draw(format="svg", prog="dot").decode()
    # The titles would show our own names of the nodes as tooltips.
    return Markup(
        re.sub(
            r'<title>.*?</title>|<!--.*?-->| id="[^"<>]*"(?= class=)', "", svg[svg.index("<svg") :]
        )
    )


def draw_trace(report: Findings) -> Markup:
    segments = report.segments[:MOST_SEGMENTS]
    statements = [_node("entry", "end", "call")]
    for segment in segments:
        name = f"s{segment.index}"
        statements.append(
            _node(
                name,
                segment.exit,
                f"segment {segment.index}" + f": {segment.graph}" * bool(segment.graph),
                f"{counted(len(segment.guards), 'guard')}, {counted(segment.replays, 'replay')}",
                segment.exit + (f" at {segment.site.short}" if segment.site else ""),
            )
        )
        statements += [f"entry -> {name}"] * (segment.start == 0)
        statements += [
            f"s{each.index} -> {name}" for each in segments if each.next == segment.start
        ]
    return _draw(statements)


def _step_node(index: int, step: Step) -> str:
    names = [op.name for op in step.ops]
    ops = textwrap.wrap(" ".join(names), 36, max_lines=4, placeholder=f" ... ({len(names)} ops)")
    heading = f"{index}. {step.kind}  {duration(step.seconds)}".strip()
    place = step.site.short if step.site else ""
    kind = "fused" if step.is_fused else "direct"
    return _node(f"s{index}", kind, heading, *ops, step.ops[-1].result, place)


def draw_graph(graph: Graph) -> list[tuple[range, Markup]]:
    """In parts, which are quick to lay out and small enough to read."""
    parts = []
    for start in range(0, len(graph.steps), STEPS_IN_PART):
        part = range(start, min(start + STEPS_IN_PART, len(graph.steps)))
        statements = []
        for index in part:
            step = graph.steps[index]
            statements += [_step_node(index, step)] if step.ops else []
            for earlier in step.after:
                if earlier < start:
                    statements.append(_node(f"s{earlier}", "end", f"step {earlier}"))
                statements.append(f"s{earlier} -> s{index}")
        parts.append((part, _draw(statements)))
    return parts
