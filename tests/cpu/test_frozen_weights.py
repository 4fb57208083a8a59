"""`freeze=True` and the ways to change a weight, some of which raise no version."""

import firesteel
import pytest
import torch
import torch.distributed as dist
from torch import nn

from tests.cpu.network import Network

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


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


def scale_in_place(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(1.5)


def replace_data(model):
    for parameter in model.parameters():
        parameter.data = parameter.data * 0.5


def step_without_a_version(model):
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    torch.optim.SGD(model.parameters(), 0.01, fused=True).step()


CHANGES = {
    "in place": scale_in_place,
    "data replaced": replace_data,
    "fused optimizer": step_without_a_version,
    "loaded": lambda model: model.load_state_dict(Network().state_dict()),
    "assigned": lambda model: model.load_state_dict(Network().state_dict(), assign=True),
    "converted": lambda model: model.bfloat16().float(),
    "statistics": lambda model: model.stem[1].running_mean.data.add_(1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_frozen_weights_follow_every_change_that_can_be_seen(change):
    model = Network().eval()
    compiled = firesteel.compile(model, freeze=True, fullgraph=True)
    with torch.no_grad():
        for count in range(6):
            if count in (2, 4):
                CHANGES[change](model)
            x = torch.randn(2, 3, 20, 20)
            torch.testing.assert_close(compiled(x), model(x), **CLOSE)
    assert firesteel.stats(compiled).replays == 5


@pytest.mark.parametrize("freeze", [False, True])
def test_only_freezing_misses_a_write_through_data(freeze):
    model, x = nn.Linear(40, 100, bias=False), torch.randn(30, 40)
    compiled = firesteel.compile(model, freeze=freeze)
    with torch.no_grad():
        before = [compiled(x) for _ in range(2)][1]
        model.weight.data[0, 1] += 1
        assert torch.equal(compiled(x), before) == freeze
