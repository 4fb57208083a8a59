import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import nn

from firesteel._compile import compile_with
from firesteel._options import Options
from firesteel._stats import parts_of, stats

if TYPE_CHECKING:
    from firesteel._report.report import Report


def _needs_no_arguments(fn: Any) -> bool:
    """A module's parameters may all have defaults, and it still needs some."""
    try:
        signature = inspect.signature(fn.forward if isinstance(fn, nn.Module) else fn)
        signature.bind()
    except (TypeError, ValueError):
        return False
    return not (isinstance(fn, nn.Module) and signature.parameters)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Report":
    """Call `fn` once, compiled, and report what was compiled, what was not, and why.

    A compiled callable is called only with the arguments given, or if it is new and needs none.
    The report prints as text, shows as HTML in a notebook, and has `to_html()` and `to_json()`.
    """
    from firesteel._report.collect import collect

    if not callable(fn):
        raise TypeError(f"firesteel.explain expects a callable, got {type(fn).__name__}")
    if isinstance(fn, type) and (args or kwargs or not parts_of(fn)):
        fn = functools.partial(fn)  # To call a class is to make an instance.
    compiled = fn if parts_of(fn) else compile_with(fn, Options())
    is_new = stats(compiled).calls == 0 and not isinstance(compiled, type)
    if args or kwargs or compiled is not fn or (is_new and _needs_no_arguments(fn)):
        compiled(*args, **kwargs)
    return collect(compiled)
