"""Classes and objects are rearranged between calls."""

import abc
import collections
import enum
import functools

import torch
from torch import nn


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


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


def case_forward_patched_whole(jit):
    class M(nn.Module):
        def forward(self, x):
            return x + 1

    c = jit(M())
    yield from thrice(c)
    yield from thrice(c.forward)
    M.forward = lambda self, x: x * 3
    yield from thrice(c)
    yield from thrice(c.forward)
