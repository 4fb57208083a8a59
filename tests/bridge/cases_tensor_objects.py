"""A tensor's Python object gains attributes, or is given other data."""

import torch
from torch import nn


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


def case_tensor_attr_whole(jit):
    f = jit(lambda x: x * getattr(x, "g", 1))
    for g in (None, 2, 3, None):
        for _ in range(3):
            x = torch.randn(3)
            if g:
                x.g = g
            yield f(x)


def case_set_data_whole(jit):
    def f(x):
        y = x + 1
        x.data = torch.ones(2)
        z = x * 2
        x.resize_(1)
        return y, z, x + 1, x.shape

    yield from thrice(jit(f))


def case_swap_tensors_whole(jit):
    m = nn.Linear(4, 2)
    c = jit(m)
    with torch.no_grad():
        yield from thrice(c)
        torch.utils.swap_tensors(m.weight, nn.Parameter(torch.ones(2, 4)))
        yield from thrice(c)
