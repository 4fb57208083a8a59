"""torch.func and forward mode, around compiled code and inside it."""

import torch
from torch import func, nn
from torch.autograd import forward_ad

CALLS = 4


def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.GELU(), nn.Linear(8, 4))


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


class Surrogate(torch.autograd.Function):
    """Neither of its derivatives is the true one."""

    @staticmethod
    def forward(x):
        return x.tanh()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5

    @staticmethod
    def jvp(ctx, tangent):
        return tangent * 7


def case_vmap_around_compiled_jacobian(jit):
    """The function is warm from plain calls before it is mapped."""

    def bump(x, width):
        y = (-x.square() / width).exp()
        return y, y

    @jit
    def f(x, width):
        slope, height = func.jacrev(bump, has_aux=True)(x + 1, width)
        return slope / height

    for _ in range(CALLS):
        yield f(torch.randn(()), 2.0)
    for _ in range(CALLS):
        yield torch.vmap(f, (0, None))(torch.randn(5), 2.0)
        yield f(torch.randn(()), 2.0)


def case_batched_gradients_of_a_compiled_result_whole(jit):
    """The forward is plain, and only its backward runs under vmap."""
    model = mlp(nn.LayerNorm(8))
    compiled = jit(model)
    for _ in range(CALLS):
        x = leaf(4)
        y = compiled(x)
        yield torch.vmap(lambda row: torch.autograd.grad(y, x, row, retain_graph=True))(
            torch.eye(4)
        )
        yield torch.autograd.grad(y, [x, model[0].weight], torch.eye(4), is_grads_batched=True)
        yield torch.autograd.functional.jacobian(compiled, x, vectorize=True)
        yield torch.autograd.functional.hessian(
            lambda a: compiled(a).square().sum(), x, vectorize=True
        )


def case_custom_tangent_under_jvp(jit):
    """No tensor here requires grad, and the function's own rule still counts."""

    @jit
    def f(x, direction):
        with forward_ad.dual_level():
            dual = Surrogate.apply(forward_ad.make_dual(x, direction) * 2)
            by_hand = forward_ad.unpack_dual(dual.sin()).tangent
        return by_hand, func.jvp(Surrogate.apply, (x,), (direction,))

    for _ in range(CALLS):
        yield f(torch.randn(4), torch.randn(4))
