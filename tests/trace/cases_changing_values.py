"""Numbers, strings and keywords that differ from call to call."""

import torch
import torch.nn.functional as F
from cases.calling import attempt


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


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


def case_changing_numbers_in_every_position_whole(jit):
    @jit
    def f(x, p):
        return (
            F.dropout(x, p),
            x.pow(p),
            x.add(x, alpha=p),
            torch.full((2,), p),
            x.clamp(p, 0.7),
            p / x,
            x.long() * p,
        )

    @jit
    def g(x, n):
        return x + n, x.add(1, alpha=n), x.to(torch.uint8) * n, x.roll(n), x.long() // n, x > n

    for p in (0.1, 0.2, 0.5, 1.0, 0.0, 2 / 3, 1.0, 0.3):
        yield f(torch.rand(4), p)
    for n in (3, 1, 2, 1, 300, -1, 0, 2**24 + 1, 2**62, 2**70, 5):
        yield attempt(g, torch.rand(4) * 3, n)
