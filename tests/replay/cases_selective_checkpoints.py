"""Checkpoints whose policy keeps some results, and second runs that a mode or a change disturbs."""

import functools

import torch
from cases.calling import attempt_briefly
from torch import nn
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.flop_counter import FlopCounterMode

aten = torch.ops.aten
CALLS = 6


def selectively(policy, function, *arguments):
    contexts = functools.partial(create_selective_checkpoint_contexts, policy)
    return checkpoint(function, *arguments, use_reentrant=False, context_fn=contexts)


def block():
    return nn.Sequential(
        nn.LayerNorm(4), nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.3), nn.Linear(8, 4), nn.Tanh()
    )


def train(f, net, sizes=(3,) * CALLS):
    for rows in sizes:
        x = torch.randn(rows, 4, requires_grad=True)
        y = f(x)
        y.square().sum().backward()
        yield y, x.grad, [p.grad for p in net.parameters()], torch.get_rng_state()


def case_list_of_ops_at_changing_sizes_whole(jit):
    net = block()
    f = jit(lambda x: selectively([aten.addmm.default], net, x.sin()) * x)
    yield from train(f, net, (3, 3, 3, 4, 5, 6, 2, 3))


def case_selective_checkpoint_around_a_compiled_function_whole(jit):
    net = block()
    f = jit(net)
    yield from train(lambda x: selectively([aten.addmm.default], f, x), net)


def case_policy_that_keeps_a_draw_whole(jit):
    """The second run does not draw that again, so its later draws are not the first's."""
    net = block()
    inner = lambda x: net(x * torch.randn(4))
    yield from train(jit(lambda x: selectively([aten.randn.default], inner, x)), net)


def case_policy_that_changes_whole(jit):
    net, kept = block(), {aten.addmm.default}

    def policy(context, op, *arguments, **keywords):
        return CheckpointPolicy.MUST_SAVE if op in kept else CheckpointPolicy.PREFER_RECOMPUTE

    f = jit(lambda x: selectively(policy, net, x))
    for op in (aten.gelu.default, aten.addmm.default, aten.native_layer_norm.default):
        for _ in range(CALLS):
            x = torch.randn(3, 4, requires_grad=True)
            y = f(x)
            # Only what is computed again sees these.
            for parameter in net.parameters():
                parameter.data.mul_(1.01)
            yield torch.autograd.grad(y.sum(), x)
        kept.symmetric_difference_update([op])


def case_policy_that_looks_at_operands_whole(jit):
    net = block()

    def policy(context, op, *arguments, **keywords):
        return op is aten.addmm.default and arguments[1].shape[1] == 8

    yield from train(jit(lambda x: selectively(policy, net, x)), net)


def case_second_backward_through_what_was_kept_whole(jit):
    net = block()
    f = jit(lambda x: selectively([aten.addmm.default], net, x))
    for _ in range(CALLS):
        y = f(torch.randn(3, 4, requires_grad=True)).sum()
        y.backward(retain_graph=True)
        yield attempt_briefly(y.backward)


def case_checkpoints_within_one_another_whole(jit):
    net = block()
    plainly = functools.partial(checkpoint, use_reentrant=False)
    products = functools.partial(selectively, [aten.addmm.default])

    def nest(outer, inner):
        return jit(lambda x: outer(lambda y: inner(net, y.sin()).cos(), x))

    for outer, inner in ((plainly, products), (products, plainly)):
        yield from train(nest(outer, inner), net)


def case_selective_checkpoint_under_autocast_whole(jit):
    net = block()

    @jit
    def f(x):
        with torch.autocast("cpu"):
            return selectively([aten.addmm.default], net, x)

    for y, *_ in train(f, net):
        yield y


def case_second_run_takes_another_path_whole(jit):
    """Its checks fail, and it has ops that no graph holds."""
    net, runs = block(), []

    def inner(x):
        if len(runs) % 2:
            runs.append("second")
        else:
            runs.append("first")
        y = net(x)
        runs.append(runs.pop())
        return net(y[y.detach().sum(1) > -9].exp()).sin()

    yield from train(jit(lambda x: checkpoint(inner, x, use_reentrant=False)), net)
    yield from train(jit(lambda x: selectively([aten.addmm.default], inner, x)), net)
    yield runs


def case_backward_of_a_checkpoint_under_a_mode_whole(jit):
    net = block()
    f = jit(lambda x: checkpoint(net, x, use_reentrant=False))
    for _ in range(CALLS):
        x = torch.randn(3, 4, requires_grad=True)
        y = f(x).sum()
        with FlopCounterMode(display=False):
            y.backward()
        yield x.grad
