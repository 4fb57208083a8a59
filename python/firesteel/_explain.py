import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from firesteel._compile import compile_with
from firesteel._options import Options
from firesteel._stats import parts_of, stats

if TYPE_CHECKING:
    from firesteel._report.report import Report


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Report":
    """Call `fn` once, compiled, and report what was compiled, what was not, and why.

    A compiled callable that has been called before is not called again unless arguments are given.
    The report prints as text, shows as HTML in a notebook, and has `to_html()` and `to_json()`.
    """
    from firesteel._report.collect import collect

    if not callable(fn):
        raise TypeError(f"firesteel.explain expects a callable, got {type(fn).__name__}")
    if isinstance(fn, type) and (args or kwargs or not parts_of(fn)):
        fn = functools.partial(fn)  # To call a class is to make an instance.
    compiled = fn if parts_of(fn) else compile_with(fn, Options())
    if args or kwargs or (stats(compiled).calls == 0 and not isinstance(compiled, type)):
        compiled(*args, **kwargs)
    return collect(compiled)
