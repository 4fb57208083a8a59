"""What is compiled anew for each call is still served by compiled code."""

import torch
from torch import nn


def case_compiled_anew_at_each_step(jit):
    """Wrapping the same function again finds what was recorded for it."""

    def step(x):
        return x.sin() * 2

    for _ in range(8):
        yield jit(step)(torch.randn(3))


def case_module_compiled_anew(jit):
    m = nn.Linear(3, 3)
    for _ in range(5):
        yield jit(m)(torch.randn(3))


def case_method_compiled_anew(jit):
    m = nn.Linear(3, 3)
    for _ in range(5):
        yield jit(m.forward)(torch.randn(3))


def case_closure_compiled_anew(jit):
    for i in range(6):

        @jit
        def f(x):
            return x * i

        yield f(torch.randn(3))


def case_compiled_anew_while_the_earlier_ones_live(jit):
    def f(x):
        return x * 2

    keep = []
    for i in range(6):
        keep.append(jit(f))
        yield keep[-1](torch.randn(3))
