"""`freeze=True` and the ops that write a weight without raising its version."""

import firesteel
import pytest
import torch
import torch.distributed as dist
from torch import nn


def assert_follows(change):
    model = nn.Linear(40, 100, bias=False)
    compiled = firesteel.compile(model, freeze=True, fullgraph=True)
    for count in range(5):
        if count >= 2:
            change(model.weight)
        x = torch.randn(30, 40)
        with torch.no_grad():
            torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
    assert firesteel.stats(compiled).replays == 4


def on_one_row(weight):
    rows = torch.zeros_like(weight)
    rows[3] = 1
    return rows


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad"])
@pytest.mark.parametrize("kernel", ["fused", "foreach"])
@pytest.mark.parametrize("wrap", [lambda step: step, firesteel.compile], ids=["eager", "compiled"])
def test_an_optimizers_step_on_one_row(name, kernel, wrap):
    steps = {}

    def change(weight):
        if weight not in steps:
            optimizer = getattr(torch.optim, name)([weight], 0.5, weight_decay=0, **{kernel: True})
            steps[weight] = wrap(optimizer.step)
        weight.grad = on_one_row(weight)
        steps[weight]()

    assert_follows(change)


def test_a_collective_that_writes_one_row():
    def change(weight):
        with torch.no_grad():
            dist.scatter(weight, [weight + on_one_row(weight)])

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert_follows(change)
    finally:
        dist.destroy_process_group()
