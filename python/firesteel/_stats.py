from typing import Any, NamedTuple

from firesteel import _native
from firesteel._module import CompiledModule


class Stats(NamedTuple):
    """How calls were served. Each call counts once, in one of the first three fields."""

    replays: int
    """Compiled code served the call from entry to return."""
    recordings: int
    """The interpreter ran some of it."""
    fallbacks: int
    """It ran as ordinary Python."""
    residual_calls: int
    """Calls into ordinary Python that replays and recordings made."""
    last_fallback: str | None
    """Why the latest fallback was one."""

    @property
    def calls(self) -> int:
        return self.replays + self.recordings + self.fallbacks


def stats(compiled: Any = None) -> Stats:
    """Return the counts of one compiled callable, or of the whole process."""
    if isinstance(compiled, CompiledModule):
        call, forward = _native.stats(compiled.__call__), _native.stats(compiled._compiled_forward)
        replays, recordings, fallbacks, residual_calls = (
            a + b for a, b in zip(call[:4], forward[:4], strict=True)
        )
        return Stats(replays, recordings, fallbacks, residual_calls, call[4] or forward[4])
    return Stats(*_native.stats(getattr(compiled, "__func__", compiled)))


def reset() -> None:
    """Drop every trace and zero every count. Marks such as `disable` stay."""
    _native.reset()
