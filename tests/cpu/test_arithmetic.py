"""Where a program magnifies the last bit of a kernel's result."""

import math

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, steps

NORMS = {
    "layer": lambda x, w: F.layer_norm(x.flatten(1), [x[0].numel()], w[:1].expand(x[0].numel())),
    "layer over planes": lambda x, w: F.layer_norm(x, x.shape[2:]) * w[:, None, None],
    "group": lambda x, w: F.group_norm(x, 2, w),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("level", [100, 1e6])
def test_norms_of_equal_numbers_are_zero(name, dtype, level):
    compiled = firesteel.compile(NORMS[name], fullgraph=True)
    for call in range(3):
        x = (level * (1 + torch.rand(3, 1, 1, 1, dtype=dtype))).expand(3, 6, 11, 13).contiguous()
        weight = torch.randn(6, dtype=dtype, requires_grad=True)
        y = compiled(x, weight)
        (gradient,) = torch.autograd.grad(y, weight, torch.randn_like(y))
        # Eager, which the first call is, leaves some rounding in places.
        if call > 0 and (dtype == torch.float32 or name == "layer"):
            assert not y.any() and not gradient.any()
    assert firesteel.stats(compiled).replays == 2


@pytest.mark.parametrize(
    ("function", "start", "end"),
    [
        (torch.tanh, 3.0, 9.5),
        (torch.erf, 2.6, 3.9),
        (torch.erf, 3.94, 4.2),
        (torch.sigmoid, 8.0, 18.0),
    ],
)
def test_saturation_is_reached_where_eager_reaches_it(function, start, end):
    def arguments():
        x = torch.linspace(start, end, 200) + torch.rand(()) / 100
        return [torch.cat([x, -x])]

    def distance(x):
        rest = 1 - function(x).abs()
        return rest, rest == 0

    assert steps(assert_replays(distance, arguments, rtol=1e-4, atol=4e-7)) == ["loop"]


@pytest.mark.parametrize("momentum", [0.1, 0.9, 1.0])
@pytest.mark.parametrize("running", [math.inf, -math.inf, math.nan])
def test_running_statistics_that_are_not_finite(momentum, running):
    def function(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True, momentum=momentum)

    assert_replays(function, lambda: [torch.randn(2, 2, 8, 8), *torch.full((2, 2), running)])


@pytest.mark.parametrize("mask", ["none", "causal", "boolean"])
def test_attention_with_dropout_at_scores_that_are_not_finite(mask):
    seen = torch.ones(4, 4).tril().bool() if mask == "boolean" else None

    def arguments():
        query, key, value = torch.rand(3, 1, 2, 4, 8).unbind()
        query[0, 0, 1, 0], key[0, 1, 3, 0] = -math.inf, math.nan
        return [query.clone().requires_grad_(), key, value]

    assert_replays(
        lambda *x: F.scaled_dot_product_attention(*x, seen, 0.1, mask == "causal"), arguments
    )
