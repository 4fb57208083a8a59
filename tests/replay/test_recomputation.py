"""What the second run under a checkpoint costs."""

import firesteel
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def test_both_runs_are_plans_and_nothing_is_kept_between_them():
    block = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 8))
    compiled = firesteel.compile(
        lambda x: checkpoint(block, x, use_reentrant=False), fullgraph=True
    )
    compiled(torch.randn(4, 8, requires_grad=True)).sum().backward()
    x = torch.randn(4, 8, requires_grad=True)
    y = compiled(x)
    runs = lambda: [g.runs for g in firesteel.explain(compiled).graphs if g.phase == "forward"]
    assert (runs(), firesteel.stats(compiled).replays) == ([1], 1)
    # Only a recomputation can see this.
    block[0].weight.data.mul_(2)
    torch.testing.assert_close(*(torch.autograd.grad(z.sum(), x) for z in (y, block(x))))
    assert runs() == [2]


def test_a_result_that_the_second_run_keeps_is_computed():
    """Otherwise it leaves out what follows its last save."""
    first, second, kept = nn.Linear(8, 8), nn.Linear(8, 8), []

    def run(x):
        kept.append(first(x) + 1)
        return second(x.sin())

    compiled = firesteel.compile(lambda x: checkpoint(run, x, use_reentrant=False), fullgraph=True)
    for _ in range(4):
        kept.clear()
        x = torch.randn(4, 8, requires_grad=True)
        compiled(x).sum().backward()
        torch.testing.assert_close(kept, [first(x) + 1] * 2)
    assert firesteel.stats(compiled).replays >= 2
