"""Checkpoints as libraries and training loops use them."""

import torch
from cases.networks import CALLS, attempt, gradients, leaf, mlp
from torch import nn
from torch.utils.checkpoint import checkpoint


def case_checkpoint_kwargs_dict_whole(jit):
    block = mlp()

    def run(x, *, scale, extra):
        return {"y": block(x) * scale + extra["b"], "n": 3}

    f = jit(
        lambda x, b: checkpoint(
            run, x, use_reentrant=False, scale=2.0, extra={"b": b}, preserve_rng_state=False
        )["y"]
    )
    for _ in range(CALLS):
        x, b = leaf(3, 4), leaf(4)
        y = f(x, b)
        y.sum().backward()
        yield y, x.grad, b.grad, gradients(block)


def case_checkpoint_backward_inside_whole(jit):
    block = mlp(4, 4, nn.Dropout(0.2))
    opt = torch.optim.Adam(block.parameters())

    @jit
    def f(x):
        opt.zero_grad()
        loss = checkpoint(block, x, use_reentrant=False).square().mean()
        loss.backward()
        opt.step()
        return loss.detach()

    for _ in range(CALLS + 3):
        yield f(torch.randn(3, 4)), block.state_dict()


def case_checkpoint_double_backward_whole(jit):
    block = mlp(4, 1)
    f = jit(lambda x: checkpoint(block, x, use_reentrant=False))
    for _ in range(CALLS):
        x = leaf(3, 4)
        (g,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
        g.square().sum().backward()
        yield g, x.grad, gradients(block)


def case_checkpoint_retain_twice_whole(jit):
    block = mlp(4, 4, nn.Dropout(0.2))
    f = jit(lambda x: checkpoint(block, x, use_reentrant=False))
    for _ in range(CALLS):
        x = leaf(3, 4)
        y = f(x)
        y.sum().backward(retain_graph=True)
        y.square().sum().backward()
        yield x.grad, attempt(y.sum().backward)


def case_checkpoint_no_grad_whole(jit):
    block = mlp()
    f = jit(lambda x: checkpoint(block, x, use_reentrant=False))
    for _ in range(CALLS):
        with torch.no_grad():
            yield f(torch.randn(3, 4))


def case_checkpoint_wrapper_whole(jit):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model = nn.Sequential(checkpoint_wrapper(mlp()), checkpoint_wrapper(mlp()))
    f = jit(model)
    for _ in range(CALLS):
        x = leaf(3, 4)
        y = f(x)
        y.sum().backward()
        yield y, x.grad, gradients(model)


def case_checkpoint_bert_whole(jit):
    from transformers import BertConfig, BertForMaskedLM

    model = BertForMaskedLM(
        BertConfig(
            vocab_size=32,
            hidden_size=16,
            intermediate_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
        )
    ).train()
    model.gradient_checkpointing_enable({"use_reentrant": True})
    f = jit(model)
    for _ in range(CALLS):
        model.zero_grad()
        t = torch.randint(32, (2, 6))
        loss = f(input_ids=t, labels=t).loss
        loss.backward()
        yield loss, gradients(model)


def case_checkpoint_custom_function_inside_whole(jit):
    class Sq(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0]

    block = mlp()
    f = jit(lambda x: checkpoint(lambda z: block(Sq.apply(z)).sin(), x, use_reentrant=False))
    for _ in range(CALLS + 2):
        x = leaf(3, 4)
        y = f(x)
        y.sum().backward()
        yield y, x.grad
