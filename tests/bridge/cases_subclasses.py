"""Subclasses of Parameter, with and without an override."""

import torch
from cases.calling import thrice
from torch import nn


def case_parameter_subclass_whole(jit):
    """A subclass of Parameter that overrides nothing is a tensor like any other."""

    class Tagged(nn.Parameter):
        pass

    layer = nn.Linear(3, 2)
    layer.weight = Tagged(layer.weight.detach())
    yield from thrice(jit(layer))


def case_parameter_subclass_is_trained_whole(jit):
    class T(nn.Parameter):
        def twice(self):
            return self * 2

    layer = nn.Linear(3, 2)
    layer.weight = T(layer.weight.detach())
    opt = torch.optim.AdamW(layer.parameters())
    step = jit(opt.step)
    f = jit(
        lambda x: (
            layer(x) + layer.weight.twice().sum(),
            layer.weight.contiguous(),
            layer.weight.t(),
        )
    )
    for _ in range(4):
        r = f(torch.randn(3))
        r[0].sum().backward()
        step()
        yield r


def case_parameter_subclass_gains_an_override(jit):
    class T(nn.Parameter):
        pass

    w = T(torch.randn(3))
    f = jit(lambda x: x * w)
    yield from thrice(f)
    T.__torch_function__ = classmethod(lambda c, fn, t, a=(), k=None: 7)
    r = list(thrice(f))
    del T.__torch_function__
    yield r
