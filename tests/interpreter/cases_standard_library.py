"""Parts of the standard library that keep state of their own."""

import contextvars
import functools
import io
import logging
import sys
import types
import warnings

import numpy as np
import torch
from cases.calling import attempt


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


VARIABLE = contextvars.ContextVar("v")


def case_module_added_and_removed_inside_whole(jit):
    def f(x, g):
        sys.modules["transient"] = M
        import transient

        del sys.modules["transient"]
        return x * transient.g, globals()["VARIABLE"] is VARIABLE

    M = types.ModuleType("transient")
    f = jit(f)
    for g in (1, 2, 1):
        M.g = g
        yield from thrice(f, g)


def case_context_variable_across_a_residual_call(jit):
    def f(x, n):
        t = VARIABLE.set(n)
        print(VARIABLE.get())
        t2 = VARIABLE.set([x])
        a = VARIABLE.get()[0]
        VARIABLE.reset(t2)
        b = VARIABLE.get()
        VARIABLE.reset(t)
        return a * b, VARIABLE.get(None), attempt(VARIABLE.reset, t).__class__

    f = jit(f)
    for n in (1, 2, 3):
        yield from thrice(f, n)


def case_bytearray(jit):
    b = bytearray(2)
    a = np.zeros(2)

    def f(x):
        b[0] += 1
        a[0] += 1
        return x * b[0] * a[0]

    yield from thrice(jit(f))


def case_logging_an_exception(jit):
    s = io.StringIO()
    lg = logging.Logger("x")
    lg.addHandler(logging.StreamHandler(s))

    def f(x):
        try:
            {}["a"]
        except KeyError:
            lg.exception("bad")
            lg.warning("st", stacklevel=1)
        return x + 1

    yield from thrice(jit(f))
    yield s.getvalue()


def case_bound_builtin_whole(jit):
    log = []
    app = log.append
    t = torch.ones(4)
    add = t.add_
    j = "-".join
    f = jit(lambda x: (app(1), add(x) * 1, j(["a", "b"])))
    for _ in range(4):
        yield f(torch.randn(4)), log


def case_lru_method_whole(jit):
    class C:
        @functools.lru_cache
        def g(self, n, k=1):
            return n * k

    c = C()
    f = jit(lambda x, n: x * c.g(n, k=2))
    for n in (1, 2, 1):
        yield from thrice(f, n)
        yield tuple(C.g.cache_info())


def case_warning_on_every_call(jit):
    """A warning follows the present filter and points at the user's line."""

    def old(x):
        warnings.warn("old is going away", FutureWarning, stacklevel=2)
        return x + 1

    f = jit(lambda x: old(x * 2))
    for action in ("always", "ignore", "error", "default", "always"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings(action, message="old is going away")
            for _ in range(3):
                try:
                    yield f(torch.randn(3))
                except FutureWarning as error:
                    yield error
        yield [(item.message, item.filename == __file__, item.lineno) for item in caught]


def case_cast_to_a_nested_annotation_whole(jit):
    from collections.abc import Sequence
    from typing import List, Optional, Union, cast

    @jit
    def f(x):
        items = cast(Optional[List[torch.Tensor]], [x])
        return cast(Union[Sequence[int], Sequence[torch.Tensor]], items)[0] + 1

    for _ in range(4):
        yield f(torch.randn(3))
