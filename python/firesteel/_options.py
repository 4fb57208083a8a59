import inspect
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Options(NamedTuple):
    """The keywords of `compile` that a compiled callable keeps."""

    fullgraph: bool = False
    dynamic: bool | None = None
    freeze: bool = False
    backend: str | Callable[..., Any] | None = None
    mode: str | None = None
    options: dict[str, Any] | None = None


# Those of any supported torch, so that a program does not come to depend on the installed one.
_TORCH_KEYWORDS = ("name", "recompile_limit", "isolate_recompiles", "shapes_spec", "dynamic_shapes")
_MODES_IN_EFFECT = (None, "default", "reduce-overhead")
TIERS = (0, 1, 2)


def expect(name: str, value: object, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"firesteel.compile expects {wanted} for {name!r}, got {value!r}")


def _take_cuda_options(options: dict[str, Any]) -> dict[str, Any]:
    own = {"cuda_tier": TIERS[-1]} if options.pop("triton.cudagraphs", False) else {}
    own |= {name: options.pop(name) for name in ("cuda_tier", "cuda_wait") if name in options}
    expect("cuda_wait", own.get("cuda_wait", False), bool, "True or False")
    if type(tier := own.get("cuda_tier", 0)) is not int or tier not in TIERS:
        raise ValueError(f"firesteel.compile expects 0, 1 or 2 for 'cuda_tier', got {tier!r}")
    return own


def settle(given: Options, others: dict[str, Any]) -> Options:
    """Check the keywords, and warn of those of torch.compile that mean nothing here."""
    for name in others:
        if name not in _TORCH_KEYWORDS and name not in inspect.signature(torch.compile).parameters:
            raise TypeError(
                f"firesteel.compile takes the keywords {str(Options._fields)[1:-1]} and 'disable', "
                f"got {name!r}"
            )
    expect("fullgraph", given.fullgraph, bool, "True or False")
    expect("dynamic", given.dynamic, bool | None, "True or False")
    expect("freeze", given.freeze, bool, "True or False")
    expect("backend", given.backend, (str, Callable, type(None)), "a name or a callable")
    expect("mode", given.mode, str | None, "a string")
    expect("options", given.options, dict | None, "a dict")

    if given.backend == "firesteel":
        given = given._replace(backend=None)
    # Each compiled callable has a trace of its own in any case.
    ignored = [name for name in others if others[name] is not None and name != "isolate_recompiles"]
    if given.backend is None:
        options = dict(given.options or {})
        freeze = bool(options.pop("freezing", False)) or given.freeze
        own = _take_cuda_options(options)
        mode = given.mode if given.mode == "reduce-overhead" else None
        ignored += [f"mode={given.mode!r}"] * (given.mode not in _MODES_IN_EFFECT)
        ignored += [f"options[{name!r}]" for name in options]
        given = given._replace(freeze=freeze, mode=mode, options=own or None)
    if ignored:
        warnings.warn(
            f"firesteel.compile ignores what only torch.compile has: {', '.join(ignored)}",
            stacklevel=3,
        )
    return given
