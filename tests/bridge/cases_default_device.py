"""`set_default_device` and `with torch.device(...)`, around compiled code and inside it."""

import torch
import torch.nn.functional as F
from cases.calling import thrice
from torch import nn


def case_default_device_is_set(jit):
    """A program that has called `set_default_device` is compiled."""
    f = jit(lambda x: x.sin() + torch.ones(3))
    torch.set_default_device("cpu")
    try:
        results = list(thrice(f))
    finally:
        torch.set_default_device(None)
    yield results


def case_default_device_changes_between_calls(jit):
    m = nn.Linear(3, 3)
    f = jit(
        lambda x: (
            F.relu(m(x)),
            torch.zeros(2).device,
            torch.tensor([1.0]).device,
            torch.arange(3).device,
            torch.get_default_device(),
        )
    )
    x = torch.ones(3)
    for d in ("cpu", "meta", None, "meta"):
        torch.set_default_device(d)
        try:
            r = [f(x) for _ in range(3)]
        finally:
            torch.set_default_device(None)
        yield r


def case_default_device_set_inside_the_call(jit):
    @jit
    def f(x):
        torch.set_default_device("meta")
        a = torch.ones(2)
        torch.set_default_device(None)
        return a.device, torch.ones(2) + x[:2]

    yield from thrice(f)


def case_device_blocks_whole(jit):
    @jit
    def f(x):
        with torch.device("meta"):
            a = torch.ones(2)
        with torch.device("cpu"):
            b = torch.ones(3) * x.shape[0]
        return a.device, b + x

    yield from thrice(f)


def case_training_on_new_sizes_under_a_default_device(jit):
    m = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1)
    c = jit(m)
    with torch.device("cpu"):
        r = []
        for n in (3, 4, 5, 6, 6):
            y = c(torch.randn(n, 2, 8))
            y.square().sum().backward()
            r.append((y, m.linear1.weight.grad.clone()))
    yield r
