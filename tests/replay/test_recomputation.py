"""What the second run under a checkpoint costs."""

import functools

import firesteel
import pytest
import torch
from firesteel import _selective
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts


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


def keeps_products(context, op, *arguments, **keywords):
    return op in (torch.ops.aten.addmm.default, torch.ops.aten.mm.default)


@pytest.mark.parametrize("policy", [[torch.ops.aten.addmm.default], keeps_products])
@pytest.mark.skipif(not _selective.MODES_COUNT, reason="they run eagerly with this torch")
def test_a_selective_checkpoint_fuses_all_but_what_it_keeps(policy):
    first, second = nn.Linear(8, 64), nn.Linear(64, 8)
    block = lambda x: (second((first(x.sin()) * 2).tanh()) + 1).cos()
    contexts = functools.partial(create_selective_checkpoint_contexts, policy)
    plain = lambda x: checkpoint(block, x, use_reentrant=False, context_fn=contexts)
    compiled = firesteel.compile(plain, fullgraph=True)
    for _ in range(4):
        before = firesteel.stats(compiled)
        x = torch.randn(4, 8, requires_grad=True)
        results = [compiled(x), plain(x)]
        # A product that was computed again would show this.
        first.bias.data.add_(1)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
    after = firesteel.stats(compiled)
    assert after.replays == before.replays + 1
    assert after.fused_ops - before.fused_ops >= 2 * 4
