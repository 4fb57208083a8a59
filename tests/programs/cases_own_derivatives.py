"""Custom autograd functions as people write them."""

import numpy as np
import torch
import torch.nn.functional as F
from cases.networks import CALLS, leaf, mlp
from torch import nn


def case_grad_reverse_whole(jit):
    class Rev(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, a):
            ctx.a = a
            return x.view_as(x)

        @staticmethod
        def backward(ctx, g):
            return g.neg() * ctx.a, None

    model = mlp()
    f = jit(lambda x, a: model(Rev.apply(x.sin(), a)))
    for i in range(CALLS + 3):
        x = leaf(3, 4)
        y = f(x, 0.1 * i)
        y.sum().backward()
        yield y, x.grad


def case_function_once_amp_whole(jit):
    class Lin(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu")
        def forward(ctx, x, w, b=None):
            ctx.save_for_backward(x, w, b)
            y = x @ w.t()
            if b is not None:
                y += b
            return y

        @staticmethod
        @torch.autograd.function.once_differentiable
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, g):
            x, w, b = ctx.saved_tensors
            return g @ w, g.t() @ x, g.sum(0) if b is not None else None

    f = jit(lambda x, w, b: Lin.apply(x, w, b).relu())
    for _ in range(CALLS):
        a = leaf(3, 4), leaf(2, 4), leaf(2)
        y = f(*a)
        y.sum().backward()
        yield y, [t.grad for t in a]


def case_function_dirty_whole(jit):
    class Inc(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, g):
            return g * 3

    f = jit(lambda x: Inc.apply(x.sin()).cos())
    for _ in range(CALLS):
        x = leaf(3)
        y = f(x)
        y.sum().backward()
        yield y, x.grad


def case_function_double_whole(jit):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.exp()
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0]

    f = jit(lambda x: Exp.apply(x.sin()).sum())
    for i in range(CALLS + 2):
        x = leaf(3 + (i > 3))
        (g,) = torch.autograd.grad(f(x), x, create_graph=True)
        g.square().sum().backward()
        yield g, x.grad


def case_function_in_train_step_whole(jit):
    class Ste(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.sign()

        @staticmethod
        def backward(ctx, g):
            return g.clamp(-1, 1)

    model = nn.Linear(4, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    @jit
    def step(x):
        optimizer.zero_grad()
        loss = F.linear(x, Ste.apply(model.weight), model.bias).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    for _ in range(CALLS):
        yield step(torch.randn(3, 4)), model.state_dict()


def case_function_numpy_whole(jit):
    class Sin(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.from_numpy(np.sin(x.detach().numpy()))

        @staticmethod
        def backward(ctx, g):
            return g * torch.as_tensor(np.cos(ctx.saved_tensors[0].detach().numpy()))

    f = jit(lambda x: Sin.apply(x * 2))
    for _ in range(CALLS):
        x = leaf(3)
        y = f(x)
        y.sum().backward()
        yield y, x.grad


def case_function_with_grad_inside_backward_whole(jit):
    class Re(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.tanh()

        @staticmethod
        def backward(ctx, g):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                y = x.tanh()
            return torch.autograd.grad(y, x, g)

    f = jit(lambda x: Re.apply(x * 2))
    for _ in range(CALLS):
        x = leaf(3)
        y = f(x)
        y.sum().backward()
        yield y, x.grad
