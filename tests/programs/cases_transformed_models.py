"""torch.func on models, and its transforms within one another."""

import torch
import torch.nn.functional as F
from cases.networks import CALLS, attempt, gradients, leaf, mlp
from torch import func, nn


def case_grad_and_value_aux_whole(jit):
    f = jit(
        func.grad_and_value(
            lambda p, x: ((x @ p["w"] + p["b"]).relu().mean(), {"x": x * 2}), has_aux=True
        )
    )
    for _ in range(CALLS):
        yield f({"w": torch.randn(4, 2), "b": torch.randn(2)}, torch.randn(3, 4))


def case_grad_grad_whole(jit):
    f = jit(func.vmap(func.grad(func.grad(lambda x: torch.sin(x) * x.exp()))))
    for _ in range(CALLS):
        yield f(torch.randn(5))


def case_vmap_nested_chunk_whole(jit):
    f = jit(
        lambda a, b: func.vmap(
            func.vmap(lambda u, v: torch.dot(u, v) + u.norm(), (None, 0)), (0, None), chunk_size=2
        )(a, b)
    )
    for i in range(CALLS + 3):
        yield f(torch.randn(3 + i % 2, 4), torch.randn(5, 4))


def case_vmap_conv_per_sample_whole(jit):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.GroupNorm(2, 4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 3),
    )
    loss = lambda p, x, y: F.nll_loss(
        func.functional_call(model, p, x[None]).log_softmax(1), y[None]
    )
    f = jit(func.vmap(func.grad(loss), (None, 0, 0)))
    for _ in range(CALLS):
        yield f(
            {k: v.detach() for k, v in model.named_parameters()},
            torch.randn(3, 2, 6, 6),
            torch.randint(3, (3,)),
        )


def case_vmap_attention_per_sample_whole(jit):
    model = nn.Sequential(
        nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    )
    f = jit(
        func.vmap(
            func.grad(lambda p, x: func.functional_call(model, p, x[None]).square().mean()),
            (None, 0),
        )
    )
    for _ in range(CALLS):
        yield f({k: v.detach() for k, v in model.named_parameters()}, torch.randint(9, (3, 4)))


def case_maml_func_whole(jit):
    model = mlp(2, 1)

    def inner(p, x, y):
        return F.mse_loss(func.functional_call(model, p, x), y)

    def task(x, y):
        p = dict(model.named_parameters())
        g = func.grad(inner)(p, x, y)
        return inner({k: p[k] - 0.1 * g[k] for k in p}, x * 2, y)

    f = jit(lambda x, y: func.vmap(task)(x, y).mean())
    for _ in range(CALLS):
        model.zero_grad()
        loss = f(torch.randn(3, 5, 2), torch.randn(3, 5, 1))
        loss.backward()
        yield loss, gradients(model)


def case_hvp_whole(jit):
    model = mlp(3, 1)
    f = jit(lambda x, v: func.jvp(func.grad(lambda z: model(z).sum()), (x,), (v,))[1])
    for _ in range(CALLS):
        yield f(torch.randn(3), torch.randn(3))


def case_vmap_hessian_laplace_whole(jit):
    model = mlp(3, 1)
    f = jit(
        lambda x: (
            func.vmap(func.hessian(lambda z: model(z).squeeze()))(x).diagonal(dim1=1, dim2=2).sum(1)
        )
    )
    for _ in range(CALLS):
        model.zero_grad()
        y = f(torch.randn(4, 3))
        y.square().mean().backward()
        yield y, gradients(model)


def case_vmap_bad_index(jit):
    f = jit(lambda t, i: func.vmap(lambda k: torch.index_select(t, 0, k[None]))(i))
    for k in (1, 2, 3, 9, 1, 2):
        yield (
            attempt(f, torch.randn(4, 2), torch.tensor([0, k])),
            torch._C._functorch.peek_interpreter_stack() is None,
        )


def case_vmap_inplace_indexing_whole(jit):
    def one(x):
        y = torch.zeros_like(x)
        y[1:] = x[:-1]
        y.add_(x[0])
        return torch.where(y > 0, y, x.flip(0)).sort().values

    f = jit(torch.vmap(one))
    for _ in range(CALLS):
        yield f(torch.randn(3, 4))


def case_func_under_no_grad_whole(jit):
    model = mlp(3, 2)
    f = jit(func.vmap(func.jacrev(model)))
    for _ in range(CALLS):
        with torch.no_grad():
            yield f(torch.randn(4, 3))


def case_functional_call_plain_whole(jit):
    model = mlp(4, 4, nn.BatchNorm1d(8))
    f = jit(lambda p, b, x: func.functional_call(model, (p, b), x))
    for _ in range(CALLS):
        p = {k: leaf(*v.shape) for k, v in model.named_parameters()}
        b = {k: v.clone() for k, v in model.named_buffers()}
        y = f(p, b, torch.randn(5, 4))
        y.sum().backward()
        yield y, b, [v.grad for v in p.values()], model.state_dict()


def case_custom_function_under_a_transform_whole(jit):
    class Cube(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x**3)
        setup_context = staticmethod(lambda ctx, inputs, _: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, gradient: 3 * gradient * ctx.saved_tensors[0] ** 2)

    f = jit(lambda x: func.vmap(func.grad(Cube.apply))(x.sin()).cos())
    for _ in range(CALLS):
        yield f(torch.randn(3))
