"""Deep recursion, long loops and too many paths."""

import sys

import torch


def fallbacks_have_a_reason(compiled):
    """True as well where firesteel has not compiled it."""
    try:
        stats = sys.modules["firesteel"].stats(compiled)
    except (KeyError, TypeError):
        return True
    return stats.fallbacks == 0 or stats.last_fallback is not None


def thrice(function, *args):
    for _ in range(3):
        yield function(torch.randn(3), *args)


def case_recursion_error(jit):
    """Recursion past the limit raises RecursionError, and legal depths work before and after."""

    def descend(x, depth):
        return x + 1 if depth == 0 else descend(x, depth - 1)

    f = jit(descend)
    for depth in (5, sys.getrecursionlimit() * 2, 500, -1, 5):
        for _ in range(3):
            try:
                yield f(torch.randn(3), depth)
            except RecursionError as error:
                yield type(error).__name__


def case_long_python_loop(jit):
    """A loop of 20,000 trips with little tensor work finishes in good time."""

    @jit
    def f(x, n):
        total = 0
        for i in range(n):
            total = (total * 31 + i) % 1009
            if i % 5000 == 0:
                x = x + total
        return x, total

    for n in (20_000, 20_001, 20_000):
        yield from thrice(f, n)


def case_long_tensor_loop_any(jit):
    """A loop of 20,000 tensor ops finishes in good time, compiled or not."""

    @jit
    def f(x):
        for _ in range(20_000):
            x = x + 1
        return x

    for _ in range(3):
        yield f(torch.randint(9, (3,)))


def case_reason_is_given_after_giving_up_any(jit):
    """Calls that run as ordinary Python, once there are too many paths after a break, say why."""

    @jit
    def f(x):
        class Settings:
            gain = 2

        return x * Settings().gain

    for _ in range(300):
        result = f(torch.ones(3))
    yield result, fallbacks_have_a_reason(f)
