"""Our convolution kernels, their gradients and their epilogues."""

import copy
import random

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, description, randn, steps

from tests.cpu.network import Network

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.mark.parametrize("seed", range(150))
def test_every_geometry_and_its_gradients(seed):
    draw = random.Random(seed)
    window, stride, dilation, padding = (
        draw.choices(values, k=2)
        for values in ([1, 1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2], [0, 1, 3])
    )
    groups = draw.choice([1, 1, 1, 2, 24])
    ins, outs = draw.choice([1, 3, 16, 70, 128]), draw.choice([8, 24, 65, 130])
    ins, outs = (groups, groups) if groups > 2 else (ins * groups, outs * groups)
    plane = [(w - 1) * d + draw.randint(1, 9) for w, d in zip(window, dilation, strict=True)]
    batch, order = draw.choice([1, 3]), draw.choice([torch.channels_last, torch.contiguous_format])

    def function(x, weight, bias):
        return F.conv2d(x, weight, bias, stride, padding, dilation, groups)

    compiled = firesteel.compile(function, fullgraph=True)
    for _ in range(2):
        x = torch.randn(batch, ins, *plane).contiguous(memory_format=order)
        leaves = x, torch.randn(outs, ins // groups, *window) / ins**0.5, torch.randn(outs)
        results = [
            side(*(each.requires_grad_() for each in leaves)) for side in (compiled, function)
        ]
        seed_gradient = torch.randn_like(results[0])
        torch.testing.assert_close(*results, check_stride=min(results[0].shape) > 1, **CLOSE)
        gradients = [torch.autograd.grad(each, leaves, seed_gradient) for each in results]
        torch.testing.assert_close(*gradients, **CLOSE)
    assert steps(compiled).count("convolution") == (3 if groups == 1 else 1)


def test_a_network_runs_as_kernels_with_their_epilogues():
    model = Network()
    model(torch.randn(4, 3, 20, 20))
    with torch.no_grad():
        compiled = assert_replays(model.eval(), randn((2, 3, 29, 31)), **CLOSE)
    assert "dispatch" not in steps(compiled)
    kernels = [
        line for line in description(compiled).splitlines() if " -> " in line and "loop" not in line
    ]
    assert [line.partition(", ")[2] for line in kernels] == [
        "scaled, clamped",
        "",
        "scaled, clamped",
        "scaled, with a residual, clamped",
        "Silu",
        "Tanh",
    ]


def test_a_network_trains_with_several_forwards_before_backward():
    model = Network()
    twin, compiled = copy.deepcopy(model), firesteel.compile(model, fullgraph=True)
    batches = torch.randn(3, 4, 3, 24, 24)
    for side in (compiled, twin):
        sum(side(x).square().sum() for x in batches).backward()
    sides = [([p.grad for p in side.parameters()], side.state_dict()) for side in (model, twin)]
    torch.testing.assert_close(*sides, **CLOSE)
    assert firesteel.stats(compiled).replays == 2
    assert description(compiled).count("segment:") == 1
    assert "dispatch aten::native_batch_norm" not in description(compiled)
