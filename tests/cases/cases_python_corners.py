"""Corners of Python's objects, frames and standard library."""

import abc
import collections
import contextvars
import enum
import functools
import inspect
import io
import logging
import math
import sys
import traceback
import types

import numpy as np
import torch


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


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


def case_bases_changed_whole(jit):
    class A:
        g = 1

    class B:
        g = 2

    class C(A):
        pass

    c = C()
    f = jit(lambda x: (x * c.g, isinstance(c, A)))
    for b in (A, B, A):
        C.__bases__ = (b,)
        yield from thrice(f)


def case_abc_register_whole(jit):
    class Interface(abc.ABC):
        pass

    class C:
        pass

    c = C()
    f = jit(lambda x: x * isinstance(c, Interface))
    yield from thrice(f)
    Interface.register(C)
    yield from thrice(f)


def case_dict_replaced_whole(jit):
    class C:
        pass

    c = C()
    c.g = 1
    f = jit(lambda x: x * c.g)
    for g in (1, 2, 3):
        c.__dict__ = {"g": g}
        yield from thrice(f)


def case_ordered_dict_reordered_whole(jit):
    d = collections.OrderedDict(a=1, b=2)
    f = jit(lambda x: functools.reduce(lambda t, v: t * 2 + v, d.values(), x))
    for k in "aba":
        d.move_to_end(k)
        yield from thrice(f)


def case_enum_attr_whole(jit):
    class E(enum.Enum):
        A = 1

    f = jit(lambda x: x * E.A.w)
    for w in (1, 2, 1):
        E.A.w = w
        yield from thrice(f)


def case_cell_alias_whole(jit):
    def mk():
        n = 0

        def inc():
            nonlocal n
            n += 1

        return inc, lambda: n

    f = jit(lambda x, i, g: (g(), i(), x * g()))
    a, b = mk(), mk()
    for i, g in ((a[0], b[1]), a, (b[0], a[1]), b):
        yield from thrice(f, i, g)


def case_slot_alias_whole(jit):
    class S:
        __slots__ = ("v",)

    def f(x, a, b):
        a.v = 5
        return x * b.v

    f = jit(f)
    for same in (0, 1, 0):
        for _ in range(3):
            a = S()
            b = a if same else S()
            b.v = 1
            yield f(torch.randn(2), a, b)


def case_vars_alias_whole(jit):
    class S:
        pass

    def f(x, a, d):
        a.v = 5
        return x * d["v"], len(d)

    f = jit(f)
    for same in (0, 1, 0):
        for _ in range(3):
            a = S()
            a.v = 1
            d = vars(a) if same else {"v": 1}
            yield f(torch.randn(2), a, d)


def case_set_alias_whole(jit):
    def f(x, a, b):
        a.add(1)
        return x * (1 in b), len(b), list(a)

    f = jit(f)
    for same in (0, 1, 0):
        for _ in range(3):
            a = {9, 17}
            b = a if same else {9, 17}
            yield f(torch.randn(2), a, b)


def case_keys_identity_whole(jit):
    class S:
        pass

    f = jit(lambda x, a, b: (x * len({a, b}), {a: 1, b: 2}[a], a == b, a in [b], id(a) == id(b)))
    p, q = S(), S()
    for a, b in ((p, q), (p, p), (q, p), (q, q)):
        yield from thrice(f, a, b)


def case_pure_calls_keep_inner_lists_whole(jit):
    def f(x, a):
        m = max(a, key=len)
        m.append(1)
        s = sorted(a)
        s[0].append(2)
        c = a + a
        c[0].append(3)
        d = dict(k=a[0]) | {}
        d["k"].append(4)
        n = min([a[0], a[1]])
        n.append(5)
        return x + 1

    f = jit(f)
    for _ in range(4):
        a = [[1], [2, 3]]
        yield f(torch.randn(2), a), a


def case_augmented_assignment_in_a_tuple_whole(jit):
    def f(x, t):
        try:
            t[0] += [1]
        except TypeError as e:
            return x + 1, str(e)

    f = jit(f)
    for _ in range(4):
        t = ([],)
        yield f(torch.randn(2), t), t


def case_one_exception_raised_again(jit):
    err = ValueError("same")

    def f(x):
        try:
            raise err
        except ValueError as e:
            print(traceback.format_exc().count("File"))
            n = e.__traceback__.tb_lineno
            e.__traceback__ = None
        return x + n

    yield from thrice(jit(f))


def case_called_while_an_exception_is_handled(jit):
    def f(x):
        raise KeyError(1)

    f = jit(f)
    for outer in (0, 1, 0):
        for _ in range(3):
            if outer:
                try:
                    1 / 0
                except ZeroDivisionError:
                    e = attempt(f, 1)
            else:
                e = attempt(f, 1)
            yield e, e.__context__


def case_generator_argument(jit):
    f = jit(lambda x, g: x * sum(g) + next(g, 0))
    for n in (2, 3, 2):
        for _ in range(3):
            yield f(torch.randn(2), (i for i in range(n)))


def case_generator_kept_between_calls(jit):
    s = types.SimpleNamespace(g=None)

    def gen(x):
        try:
            with torch.enable_grad():
                while True:
                    x = x + 1
                    yield x
        finally:
            print("closed")

    def f(x):
        if s.g is None:
            s.g = gen(x)
        return next(s.g)

    f = jit(f)
    for _ in range(3):
        yield from thrice(f)
        yield inspect.isgenerator(s.g), s.g.__name__, s.g.gi_frame.f_lineno
        s.g = None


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


def case_keywords_change_whole(jit):
    f = jit(lambda x, **k: (x * len(k), dict(k), [*k]))
    for k in ({"a": 1}, {"b": 2.0}, {"a": 3, "c": "s"}, {"a": 1}):
        yield from thrice(f, **k)


def case_class_counter_whole(jit):
    class C:
        n = 0

        def __init__(self):
            C.n += 1
            self.i = C.n

    f = jit(lambda x: x * C().i)
    for _ in range(10):
        yield f(torch.ones(1))


def case_str_varying_whole(jit):
    f = jit(
        lambda x, s: (
            x * len(s),
            s[:1],
            s.split("a"),
            [c for c in s],
            s in {"ab": 1},
            s + "x",
            s is s,
        )
    )
    for s in ("ab", "cad", "e", "ab", "", "zz"):
        yield from thrice(f, s)


def case_range_varying_whole(jit):
    f = jit(
        lambda x, n: (
            sum(x * i for i in range(n)),
            [0] * n,
            list(range(n))[::-1],
            (1, 2, 3)[:n],
            "a" * n,
            n in range(3),
            list(enumerate("ab", n)),
        )
    )
    for n in (1, 2, 3, 0, -1, 2):
        yield from thrice(f, n)


def case_float_nan_key_whole(jit):
    f = jit(lambda x, v: (x + 1, v in [v], [v] == [v], {v: 1}.get(v), max(v, 1.0), min(1.0, v)))
    for v in (math.nan, 1.0, float("nan"), 2.0):
        yield from thrice(f, v)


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


def case_chain_deeper_than_the_stack_any(jit):
    def f(x):
        t = ()
        for i in range(200000):
            t = (t,)
        n = [t]
        t = None
        return x + 1, n

    f = jit(f)
    for _ in range(2):
        yield f(torch.ones(1))[0]


def case_finalizer_runs_in_its_place(jit):
    log = []

    class Noisy:
        def __del__(self):
            log.append("finalized")

    @jit
    def f(x):
        noisy = Noisy()
        log.append("before")
        del noisy
        log.append("after")
        return x + 1

    yield from thrice(f)
    yield log
