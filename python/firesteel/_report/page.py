"""Reports as one HTML page, with no script and no outside resource."""

import collections
import functools
import importlib.resources
import itertools
import linecache
import os
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
import torch

from firesteel._report import drawings
from firesteel._report.findings import Break, Findings, Site, Step
from firesteel._report.units import counted, duration, size

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_CONTEXT_LINES = 3
_MOST_DRAWN_STEPS = 6000


class Line(NamedTuple):
    site: Site
    text: str
    kind: str
    breaks: list[Break]
    seconds: float | None
    follows_gap: bool


def _source(report: Findings) -> dict[str, list[Line]]:
    """By file, the lines that ran and a few around them."""
    # A worse kind covers a better one. A function that also replays keeps its compiled lines.
    kinds = {(site.file, site.line): "fallback" for site in report.fallback_lines}
    kinds |= {(s.file, s.line): "compiled" for each in report.segments for s in each.lines}
    breaks = collections.defaultdict(list)
    for each in reversed(report.breaks):
        if each.site:
            kinds[each.site.file, each.site.line] = each.kind
            breaks[each.site.file, each.site.line].append(each)
    seconds: dict[tuple[str, int], float] = collections.defaultdict(float)
    for graph in report.graphs:
        # For the mean replay, which takes only some of the graphs.
        share = graph.runs / max(report.stats["replays"], 1)
        for step in graph.steps if graph.runs else ():
            sites = [op.site for op in step.ops if op.site]
            for site in sites:
                seconds[site.file, site.line] += share * (step.seconds or 0) / len(sites)

    # torch's own lines are of interest only where something points at them.
    others = [place for place in kinds if not place[0].startswith(_TORCH_FOLDER)] or kinds
    files = {}
    for file in dict.fromkeys(file for file, _ in [*breaks, *seconds, *others]):
        texts = linecache.getlines(file)
        ran = [line for name, line in kinds if name == file]
        near = {line + shift for line in ran for shift in range(-_CONTEXT_LINES, _CONTEXT_LINES)}
        numbers = sorted({*ran, *(line for line in near if 0 < line <= len(texts))})
        files[file] = [
            Line(
                Site(file, line, ""),
                texts[line - 1].rstrip() if 0 < line <= len(texts) else "(no source)",
                kinds.get((file, line), ""),
                breaks.get((file, line), []),
                seconds.get((file, line)),
                line > previous + 1,
            )
            for previous, line in itertools.pairwise([numbers[0], *numbers])
        ]
    return files


def _slowest_steps(report: Findings) -> list[tuple[str, int, Step]]:
    steps = [
        (graph.name, index, step)
        for graph in report.graphs
        for index, step in enumerate(graph.steps)
        if step.seconds and step.ops
    ]
    return sorted(steps, key=lambda each: -(each[2].seconds or 0))[:10]


def _drawn_graphs(report: Findings) -> set[str]:
    """The most used ones, so that a trace with very many still gives a page that opens."""
    graphs = sorted(report.graphs, key=lambda graph: -graph.runs)
    totals = itertools.accumulate((len(graph.steps) + 5 for graph in graphs), initial=0)
    return {g.name for g, before in zip(graphs, totals, strict=False) if before < _MOST_DRAWN_STEPS}


def _from_here(file: str) -> str:
    # The shell's folder, because the script may have moved to one that is gone by now.
    return file.removeprefix(os.path.join(os.environ.get("PWD", ""), ""))


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"duration": duration, "size": size, "counted": counted}
    environment.filters["from_here"] = _from_here
    environment.globals |= {
        "source": _source,
        "slowest_steps": _slowest_steps,
        "drawn_graphs": _drawn_graphs,
        "drawings": drawings,
    }
    folder = importlib.resources.files(__package__)
    return environment.from_string(
        (folder / "page.html").read_text("utf-8"),
        {"style": (folder / "page.css").read_text("utf-8")},
    )


def render(reports: Sequence[Findings], title: str) -> str:
    numbers: dict[str, int] = {}

    def anchor(report: int, site: Site) -> str:
        return f"line-{report}-{numbers.setdefault(site.file, len(numbers))}-{site.line}"

    return _template().render(reports=reports, title=title, anchor=anchor)
