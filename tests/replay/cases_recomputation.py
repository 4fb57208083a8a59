"""Checkpoints that are compiled whole, and second runs that differ from the first."""

import functools
import gc
import threading
import types
import weakref

import torch
import torch.nn.functional as F
from cases.networks import CALLS, attempt, gradients, leaf, mlp
from torch import nn
from torch.utils.checkpoint import (
    checkpoint,
    checkpoint_sequential,
    create_selective_checkpoint_contexts,
)


def case_checkpoint_whole(jit):
    """The weights get gradients whether or not the input needs one."""
    block = mlp()

    @jit
    def f(x):
        return x + checkpoint(block, x.sin(), use_reentrant=False)

    for needs_gradient in (True, False):
        for _ in range(CALLS):
            block.zero_grad()
            x = torch.randn(3, 4, requires_grad=needs_gradient)
            y = f(x)
            y.square().sum().backward()
            yield y, x.grad, gradients(block)


def case_checkpoint_reentrant_whole(jit):
    """It runs without grad mode first and with it in backward, which `grad` may not start."""
    block, modes = mlp(), []

    def run(x):
        modes.append(torch.is_grad_enabled())
        return block(x)

    @jit
    def f(x):
        return checkpoint(run, x * 2, use_reentrant=True).cos()

    for _ in range(CALLS):
        x = leaf(3, 4)
        y = f(x)
        yield y, modes
        y.sum().backward()
        yield x.grad, gradients(block), modes
    yield attempt(torch.autograd.grad, f(x).sum(), x)


def case_checkpoint_with_dropout_whole(jit):
    """Backward sees the forward's mask, and leaves the random stream where it found it."""
    block = mlp(4, 4, nn.Dropout(0.5))

    @jit
    def f(x):
        return F.dropout(checkpoint(block, x, use_reentrant=False), 0.25)

    for _ in range(CALLS):
        x = leaf(6, 4)
        y = f(x)
        yield y, torch.get_rng_state(), torch.rand(2)
        y.sum().backward()
        yield x.grad, gradients(block), torch.get_rng_state()


def case_checkpoint_nested_whole(jit):
    first, second = mlp(), mlp(4, 4, nn.Dropout(0.3))

    def outer(x):
        return checkpoint(second, first(x), use_reentrant=False) * x

    @jit
    def f(x):
        return checkpoint(outer, x, use_reentrant=False).sum(1)

    for _ in range(CALLS):
        x = leaf(3, 4)
        y = f(x)
        y.square().sum().backward()
        yield y, x.grad, gradients(first), gradients(second), torch.get_rng_state()


def case_checkpoint_under_autocast_whole(jit):
    """The block is computed again in bfloat16, although backward starts outside the region."""
    block, dtypes = mlp(), []

    def run(x):
        hidden = block[0](x)
        dtypes.append(hidden.dtype)
        return block[2](hidden.tanh())

    @jit
    def f(x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return checkpoint(run, x, use_reentrant=False)

    for _ in range(CALLS):
        block.zero_grad()
        x = leaf(3, 4)
        y = f(x)
        y.float().sum().backward()
        yield y, dtypes, torch.is_autocast_enabled("cpu"), x.grad.dtype
        yield x.grad.bfloat16(), [each.bfloat16() for each in gradients(block).values()]


def case_checkpoint_repeats_effects_whole(jit):
    """Backward runs the block again, so its statistics and its counter move twice."""
    block, runs = mlp(4, 4, nn.BatchNorm1d(8)), {"count": 0}

    def run(x):
        runs["count"] += 1
        return block(x)

    @jit
    def f(x):
        return checkpoint(run, x, use_reentrant=False)

    for _ in range(CALLS):
        x = leaf(6, 4)
        y = f(x)
        yield y, runs, dict(block.named_buffers())
        y.square().mean().backward()
        yield x.grad, runs, dict(block.named_buffers())


def case_checkpoint_around_compiled_block_whole(jit):
    """The usual layout of a large model: each block compiled, and checkpointed from outside."""
    block = mlp(4, 4, nn.Dropout(0.2))
    compiled = jit(block)
    for _ in range(CALLS):
        x = leaf(3, 4)
        y = checkpoint(compiled, x, use_reentrant=False)
        y.square().sum().backward()
        yield y, x.grad, gradients(block), torch.get_rng_state()


def case_llama_with_gradient_checkpointing_whole(jit):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        attention_dropout=0.1,
        use_cache=False,
    )
    model = LlamaForCausalLM(config).train()
    model.gradient_checkpointing_enable()
    compiled = jit(model)
    for _ in range(CALLS):
        model.zero_grad()
        tokens = torch.randint(32, (2, 6))
        loss = compiled(input_ids=tokens, labels=tokens).loss
        loss.backward()
        yield loss, gradients(model), torch.get_rng_state()


def case_checkpoint_stops_before_late_effects_whole(jit):
    """The second run ends at the last save, so what follows that happens once."""
    block, log, total = mlp(), [], torch.zeros(())

    def run(x):
        log.append("before")
        try:
            y = block(x)
            log.append("after")
            total.add_(1)
            return x + y
        finally:
            log.append("finally")

    f = jit(lambda x: checkpoint(run, x, use_reentrant=False))
    for _ in range(CALLS + 1):
        x = leaf(3, 4)
        f(x).sum().backward()
        yield x.grad, log, total
        log.clear()


def case_checkpoint_whose_guards_fail_the_second_time_whole(jit):
    block, state = mlp(4, 4, nn.BatchNorm1d(8), nn.Dropout(0.3)), {"is_second": False, "runs": []}

    def run(x):
        state["runs"].append(state["is_second"])
        return block(x).sin()

    f = jit(lambda x: checkpoint(run, x, use_reentrant=False))
    for _ in range(CALLS):
        x, state["is_second"] = leaf(6, 4), False
        y = f(x)
        state["is_second"] = True
        y.sum().backward()
        yield x.grad, gradients(block), state, dict(block.named_buffers()), torch.get_rng_state()


def case_checkpoint_around_several_compiled_blocks_whole(jit):
    """Some calls under it record while others replay, and eager ops lie between them."""
    blocks = [mlp(), mlp(4, 4, nn.Dropout(0.2)), mlp()]
    compiled = [jit(block) for block in blocks]

    def run(x, count):
        for block in compiled[:count]:
            x = block(block(x).exp())
        return x

    for count in (1, 1, 2, 2, 3, 3, 3):
        x = leaf(3, 4)
        y = checkpoint(run, x, count, use_reentrant=False)
        y.sum().backward(retain_graph=True)
        y.square().sum().backward()
        yield y, x.grad, [gradients(block) for block in blocks]


def case_checkpoint_with_a_branch_on_data_whole(jit):
    first, second = mlp(), mlp()

    def run(x):
        hidden = first(x)
        return second(hidden).tanh() if x.sum() > 0 else hidden.cos()

    f = jit(lambda x: checkpoint(run, x, use_reentrant=False) * 2)
    for sign in (1, 1, -1, 1, -1, -1):
        x = (torch.rand(3, 4) * sign).requires_grad_()
        (slope,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        yield slope, x.grad, gradients(first), gradients(second)


def case_checkpoint_sequential_on_changing_sizes_whole(jit):
    layers = nn.Sequential(*mlp(4, 4, nn.Dropout(0.2)), *mlp())
    f = jit(lambda x: checkpoint_sequential(layers, 3, x, use_reentrant=False))
    for rows in (3, 3, 4, 5, 6, 3):
        x = leaf(rows, 4)
        f(x).sum().backward()
        yield x.grad, gradients(layers)


def case_selective_checkpoint_whole(jit):
    """The policy sees every op, and the code around the checkpoint stays compiled."""
    block, seen = mlp(4, 4, nn.Dropout(0.2)), []

    def policy(context, op, *arguments, **keywords):
        seen.append(str(op))
        return op is torch.ops.aten.addmm.default

    @jit
    def f(x):
        contexts = functools.partial(create_selective_checkpoint_contexts, policy)
        return checkpoint(block, x.sin(), use_reentrant=False, context_fn=contexts) * x

    for _ in range(CALLS):
        x = leaf(3, 4)
        y = f(x)
        y.square().sum().backward()
        yield y, x.grad, gradients(block), seen, torch.get_rng_state()


def case_checkpoint_with_an_op_that_is_tried_for_new_sizes_whole(jit):
    """The trial saves tensors too, which the checkpoint must not count."""
    f = jit(lambda x: checkpoint(lambda: x[torch.tensor([0, -1])].cumsum(0), use_reentrant=False))
    for rows in (3, 3, 5, 4, 6):
        x = leaf(rows, 2)
        f(x).square().sum().backward()
        yield x.grad


def case_checkpoint_stops_within_handlers_and_cleans_up(jit):
    layer, lock, log = nn.Linear(4, 4), threading.Lock(), []

    def without_autocast(x):
        with torch.autocast("cpu", enabled=False):
            return layer(x).tanh()

    def locked(x):
        with lock:
            return x.sin() @ x.t()

    def catching(x):
        try:
            return x.sin().exp() + 1
        except Exception as error:
            log.append(type(error).__name__)
            raise

    for run in (without_autocast, locked, catching):
        compiled = jit(run)
        for _ in range(CALLS + 1):
            x = leaf(3, 4)
            checkpoint(compiled, x, use_reentrant=False).sum().backward()
            depth = torch.autocast_increment_nesting(), torch.autocast_decrement_nesting()
            yield x.grad, depth, lock.locked(), log


def case_checkpoint_with_no_backward_lets_go_of_what_it_reads(jit):
    compiled, alive = jit(lambda batch: (batch.hidden * batch.hidden).sin()), []

    def run(x):
        batch = types.SimpleNamespace(hidden=x.sin())
        alive.append(weakref.ref(batch.hidden))
        return compiled(batch)

    for _ in range(CALLS):
        yield checkpoint(run, leaf(4), use_reentrant=False).detach()
    gc.collect()
    yield [each() is None for each in alive]


def case_checkpoint_that_gives_an_outside_tensor_a_history_any(jit):
    f = jit(lambda x, y: checkpoint(lambda: x.mul_(y), use_reentrant=False))
    for _ in range(CALLS):
        x, y = torch.randn(4), leaf(4)
        f(x, y).sum().backward()
        yield x, y.grad
