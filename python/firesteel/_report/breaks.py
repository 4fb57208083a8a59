"""The places where compiled code stops, from what src/report exports."""

from typing import Any

from firesteel._report.findings import Break

# Worst first.
KINDS = ("fallback", "forbidden", "residual", "branch", "direct", "cache")


def break_of(segment: dict[str, Any]) -> Break | None:
    if (stop := segment["stop"]) is None:
        return None
    kind = "branch" if stop["kind"] == "branch" else segment["exit"]
    count = segment["replays"] + 1
    return Break(kind, segment["site"], stop["message"], stop["hint"], count, stop["name"])


def merge(breaks: list[Break]) -> list[Break]:
    merged: dict[object, Break] = {}
    for each in breaks:
        first = merged.setdefault((each.kind, each.site, each.reason), each)
        first.count += each.count if first is not each else 0
    return sorted(merged.values(), key=lambda each: (KINDS.index(each.kind), -each.count))
