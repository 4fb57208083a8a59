"""Whatever Python does with a size, a program gives eager's result or refuses the input."""

import functools
import io
import math
import subprocess
import sys

import firesteel
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.utils.checkpoint import checkpoint

WEIGHT = torch.randn(4, 4)


def cond_with_closures(x):
    doubled, rows = x * 2, x.shape[0]
    return torch.cond(x.sum() > 0, lambda y: y + doubled * rows, lambda y: y @ WEIGHT, (x,))


class CondOnParameters(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda y: self.linear(y), lambda y: y.cos(), (x,))


def writes_through_a_mask(x):
    y = x.clone()
    y[y > 0] = 1
    y[:, 0] = 2
    return y


def autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        y = x @ WEIGHT
    return y.float() + x @ WEIGHT


@functools.lru_cache
def positions(length):
    return torch.arange(length)[:, None]


def unused_text(x):
    torch._check(x.dim() == 3, lambda text=f"{x.shape[1]} long": text)
    return x + 1


FOR_ALL_SIZES = {
    "cond with closures": cond_with_closures,
    "cond on parameters": CondOnParameters(),
    "while_loop": lambda x: torch.while_loop(
        lambda i, y: i < 3, lambda i, y: (i + 1, y.sin()), (torch.tensor(0), x)
    ),
    "mask": lambda x: x[x > 0].sum(),
    "writes through a mask": writes_through_a_mask,
    "item": lambda x: x * x.max().item() + torch.ones((x > 0).sum().item()).sum(),
    "autocast": autocast,
    "checkpoint": lambda x: checkpoint(torch.add, x, x, alpha=2, use_reentrant=False),
    "arithmetic": lambda x: x / math.sqrt(x.shape[1]) + len(x) ** 2 + x.numel() / 3,
    "whole shapes": lambda x: x + math.prod(x.shape) + x.shape.numel() + max(x.shape),
    "padding": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 4)).sum(1),
    "slices": lambda x: (x[:, -1], x[:, : x.shape[1] // 2].sum(1), x.flip(1)[:, ::2].sum(1)),
    "sizes as results": lambda x: (x.shape[0], x.shape[1] * 2),
    "sizes in a tensor": lambda x: x + torch.tensor([x.shape[1], 1, 2, 3]),
    "cache": lambda x: x + positions(x.shape[1]),
    "unused text": unused_text,
    "random numbers": lambda x: torch.randn(x.shape) + F.dropout(x),
}
FOR_ONE_LENGTH = {
    "cond on a size": lambda x: torch.cond(x.shape[1] > 6, torch.sin, torch.cos, (x,)),
    "text": lambda x: x * len(f"{x.shape[1]}"),
    "logarithm": lambda x: x * math.log(x.shape[1]),
    "NumPy": lambda x: x * np.sqrt(x.shape[1]),
    "key": lambda x: x * {5: 2.0}.get(x.shape[1], 3.0),
    "tuple as a key": lambda x: x * {(5, 4): 2.0}.get(x.shape[1:], 3.0),
    "index": lambda x: x * [*range(11)][x.shape[1]],
    "pieces": lambda x: torch.stack([each.sin() for each in x.unbind(1)]),
}


def export(model):
    shapes = [{0: Dim.AUTO, 1: Dim.AUTO}]
    program, file = firesteel.export(model, (torch.randn(3, 5, 4),), None, shapes), io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file).module()


def assert_like_eager(exported, model, x):
    results = []
    for side in (exported, model):
        torch.manual_seed(0)
        results.append(side(x))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", FOR_ALL_SIZES)
def test_for_all_sizes(name):
    exported = export(model := FOR_ALL_SIZES[name])
    for x in (torch.randn(2, 10, 4), torch.randn(7, 3, 4)):
        assert_like_eager(exported, model, x)
        assert_like_eager(exported, model, -x)


@pytest.mark.parametrize("name", FOR_ONE_LENGTH)
def test_for_one_length(name):
    exported = export(model := FOR_ONE_LENGTH[name])
    assert_like_eager(exported, model, torch.randn(7, 5, 4))
    with pytest.raises((RuntimeError, AssertionError)):
        exported(torch.randn(3, 10, 4))


def test_a_library_that_has_not_been_used_before():
    script = """
import einops, firesteel, torch
f = lambda x: einops.rearrange(x, "b t (h d) -> (b h) t d", h=2)
shapes = [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)]
program, x = firesteel.export(f, (torch.randn(3, 5, 4),), None, shapes), torch.randn(2, 7, 4)
torch.testing.assert_close(program.module()(x), f(x))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
