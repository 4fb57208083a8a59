import copy
import re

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
    assert "backward\n" in description(step)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_update_of_a_parameter_is_one_pass(name):
    parameters = [nn.Parameter(torch.randn(50)) for _ in range(3)]
    optimizer = OPTIMIZERS[name](parameters)
    step = firesteel.compile(optimizer.step)
    for count in range(6):
        optimizer.param_groups[0]["lr"] *= 0.9
        for parameter in parameters:
            parameter.grad = torch.randn(50)
        step() if count > 0 else optimizer.step()
    assert firesteel.stats(step)[:4] == (3, 2, 0, 0)
    last_segment = description(step).split("segment:")[-1]
    passes = re.findall(r"loop (\w+ \w+.*) ->", last_segment)  # Counting a step takes one op.
    assert len(passes) == 3
    assert "dispatch" not in last_segment


@pytest.mark.parametrize("alias", [False, True])
def test_counters_in_tensors_are_read_without_ending_the_graph(alias):
    def function(x, counter, other):
        counter += 1
        return x * counter.item() + other.item()

    compiled = firesteel.compile(function, fullgraph=True)
    for count in range(4):
        counter = torch.tensor(float(count))
        other = counter.view(()) if alias and count == 3 else torch.tensor(10.0)
        result = compiled(torch.ones(2), counter, other)
        assert result.tolist() == [count + 1 + other.item()] * 2
    assert firesteel.stats(compiled).replays == (2 if alias else 3)
    assert alias or description(compiled).count("segment:") == 1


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
