"""That a gradient which is taken inside, and a custom backward, do join the graph."""

import copy

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, description, steps
from torch import nn


def trainer(model, make_optimizer, clips):
    optimizer = make_optimizer(model.parameters())

    def step(x, labels):
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        if clips:
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def train_both(model, make_optimizer, clips, width):
    twin = copy.deepcopy(model)
    compiled = firesteel.compile(trainer(model, make_optimizer, clips), fullgraph=True)
    eager = trainer(twin, make_optimizer, clips)
    for seed in range(6):
        before, losses = firesteel.stats(compiled), []
        for step in (compiled, eager):
            torch.manual_seed(seed)
            losses.append(step(torch.randn(8, width), torch.randint(3, (8,))))
        torch.testing.assert_close(*losses, rtol=1e-3, atol=1e-4)
    after = firesteel.stats(compiled)
    assert after.replays == before.replays + 1
    assert (after.direct_calls, after.residual_calls) == (
        before.direct_calls,
        before.residual_calls,
    )
    return description(compiled).split("segment: ")[-1]


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
        lambda weights: torch.optim.AdamW(weights),
        lambda weights: torch.optim.AdamW(weights, foreach=True),
    ],
)
def test_a_training_step_is_one_plan(make_optimizer, clips):
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.2), nn.Linear(8, 3))
    last = train_both(model, make_optimizer, clips, 4)
    assert last.count("plan, with") == 1 and "region" not in last and "exit: return" in last
    assert last.count("\n  product ") == 5


def test_a_gradient_is_freed_when_its_update_is_done():
    width, layers = 512, 6
    model = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(layers)))
    last = train_both(model, lambda weights: torch.optim.SGD(weights, 0.1), False, width)
    arena = int(last.split("an arena of ")[1].split()[0])
    assert width * width * 4 <= arena < 2 * width * width * 4


def test_a_second_derivative_is_in_the_forward_plan():
    def f(x):
        x = (x * 2).requires_grad_()
        (first,) = torch.autograd.grad(x.sin().square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), x)

    compiled = assert_replays(f, lambda: [torch.randn(16)])
    assert set(steps(compiled)) == {"loop"} and firesteel.stats(compiled).residual_calls == 0


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, charge):
        ctx.save_for_backward(charge)
        return (charge > 1).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + 10 * (ctx.saved_tensors[0] - 1).abs()) ** 2


def test_both_directions_of_a_custom_function_fuse_with_their_neighbours():
    def f(x):
        return (Spike.apply(x * 2) * x).sin()

    compiled = firesteel.compile(f, fullgraph=True)
    for _ in range(3):
        x = torch.randn(64, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(g(x).sum(), x) for g in (compiled, f)))
    assert firesteel.stats(compiled).replays == 2 and steps(compiled) == ["loop", "loop"]
