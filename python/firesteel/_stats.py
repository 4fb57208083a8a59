import types
from typing import Any, NamedTuple

from torch import nn

from firesteel import _native, _settings
from firesteel._classes import call_of
from firesteel._module import calls_of, is_compiled_module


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
    direct_calls: int
    """Real calls that ran none of the program's Python. Each ends a graph."""
    fused_ops: int
    """Ops that replays and their backward passes ran in firesteel's own kernels."""
    dispatched_ops: int
    """Ops that they gave to torch's dispatcher or to a back end. Views count in neither."""

    @property
    def calls(self) -> int:
        return self.replays + self.recordings + self.fallbacks


def parts_of(compiled: Any) -> list[_native.Compiled]:
    """What has a trace: a compiled module has several. Empty for anything that is not compiled."""
    if isinstance(compiled, _native.Compiled):
        return [compiled]
    if is_compiled_module(compiled):
        return calls_of(compiled)
    if isinstance(compiled, types.MethodType):
        return parts_of(compiled.__func__)
    # A compiled class has one trace for all its instances.
    found = [call_of(compiled if isinstance(compiled, type) else type(compiled))]
    if isinstance(compiled, nn.Module):
        # `Module.compile` under the command line, or a `forward` that was compiled in place.
        found += [vars(compiled).get("_compiled_call_impl"), vars(compiled).get("forward")]
    functions = [each.__func__ if type(each) is types.MethodType else each for each in found]
    return [each for each in functions if isinstance(each, _native.Compiled)]


def stats(compiled: Any = None) -> Stats:
    """Return the counts of one compiled callable, or of the whole process."""
    if compiled is None:
        return Stats(*_native.stats(None))
    parts = [_native.stats(part) for part in parts_of(compiled)]
    if not parts and not isinstance(compiled, type) and not _settings.is_disabled():
        raise TypeError(f"expected what firesteel.compile returned, got {type(compiled).__name__}")
    totals: dict[str, Any] = {}
    for index, field in enumerate(Stats._fields):
        values = [part[index] for part in parts]
        totals[field] = (
            next(filter(None, values), None) if field == "last_fallback" else sum(values)
        )
    return Stats(**totals)


def reset() -> None:
    """Drop every trace and zero every count. Marks such as `disable` stay."""
    _native.reset()
