"""Gradients that the compiled function takes itself."""

import torch
import torch.nn.functional as F
from cases.networks import CALLS, attempt, gradients, leaf, mlp
from torch import nn


def case_backward_inside_accumulates_whole(jit):
    """The first gradient is made, and later ones are added to that very tensor."""
    weight = leaf(4, 2)

    @jit
    def f(x):
        loss = (x @ weight).tanh().sum()
        loss.backward()
        return loss.detach(), weight.grad.norm()

    for call in range(2 * CALLS):
        if call % 4 == 0:
            weight.grad = None
        before, x = weight.grad, leaf(3, 4)
        yield f(x), x.grad, weight.grad, weight.grad is before


def case_backward_inside_runs_hooks_and_frees_whole(jit):
    """Hooks run once and in order, the caller's graph is reached, and the loss is spent."""
    weight, events = leaf(4), []
    weight.register_hook(lambda gradient: (events.append("scaled"), gradient * 2)[1])
    weight.register_post_accumulate_grad_hook(lambda parameter: events.append("accumulated"))

    @jit
    def f(x):
        loss = (x * weight).exp().mean()
        events.append("before")
        loss.backward()
        events.append("after")
        return loss

    for _ in range(CALLS):
        source = leaf(4)
        loss = f(source.sin())
        yield loss, source.grad, weight.grad, events, attempt(loss.backward)
        events.clear()


def case_train_step_with_momentum_whole(jit):
    model = mlp(4, 3, nn.BatchNorm1d(8), nn.Dropout(0.2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)

    @jit
    def step(x, labels):
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    for _ in range(CALLS + 1):
        yield step(torch.randn(6, 4), torch.randint(3, (6,))), model.state_dict(), gradients(model)
        yield optimizer.state_dict()["state"], torch.get_rng_state()


def case_train_step_with_clipping_and_schedule_whole(jit):
    model = mlp(4, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)

    @jit
    def step(x, target):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss.detach(), norm

    for _ in range(2 * CALLS):
        yield step(torch.randn(6, 4), torch.randn(6, 1)), model.state_dict(), gradients(model)
        schedule.step()
    yield optimizer.state_dict()["state"]


def case_physics_informed_loss_whole(jit):
    """The residual of a heat equation. Taking derivatives inside leaves every `.grad` alone."""
    model = mlp(2, 1)

    def derivative(y, x):
        return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]

    @jit
    def f(position, time):
        heat = model(torch.cat([position, time], 1))
        curvature = derivative(derivative(heat, position), position)
        return (derivative(heat, time) - 0.3 * curvature).square().mean() + heat.square().mean()

    for _ in range(CALLS):
        model.zero_grad()
        position, time = leaf(5, 1), leaf(5, 1)
        loss = f(position, time)
        yield loss, position.grad, gradients(model)
        loss.backward()
        yield position.grad, time.grad, gradients(model)


def case_gradient_penalty_whole(jit):
    """The tensor to differentiate by is made inside, from random numbers."""
    critic = mlp(4, 1)

    @jit
    def f(real, fake):
        share = torch.rand(len(real), 1)
        mixed = (share * real + (1 - share) * fake).requires_grad_()
        (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        return (
            critic(fake).mean() - critic(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
        )

    for _ in range(CALLS):
        critic.zero_grad()
        loss = f(torch.randn(5, 4), torch.randn(5, 4))
        loss.backward()
        yield loss, gradients(critic), torch.get_rng_state()


def case_backward_inside_spends_the_loss_whole(jit):
    weight, other = leaf(4), leaf(4)

    @jit
    def f(x, keeps):
        loss = (x * weight).exp().sum()
        loss.backward(retain_graph=keeps)
        return loss, loss + other.sin().sum()

    for keeps in (False, True):
        for _ in range(CALLS):
            loss, both = f(torch.randn(4), keeps)
            yield loss, torch.autograd.grad(both, other), attempt(loss.backward), weight.grad


def case_hook_that_comes_after_the_recording_whole(jit):
    weight, seen = leaf(4), []
    f = jit(lambda x: (x * weight).sum().backward())
    for call in range(2 * CALLS):
        if call == CALLS:
            weight.register_hook(seen.append)
        weight.grad = None
        yield f(torch.randn(4)), weight.grad, seen


def case_gradients_are_cleared_between_forward_and_backward_whole(jit):
    model = mlp(4, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    @jit
    def step(x):
        loss = model(x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    for rows in (6, 6, 6, 5, 7, 8, 6):
        yield step(torch.randn(rows, 4)), model.state_dict(), gradients(model)


def case_gradients_share_nothing_whole(jit):
    """Both get the same values from a sum, and the seed is the caller's."""

    @jit
    def f(a, b, seed):
        (a + b.t()).backward(seed)
        a.grad.mul_(2)

    for _ in range(CALLS):
        a, b, seed = leaf(3, 4), leaf(4, 3), torch.randn(3, 4)
        yield f(a, b, seed), a.grad, b.grad, seed, b.grad.stride()


def case_attack_by_gradient_sign_whole(jit):
    model = mlp(4, 3)

    @jit
    def f(x, labels):
        for _ in range(3):
            x = x.detach().clone()
            x.requires_grad = True
            F.cross_entropy(model(x), labels).backward()
            x = x + 0.1 * x.grad.tanh()
        return x.detach()

    for _ in range(CALLS):
        yield f(torch.randn(5, 4), torch.randint(3, (5,))), gradients(model)


def case_inner_steps_that_are_differentiated_whole(jit):
    start = [leaf(4, 8), leaf(8, 1)]

    @jit
    def f(x):
        weights = start
        for _ in range(2):
            loss = ((x @ weights[0]).tanh() @ weights[1]).square().mean()
            slopes = torch.autograd.grad(loss, weights, create_graph=True)
            weights = [weight - 0.1 * slope for weight, slope in zip(weights, slopes)]
        (x @ weights[0] @ weights[1]).sin().mean().backward()

    for _ in range(CALLS):
        yield f(torch.randn(5, 4)), [weight.grad for weight in start]


def case_gradients_that_the_graph_cannot_hold_whole(jit):
    """An unused input, an op without a rule, a write on the way, and a write that spoils it."""
    weight, unused = leaf(4), leaf(4)

    def written(x):
        y = x.new_zeros(4)
        y[1:] = (x * weight)[1:]
        return torch.autograd.grad(y.square().sum(), weight)

    def spoiled(x):
        y = (x * weight).exp()
        y.detach().mul_(2)
        return torch.autograd.grad(y.sum(), weight)

    for f in (
        lambda x: torch.autograd.grad((x * weight).sum(), [weight, unused]),
        lambda x: torch.autograd.grad((x * weight).sum(), [unused, weight], allow_unused=True),
        lambda x: torch.autograd.grad((x * weight).cumsum(0).sum(), weight),
        written,
        spoiled,
    ):
        compiled = jit(f)
        for _ in range(CALLS):
            yield attempt(compiled, torch.randn(4))


def case_earlier_view_of_a_new_leaf_requires_grad_too_whole(jit):
    @jit
    def f(x):
        base = x * 2
        view = base.view(2, 2)
        base.requires_grad_()
        return view.requires_grad, base

    for _ in range(CALLS):
        yield f(torch.randn(4))
