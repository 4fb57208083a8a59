import copy

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import description
from torch import nn

OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9, weight_decay=0.01),
    "adam": lambda parameters: torch.optim.Adam(parameters, 0.01),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, 0.01),
}


def train(model, make_optimizer, jit, batches):
    optimizer = make_optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))

    @jit
    def step(x):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), x.sum(-1, keepdim=True).sin())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    for x in batches:
        loss = step(x)
        schedule.step()
    return step, loss


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_whole_steps_with_a_schedule(name):
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
    twin, batches = copy.deepcopy(model), torch.randn(200, 8, 4)
    step, loss = train(model, OPTIMIZERS[name], firesteel.compile, batches)
    _, expected = train(twin, OPTIMIZERS[name], lambda function: function, batches)
    torch.testing.assert_close(loss, expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-3, atol=1e-4)
    counts = firesteel.stats(step)
    assert counts.recordings <= 5
    assert counts.residual_calls <= 205  # backward(), and little else.
    assert "loop" in description(step)


def test_profiler_ranges_fold_only_while_idle():
    @firesteel.compile
    def f(x):
        with torch.profiler.record_function("mine"):
            return x + 1

    for _ in range(2):
        f(torch.ones(1))
    assert firesteel.stats(f)[:4] == (1, 1, 0, 0)
    with torch.profiler.profile() as profile:
        for _ in range(3):
            f(torch.ones(1))
    assert [event.name for event in profile.events()].count("mine") == 3
