"""Activation checkpointing, inside compiled code and around it."""

import torch
import torch.nn.functional as F
from cases.calling import attempt_briefly
from torch import nn
from torch.utils.checkpoint import (
    checkpoint,
    checkpoint_sequential,
    create_selective_checkpoint_contexts,
)


def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.GELU(), nn.Linear(8, 4))


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


CALLS = 4


def keep_products():
    return create_selective_checkpoint_contexts([torch.ops.aten.mm.default])


def case_sizes_change_before_recomputation(jit):
    """Between a checkpoint's forward and its backward, the block meets other sizes."""
    block = mlp(nn.LayerNorm(8), nn.Dropout(0.3))
    compiled = jit(block)
    for reentrant in (False, True):
        for sizes in ((3, 3), (3, 5), (3, 7), (2, 3)):
            inputs = [leaf(rows, 4) for rows in sizes]
            results = [checkpoint(compiled, x, use_reentrant=reentrant) for x in inputs]
            yield compiled(torch.randn(sum(sizes), 4))
            sum(y.square().sum() for y in results).backward()
            yield results, [x.grad for x in inputs], gradients(block), torch.get_rng_state()


def case_compiled_class_in_checkpoint_wrapper_any(jit):
    """The decorator is put on a module's class, which then still has to serve as a class."""
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
        apply_activation_checkpointing,
    )

    @jit
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.norm = mlp(), nn.RMSNorm(4)

        def forward(self, x):
            return x + self.norm(self.inner(x))

    model = nn.Sequential(Block(), Block())
    apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, Block))
    for _ in range(CALLS):
        y = model(torch.randn(3, 4))
        y.sum().backward()
        yield y, gradients(model)


def case_checkpointed_block_writes_an_attribute(jit):
    """The write happens again in backward, with the sizes that the data gave."""

    class Router(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.history = nn.Linear(4, 2), []

        def forward(self, x):
            scores = self.gate(x)
            self.counts = scores.argmax(1).bincount(minlength=2).tolist()
            self.history.append(self.counts)
            first, second = (x * scores[:, :1]).split(self.counts)
            return torch.cat([first.sin(), second.cos()])

    router = Router()
    f = jit(lambda x: checkpoint(router, x.tanh(), use_reentrant=False) * 2)
    for _ in range(CALLS):
        x = leaf(6, 4)
        y = f(x)
        yield y, router.history
        y.sum().backward()
        yield x.grad, router.history


def case_compiled_sequential_cut_into_segments_any(jit):
    layers = jit(nn.Sequential(*mlp(nn.Dropout(0.2)), *mlp()))
    for _ in range(CALLS):
        x = leaf(3, 4)
        y = checkpoint_sequential(layers, 3, x, use_reentrant=False)
        y.sum().backward()
        yield len(layers), y, x.grad, gradients(layers)


def case_write_inside_a_selective_checkpoint(jit):
    """A write to a recomputed value is fine. One to a kept product is an error in backward."""
    weight = leaf(4, 4)

    def block(x, spoil):
        product = x @ weight
        return F.elu_(product if spoil else product * 2).sin()

    f = jit(
        lambda x, spoil: (
            checkpoint(block, x.cos(), spoil, use_reentrant=False, context_fn=keep_products) + 1
        )
    )
    for spoil in (False, True):
        for _ in range(CALLS):
            x = leaf(3, 4)
            y = f(x, spoil)
            yield y, attempt_briefly(y.sum().backward), x.grad, weight.grad


def case_checkpoint_lets_its_activations_go(jit):
    """Between forward and backward the memory of the wide value is free."""
    from torch.multiprocessing.reductions import StorageWeakRef

    widen, narrow, watched = nn.Linear(4, 512), nn.Linear(512, 4), []

    def block(x):
        wide = widen(x)
        watched.append(StorageWeakRef(wide.untyped_storage()))
        return narrow(F.gelu(wide))

    f = jit(
        lambda x: (
            checkpoint(block, checkpoint(block, x.sin(), use_reentrant=False), use_reentrant=False)
            * 2
        )
    )
    for _ in range(CALLS):
        watched.clear()
        x = leaf(32, 4)
        y = f(x)
        yield [each.expired() for each in watched]
        y.sum().backward()
        yield y, x.grad, [each.expired() for each in watched]
