"""From what src/report exports to a Report."""

import collections
from typing import Any

from firesteel import _native
from firesteel._originals import code_of, title_of
from firesteel._report.breaks import break_of, merge
from firesteel._report.findings import (
    Break,
    Graph,
    Guard,
    Op,
    Rerecording,
    Segment,
    Site,
    Step,
)
from firesteel._report.report import Report
from firesteel._stats import parts_of, stats

Raw = dict[str, Any]


def _type_of(value: tuple[int, Any, list[int] | None] | None) -> str:
    if value is None:
        return ""
    dtype = str(value[1]).removeprefix("torch.")
    return dtype if value[2] is None else f"{dtype}{value[2]}"


def _graph(raw: Raw, sites: list[Site | None]) -> Graph:
    steps: list[Step] = []
    last_writer: dict[int, int] = {}
    for step in raw["steps"]:
        # These only tie earlier results to autograd, and would join everything in a drawing.
        is_join = step["kind"] == "autograd"
        after = {last_writer[each] for each in step["uses"] if each in last_writer and not is_join}
        results = [result[0] for _, result, _ in step["ops"] if result]
        last_writer |= dict.fromkeys(step["gives"] + results, len(steps))
        ops = [
            Op(name.rpartition("::")[2], _type_of(result), sites[site])
            for name, result, site in step["ops"]
            if not is_join
        ]
        steps.append(Step(step["kind"], ops, sorted(after), step["seconds"], step["bytes"]))
    return Graph(
        inputs=[_type_of(value) for value in raw["inputs"]],
        outputs=[_type_of(value) for value in raw["outputs"]],
        steps=steps,
        **{
            key: raw[key]
            for key in (
                "name",
                "phase",
                "sizes_change",
                "arena_bytes",
                "saved_bytes",
                "runs",
                "status",
            )
        },
    )


def _lines_of(original: Any) -> list[Site]:
    if (code := code_of(original)) is None:
        return []
    lines = {code.co_firstlineno, *(line for *_, line in code.co_lines() if line)}
    return [Site(code.co_filename, line, code.co_qualname) for line in sorted(lines)]


def _add(times: dict[str, float], stage: str, seconds: float) -> None:
    times[stage] = times.get(stage, 0) + seconds


def _add_fallbacks(report: Report, trace: Raw, original: Any) -> None:
    lines = _lines_of(original)
    fallbacks = trace["fallbacks"]
    if trace["gave_up"] and all(stop != trace["gave_up"] for stop, _ in fallbacks):
        fallbacks.append((trace["gave_up"], 1))
    for stop, count in fallbacks:
        # Otherwise the callable is itself residual, and its segment says so.
        if stop["kind"] in ("fallback", "gives_up"):
            site = trace["gave_up_at"] if stop["kind"] == "gives_up" else next(iter(lines), None)
            text = f"it runs as ordinary Python, because {stop['message']}"
            report.breaks.append(Break("fallback", site, text, stop["hint"], count, stop["name"]))
    report.fallback_lines += lines if fallbacks else []


def _add_segment(report: Report, raw: Raw, points: dict[int, int]) -> None:
    def point(address: int) -> int:
        return points.setdefault(address, len(points) + 1)

    index, sites = len(report.segments) + 1, raw["sites"]
    graphs = [_graph(graph, sites) for graph in raw["graphs"]]
    report.graphs += graphs
    report.segments.append(
        Segment(
            index=index,
            start=0 if raw["is_entry"] else point(raw["start"]),
            next=point(raw["next"]) if raw["next"] else None,
            exit=found.kind if (found := break_of(raw)) else raw["exit"],
            site=raw["site"],
            graph=graphs[0].name if graphs else None,
            guards=[Guard(text, sites[site]) for text, site in raw["guards"]],
            lines=list(dict.fromkeys(sites[1:])),
            replays=raw["replays"],
        )
    )
    report.breaks += [found] if found else []
    report.rerecordings += [Rerecording(index, **raw["miss"])] if raw["miss"] else []
    _add(report.compile_seconds, "recording", raw["recording_seconds"])
    for graph in raw["graphs"]:
        for name, seconds in graph["passes"]:
            _add(report.compile_seconds, name, seconds)
    # As the mean over replays, since each takes only some of the segments.
    replays = max(report.stats["replays"], 1)
    if raw["replays"]:
        _add(report.replay_seconds, "guards", raw["replays"] / replays * raw["checking_seconds"])
    for graph in graphs:
        if graph.seconds is not None:
            runs = raw["replays"] * graph.runs / max(graphs[0].runs, 1)
            _add(report.replay_seconds, graph.phase, runs / replays * graph.seconds)


def _most_saved_on_a_path(report: Report) -> int:
    saved = {graph.name: graph.saved_bytes for graph in report.graphs}
    leaving = collections.defaultdict(list)
    for each in report.segments:
        leaving[each.start].append(each)
    # By point of the trace, from there to its end. A loop counts once.
    most: dict[int | None, int] = {None: 0}
    pending = [0]
    while pending:
        point = pending[-1]
        most.setdefault(point, 0)
        unseen = next((each.next for each in leaving[point] if each.next not in most), None)
        if unseen is not None:
            pending.append(unseen)
            continue
        totals = [saved.get(each.graph or "", 0) + most[each.next] for each in leaving[point]]
        most[pending.pop()] = max(totals, default=0)
    return most[0]


def collect(compiled: Any) -> Report:
    parts, counts = parts_of(compiled), stats(compiled)
    fields = ("calls", *(field for field in counts._fields if field != "last_fallback"))
    report = Report(
        title_of(parts[0]._original_callable), {name: getattr(counts, name) for name in fields}
    )
    points: dict[int, int] = {}
    for part in parts:
        trace = _native.export(part)
        for segment in trace["segments"]:
            _add_segment(report, segment, points)
        _add_fallbacks(report, trace, part._original_callable)
    report.breaks = merge(report.breaks)
    # The most used come first, each with its backward.
    replays = {segment.graph: segment.replays for segment in report.segments}
    report.graphs.sort(key=lambda graph: -replays[graph.name.partition(" backward")[0]])
    report.saved_bytes = _most_saved_on_a_path(report)
    report.arena_bytes = max((graph.arena_bytes for graph in report.graphs), default=0)
    return report
