"""torch.func inside the compiled function."""

import torch
import torch.nn.functional as F
from cases.networks import CALLS, attempt, gradients, leaf, mlp
from torch import func, nn


def case_func_grad_whole(jit):
    """The result is differentiable by a tensor that the function closes over."""
    scale = leaf(4)
    f = jit(func.grad(lambda x: (x * scale).sin().square().sum()))
    for _ in range(CALLS):
        slope = f(torch.randn(4))
        slope.sum().backward()
        yield slope, scale.grad


def case_func_vjp_whole(jit):
    """One pullback is used twice."""

    @jit
    def f(x, weight, cotangent):
        y, pullback = func.vjp(lambda a, b: (a @ b).tanh(), x, weight)
        return y, pullback(cotangent), pullback(y)

    for _ in range(CALLS):
        yield f(torch.randn(3, 4), torch.randn(4, 2), torch.randn(3, 2))


def case_func_jvp_whole(jit):
    """The tangent goes into a loss, as in the training of flow models."""
    model = mlp()

    @jit
    def f(x, direction):
        y, tangent = func.jvp(model, (x,), (direction,))
        return y, tangent

    for _ in range(CALLS):
        model.zero_grad()
        y, tangent = f(torch.randn(3, 4), torch.randn(3, 4))
        (y - tangent).square().sum().backward()
        yield y, tangent, gradients(model)


def case_vmap_whole(jit):
    """The body runs once a call, sees one row's shape and draws for all rows."""
    shapes = []

    def one(row, weight):
        shapes.append(tuple(row.shape))
        return (weight @ row).relu() + torch.randn(2)

    @jit
    def f(x, weight):
        return torch.vmap(one, in_dims=(1, None), out_dims=1, randomness="different")(x, weight)

    for _ in range(CALLS):
        weight = leaf(2, 4)
        y = f(torch.randn(4, 3), weight)
        y.square().sum().backward()
        yield y, weight.grad, shapes, torch.get_rng_state()


def case_jacrev_whole(jit):
    @jit
    def f(x, weight):
        return func.jacrev(lambda a, b: (b @ a).softmax(0), argnums=(0, 1))(x, weight)

    for _ in range(CALLS):
        yield f(torch.randn(4), torch.randn(3, 4))


def case_per_sample_gradients_whole(jit):
    """The module has its own parameters back after each call, and no gradients."""
    model = mlp(4, 3)
    own = list(model.parameters())

    def loss(parameters, x, label):
        return F.cross_entropy(func.functional_call(model, parameters, (x[None],)), label[None])

    f = jit(func.vmap(func.grad(loss), in_dims=(None, 0, 0)))
    for _ in range(CALLS):
        parameters = {name: torch.randn_like(each) for name, each in model.named_parameters()}
        yield f(parameters, torch.randn(5, 4), torch.randint(3, (5,)))
        yield [a is b for a, b in zip(own, model.parameters())], gradients(model)


def case_ensemble_whole(jit):
    members = [mlp(4, 2) for _ in range(3)]
    parameters, buffers = func.stack_module_state(members)
    skeleton = mlp(4, 2).to("meta")

    @jit
    def f(x):
        return func.vmap(lambda *state: func.functional_call(skeleton, state, (x,)))(
            parameters, buffers
        )

    for _ in range(CALLS):
        y = f(torch.randn(5, 4))
        y.var(0).sum().backward()
        yield y, {name: each.grad for name, each in parameters.items()}, skeleton[0].weight.is_meta
        with torch.no_grad():
            parameters["0.weight"].mul_(0.9)


def case_jacfwd_and_hessian_whole(jit):
    model = mlp(4, 2, nn.LayerNorm(8))

    @jit
    def f(x):
        return func.jacfwd(model)(x), func.hessian(lambda a: model(a).softmax(0)[0])(x)

    for _ in range(CALLS):
        model.zero_grad()
        first, second = f(torch.randn(4))
        (first.square().sum() + second.sum()).backward()
        yield first, second, gradients(model)


def case_per_sample_gradients_with_dropout_whole(jit):
    """A bad label raises after the draw, in a later call."""
    model = mlp(4, 3, nn.Dropout(0.3))
    weights = {name: each.detach() for name, each in model.named_parameters()}

    def loss(weights, x, label):
        return F.cross_entropy(func.functional_call(model, weights, (x,)), label)

    f = jit(func.vmap(func.grad_and_value(loss), in_dims=(None, 0, 0), randomness="different"))
    for _ in range(CALLS):
        yield f(weights, torch.randn(5, 4), torch.randint(3, (5,))), torch.get_rng_state()


def case_transform_on_changing_sizes_and_numbers(jit):
    f = jit(lambda x, k: func.vmap(func.grad(lambda row: (row * k).sin().sum()))(x) + 1)
    for call in range(24):
        yield f(torch.randn(2 + call, 3), 0.5 + call)
    for _ in range(CALLS):
        yield f(torch.randn(2, 3), 0.5)


def case_transform_that_has_to_stop_inside(jit):
    seen = []

    def loss(x):
        seen.append(x.sum().item())
        return x.square().sum() if x[0] > 0 else x.sin().sum()

    f = jit(lambda x: func.grad(loss)(x * 2).cos())
    for _ in range(2 * CALLS):
        yield f(torch.randn(3)), seen


def case_error_inside_a_transform(jit):
    table = torch.randn(5)
    f = jit(lambda x, rows: func.vmap(lambda a, i: a * table.index_select(0, i))(x, rows).sin())
    for last in (1, 2, 3, 9, 4, 4):
        yield attempt(f, torch.randn(2, 1), torch.tensor([[0], [last]]))
        yield torch._C._are_functorch_transforms_active()


def case_pullback_that_escapes(jit):
    f = jit(lambda x: func.vjp(torch.sin, x * 2))
    for _ in range(CALLS):
        y, pullback = f(torch.randn(3))
        yield y, pullback(torch.ones(3))
