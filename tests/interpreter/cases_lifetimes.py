"""Objects that a call makes live as long as in eager, and die in the same way."""

import inspect
import types

import torch


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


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
