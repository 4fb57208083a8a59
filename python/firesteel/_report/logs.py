"""FIRESTEEL_LOG. Each topic is a logger below "firesteel"."""

import logging
from typing import Any

from firesteel import _native
from firesteel._originals import title_of
from firesteel._report.breaks import break_of
from firesteel._report.units import duration

TOPICS = ("recordings", "guards", "graphs", "breaks", "fallbacks")


def _logger(topic: str) -> logging.Logger:
    return logging.getLogger(f"firesteel.{topic}")


def _log_recording(original: Any, event: Any) -> None:
    name = title_of(original)
    if isinstance(event, str):
        _logger("fallbacks").debug("%s runs as ordinary Python: %s", name, event)
        return
    message = f"recorded a segment of {name} in {duration(event['recording_seconds'])}"
    if miss := event["miss"]:
        message += f", because this guard failed: {miss['guard']}"
        message += f" (now {miss['new']})" * bool(miss["new"])
        message += f" at {miss['site']}" * bool(miss["site"])
    _logger("recordings").debug("%s", message)
    _logger("guards").debug("%s:\n  %s", name, "\n  ".join(text for text, _ in event["guards"]))
    if found := break_of(event):
        _logger("breaks").debug(
            "%s: %s: %s. %s", found.site or name, found.kind, found.reason, found.hint
        )


def switch_on(topics: list[str]) -> None:
    for topic in topics:
        if topic not in (*TOPICS, "all"):
            raise ValueError(
                f"FIRESTEEL_LOG has no topic {topic!r}; the topics are {', '.join(TOPICS)} and all"
            )
    for topic in TOPICS:
        _logger(topic).setLevel(logging.DEBUG if {topic, "all"} & set(topics) else logging.INFO)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("[%(name)s] %(message)s"))
    # It stands in only until the program has set up logging.
    handler.addFilter(lambda _: not logging.root.handlers)
    logging.getLogger("firesteel").addHandler(handler)
    _native.on_recording(_log_recording)
    if _logger("graphs").isEnabledFor(logging.DEBUG):
        _native.on_plan(_logger("graphs").debug)
