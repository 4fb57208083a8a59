"""A report as text. The long lists are cut; the page and the JSON have them whole."""

import collections
import io
import linecache
import re
import shutil
from collections.abc import Iterator

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from firesteel._report.findings import NEVER_CALLED, Findings, Site
from firesteel._report.units import counted, duration, size

_MOST_ROWS = 12
_COLOURS = {"fallback": "red", "forbidden": "red", "residual": "yellow"}
# Guards on a program's own values and tensors. Most others are on how Python finds things.
_TELLING = re.compile(r"^(?!len\(|_|\(?torch\.)[^(]*( == | is (True|False|None)$)")


def _heading(title: str, total: int) -> Text:
    shown = f" ({_MOST_ROWS} of {total:,})" * (total > _MOST_ROWS)
    return Text.assemble(("\n" + title, "bold"), (shown, "dim"))


def _indented(text: str, style: str = "") -> Padding:
    return Padding(Text(text, style), (0, 0, 0, 4), expand=False)


def _place(label: str, style: str, site: Site | None) -> Iterator[RenderableType]:
    yield Text.assemble(
        "  ", (label, style), "  ", str(site or ""), overflow="ignore", no_wrap=True
    )
    if site and (source := linecache.getline(site.file, site.line).strip()):
        yield _indented(source, "dim")


def _table(*columns: str, rows: list[tuple[str, ...]]) -> Table:
    """A column whose name starts with ">" is aligned to the right."""
    headers = (
        Column(name.lstrip(">"), justify="right" if name[0] == ">" else "left", overflow="fold")
        for name in columns
    )
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, header_style="dim")
    for row in rows[:_MOST_ROWS]:
        table.add_row(*map(Text, row))
    return table


def _problems(report: Findings) -> Iterator[RenderableType]:
    if report.breaks:
        yield _heading("Where compiled code stops", len(report.breaks))
    elif report.segments:
        yield Text("Everything was compiled.", "green")
    else:
        yield Text(
            "Nothing is recorded: a mark or a reset has dropped the trace since the last call."
        )
    for each in report.breaks[:_MOST_ROWS]:
        yield from _place(each.kind, _COLOURS.get(each.kind, "cyan"), each.site)
        yield _indented(f"{each.reason} ({counted(each.count, 'time')})")
        yield _indented(f"Hint: {each.hint}")
    if report.rerecordings:
        yield _heading("Recorded again", len(report.rerecordings))
    for again in report.rerecordings[:_MOST_ROWS]:
        yield from _place(f"segment {again.segment}", "cyan", again.site)
        yield _indented(f"failed: {again.guard}")
        if again.new is not None:
            yield _indented(
                f"was {again.old}, is now {again.new}" if again.old else f"is now {again.new}"
            )


def _graphs(report: Findings) -> Iterator[RenderableType]:
    yield _heading("Graphs", len(report.graphs))
    rows: list[tuple[str, ...]] = [
        (
            graph.name,
            *(f"{n:,}" for n in (graph.op_count, len(graph.steps), len(graph.fused_groups))),
            *(size(graph.arena_bytes), size(graph.saved_bytes), duration(graph.seconds)),
        )
        for graph in report.graphs
    ]
    yield _table("graph", ">ops", ">steps", ">fused", ">arena", ">saved", ">time", rows=rows)
    tiers: list[tuple[str, ...]] = [
        (graph.name, graph.status) for graph in report.graphs if graph.status
    ]
    if tiers:
        yield _heading("On CUDA", len(tiers))
        yield _table("graph", "served by", rows=tiers)

    alike = collections.defaultdict(list)
    for graph in report.graphs:
        for step in graph.steps:
            if step.ops:
                alike[step.kind, " ".join(op.name for op in step.ops)].append(step)
    times = {key: sum(step.seconds or 0 for step in steps) for key, steps in alike.items()}
    rows = [
        (
            *key,
            str(len(alike[key])),
            site.short if (site := alike[key][0].site) else "",
            duration(times[key] or None),
        )
        for key in sorted(alike, key=lambda key: (-times[key], -len(key[1])))
    ]
    yield _heading("Fused groups and other steps", len(rows))
    yield _table("kind", "ops", ">count", "first at", ">time", rows=rows)


def _sections(report: Findings) -> Iterator[RenderableType]:
    counts = [counted(count, name[:-1].replace("_", " ")) for name, count in report.stats.items()]
    yield Text.assemble((report.name, "bold"), ": ", ", ".join(counts))
    if not report.stats["calls"]:
        yield Text(f"\n{NEVER_CALLED}")
    yield from _problems(report)
    if report.graphs:
        yield from _graphs(report)
    guards = list(dict.fromkeys(guard.text for each in report.segments for guard in each.guards))
    if guards:
        yield _heading("Guards", len(guards))
    for text in sorted(guards, key=lambda text: not _TELLING.match(text))[:_MOST_ROWS]:
        yield Padding(Text(text), (0, 0, 0, 2), expand=False)
    for title, times in ("Compiling", report.compile_seconds), ("A replay", report.replay_seconds):
        if times:
            stages = ", ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())
            yield Text.assemble(
                (f"\n{title} took {duration(sum(times.values()))}", "bold"), f": {stages}"
            )


def to_renderable(report: Findings) -> Group:
    return Group(*_sections(report))


def to_text(report: Findings) -> str:
    out = io.StringIO()
    width = shutil.get_terminal_size((100, 24)).columns
    console = Console(file=out, width=width, color_system=None, force_jupyter=False)
    # Paths stay whole, so that a terminal can open them.
    console.print(to_renderable(report), crop=False)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())
