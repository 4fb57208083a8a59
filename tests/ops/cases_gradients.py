"""Gradients have eager's values, strides and layouts, also at the corners of their rules."""

import math

import torch
import torch.nn.functional as F
from cases.calling import attempt


def gradients_at(function, values):
    for _ in range(3):
        x = torch.tensor(values, requires_grad=True)
        yield torch.autograd.grad(function(x), x, torch.ones_like(x))


def outcome_of(function, *args):
    """The result, or the name of the error."""
    try:
        return function(*args)
    except (Exception, KeyboardInterrupt) as error:
        return type(error).__name__


def case_gradient_of_mean_written_in_place_whole(jit):
    """The gradient of a mean has memory of its own for each element."""
    f = jit(lambda x: x.mean())
    for _ in range(3):
        x = torch.randn(2, 3, requires_grad=True)
        (gradient,) = torch.autograd.grad(f(x), x)
        yield attempt(gradient.add_, x.detach())


def case_hook_scales_gradient_of_mean_whole(jit):
    """A hook clips the gradient of a mean in place."""
    f = jit(lambda x: x.mean(1))
    for _ in range(3):
        x = torch.randn(2, 3, requires_grad=True)
        hidden = x * 2
        hidden.register_hook(lambda gradient: gradient.clamp_(-0.1, 0.1))
        yield attempt(f(hidden).sum().backward), x.grad


def case_gradient_strides_of_a_transposed_argument_whole(jit):
    """A gradient has the strides that eager gives it."""
    f = jit(lambda x: x.sin().mean())
    for _ in range(3):
        x = torch.randn(3, 4).t().requires_grad_()
        (gradient,) = torch.autograd.grad(f(x), x)
        yield gradient, gradient.stride()


def case_asarray_sets_requires_grad_whole(jit):
    """`asarray` sets the flag on its argument."""
    f = jit(lambda x: torch.asarray(x, requires_grad=True).sin())
    for _ in range(3):
        x = torch.randn(3)
        y = f(x)
        yield y, x, attempt(y.sum().backward), x.grad


def case_sparse_gradient_stays_sparse_whole(jit):
    """A product with a number hands a sparse gradient on as it is. SparseAdam needs that."""
    f = jit(lambda table: table * 2)
    for _ in range(3):
        table = torch.randn(5, 3, requires_grad=True)
        F.embedding(torch.tensor([1, 2]), f(table), sparse=True).sum().backward()
        yield table.grad, table.grad.layout


def case_gradient_of_hardsigmoid_at_nan_whole(jit):
    """It is zero."""
    yield from gradients_at(jit(lambda x: F.hardsigmoid(x)), [math.nan] * 64)


def case_gradient_of_relu6_at_nan_whole(jit):
    """It is zero in torch's vector loop, which covers all of these elements."""
    yield from gradients_at(jit(lambda x: F.relu6(x)), [math.nan] * 64)


def case_infinite_gradient_through_lerp_whole(jit):
    """The gradient of the start is g * (1 - weight), so infinity stays infinity."""
    yield from gradients_at(jit(lambda x: torch.lerp(x, torch.zeros(2), 0.25).sqrt()), [0.0, 1.0])


def case_second_derivative_of_softplus_at_its_threshold_whole(jit):
    """It is zero from the threshold on."""
    f = jit(lambda x: F.softplus(x, 2, 1).sum())
    for _ in range(3):
        x = torch.tensor([0.25, 0.5, 1.0], requires_grad=True)
        (slope,) = torch.autograd.grad(f(x), x, create_graph=True)
        yield torch.autograd.grad(slope.sum(), x)


def case_anomaly_mode_sees_a_nan_on_the_way(jit):
    """The root's gradient is NaN at zero. That is an anomaly, although the ReLU then drops it."""
    f = jit(lambda x: (x.relu().sqrt() * 0).sum())
    for _ in range(3):
        x = torch.tensor([-1.0, 2.0], requires_grad=True)
        with torch.autograd.set_detect_anomaly(True):
            outcome = attempt(f(x).backward)
        yield type(outcome)


def case_anomaly_mode_sees_a_nan_inside_the_backward(jit):
    """The NaN of `sqrt` at zero is reported, although `relu` masks it later."""
    f = jit(lambda x: (x.relu().sqrt() * 0).sum())
    for _ in range(3):
        x = torch.tensor([-1.0, 1.0], requires_grad=True)
        with torch.autograd.detect_anomaly():
            result = outcome_of(lambda: f(x).backward())
        yield result
