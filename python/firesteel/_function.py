import functools
from collections.abc import Callable
from typing import Any

from firesteel import _native
from firesteel._options import Options


def compile_function(function: Callable[..., Any], options: Options) -> _native.Compiled:
    original = function._original_callable if isinstance(function, _native.Compiled) else function
    compiled = _native.Compiled(original, options)
    # It passes for a function, and every function has a name.
    vars(compiled).update(dict.fromkeys(("__name__", "__qualname__"), type(original).__name__))
    # The attributes of an instance are its state, and copies of them would go stale.
    copied = ("__dict__",) if hasattr(original, "__code__") else ()
    functools.update_wrapper(compiled, function, updated=copied)
    return compiled
