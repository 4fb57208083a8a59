"""Recurrent layers, which are spelled out step by step."""

import functools
import random

import pytest
import torch
from replaying import assert_replays, assert_trains, description
from torch import nn

LAYERS = [nn.GRU, nn.RNN, functools.partial(nn.RNN, nonlinearity="relu")]


@pytest.mark.parametrize("seed", range(24))
def test_every_setting(seed):
    draw = random.Random(seed)
    flags = {name: draw.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    layers, dtype = draw.choice([1, 2]), draw.choice([torch.float32, torch.float64])
    layer = draw.choice(LAYERS)(5, 12, layers, dtype=dtype, **flags)
    names = [name for name, _ in layer.named_parameters()]
    state = (layers * (1 + flags["bidirectional"]), 3 if flags["batch_first"] else 4, 12)
    inputs = lambda: [torch.randn(shape, dtype=dtype) for shape in ((3, 4, 5), state)]
    with torch.no_grad():
        assert "aten::gru" not in plans(assert_replays(layer, inputs))

    def function(x, first, *weights):
        arguments = (x, first, weights, flags["bias"], layers, 0.0, True)
        op = getattr(torch, layer.mode.lower())
        every, last = op(*arguments, flags["bidirectional"], flags["batch_first"])
        return every * last.sum()

    leaves = lambda: [*inputs(), *(getattr(layer, name).detach() for name in names)]
    compiled = assert_trains(function, leaves, rtol=1e-4, atol=1e-4)
    assert f"aten::{layer.mode.lower()}" not in plans(compiled)


def plans(compiled):
    return [
        word
        for line in description(compiled).splitlines()
        if "dispatch" in line
        for word in line.split()
    ]


def test_the_steps_share_one_product_for_a_weights_gradient():
    def function(x, weight):
        for _ in range(10):
            x = (x @ weight).tanh()
        return x

    compiled = assert_trains(function, lambda: (torch.randn(2, 16), torch.randn(16, 16) / 4))
    assert description(compiled).count("product 16x") == 1
    assert "product 16x20x16" in description(compiled)
