"""Two Python objects are one in some calls, and distinct in others."""

import math

import torch


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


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


def case_float_nan_key_whole(jit):
    f = jit(lambda x, v: (x + 1, v in [v], [v] == [v], {v: 1}.get(v), max(v, 1.0), min(1.0, v)))
    for v in (math.nan, 1.0, float("nan"), 2.0):
        yield from thrice(f, v)
