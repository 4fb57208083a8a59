"""Autocast's casts are nodes, and its cache of weights is the one that eager uses."""

import copy

import firesteel
import pytest
import torch
import torch.nn.functional as F
from accuracy import HALVES
from replaying import description, steps
from torch import nn

CLOSE = {"rtol": 3e-2, "atol": 3e-2}


def taped(compiled):
    return {line.split()[1][:-1] for line in description(compiled).splitlines() if "taped" in line}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(16), nn.Linear(16, 16)

    def forward(self, x):
        x = x * 2
        for _ in range(2):
            x = x + F.gelu(self.linear(self.norm(x)))
        return x


def gradients(model, x, dtype, **options):
    with torch.autocast("cpu", dtype, **options):
        result = model(x)
    return result, torch.autograd.grad(result.sin().sum(), list(model.parameters()))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("caches", [True, False])
def test_both_directions_run_on_our_kernels(dtype, caches):
    model = Residual()
    compiled = firesteel.compile(copy.deepcopy(model), fullgraph=True)
    for rows in (3, 3, 4, 5, 6):
        x = torch.randn(rows, 16)
        sides = [gradients(side, x, dtype, cache_enabled=caches) for side in (compiled, model)]
        torch.testing.assert_close(*sides, **CLOSE)
    stats = firesteel.stats(compiled)
    assert (stats.replays, stats.direct_calls) == (3, 0)
    assert taped(compiled) == {"firesteel::cached_cast"}
    assert {"product", "loop"} <= set(steps(compiled))


def test_a_weight_is_cast_once():
    compiled = firesteel.compile(Residual())
    for _ in range(2):
        with torch.autocast("cpu"):
            compiled(torch.randn(3, 16))
    assert firesteel.stats(compiled).dispatched_ops == 2


@pytest.mark.parametrize("first", ["compiled", "eager"])
def test_a_cached_cast_outlives_a_write_as_in_eager(first):
    weight = torch.ones(4, 4, requires_grad=True)
    function = lambda x: F.linear(x, weight)
    compiled = firesteel.compile(function, fullgraph=True)
    earlier, later = (compiled, function) if first == "compiled" else (function, compiled)
    for step in range(3):
        x = torch.rand(2, 4)
        with torch.autocast("cpu"):
            before = earlier(x)
            with torch.no_grad():
                weight.add_(1)
            torch.testing.assert_close(later(x), before)
        torch.testing.assert_close(before.float(), x @ (weight - 1), **CLOSE)
    assert firesteel.stats(compiled).replays == 2 and "product" in steps(compiled)


def test_regions_inside_the_function():
    def function(x, weight):
        low = x @ weight
        with torch.autocast("cpu", enabled=False):
            full = low.float() @ weight
            with torch.autocast("cpu", torch.float16):
                other = full @ x.t()
        return (
            low,
            full,
            other,
            F.mse_loss(low, full),
            torch.cat([low, full]),
            torch.einsum("ij,jk", x, weight),
        )

    compiled = firesteel.compile(function, fullgraph=True)
    for _ in range(3):
        leaves, sides = [torch.randn(4, 4, requires_grad=True) for _ in range(2)], []
        for side in (compiled, function):
            with torch.autocast("cpu"):
                results = side(*leaves)
            sides.append(
                (results, torch.autograd.grad(sum(r.float().sum() for r in results), leaves))
            )
        torch.testing.assert_close(*sides, **CLOSE)
    assert firesteel.stats(compiled).replays == 2


def test_an_activation_may_be_written_once_it_is_cast():
    def function(x, weight):
        x = x * 2
        return x, x @ weight

    compiled = firesteel.compile(function, fullgraph=True)
    for _ in range(3):
        x, weight, sides = torch.randn(4, 4), torch.randn(4, 4, requires_grad=True), []
        for side in (compiled, function):
            with torch.autocast("cpu"):
                doubled, result = side(x, weight)
            doubled.zero_()
            sides.append(torch.autograd.grad(result.sum(), weight))
        torch.testing.assert_close(*sides, **CLOSE)
    assert firesteel.stats(compiled).replays == 2 and "product" in steps(compiled)


def test_a_written_weight_is_cast_again_where_the_cache_does_not_hold_it():
    def function(x, weight):
        before = x @ weight
        weight.detach().mul_(2)
        return before, x @ weight

    compiled = firesteel.compile(function, fullgraph=True)
    for caches, is_leaf in [(True, True), (True, True), (False, True), (True, False)]:
        x, sides = torch.rand(2, 2), []
        for side in (compiled, function):
            weight = torch.ones(2, 2, requires_grad=True)
            with torch.autocast("cpu", cache_enabled=caches):
                sides.append(side(x, weight if is_leaf else weight * 1))
        torch.testing.assert_close(*sides)
    assert firesteel.stats(compiled).replays == 3


def test_a_cast_that_nothing_reads_still_fills_the_cache():
    compiled = firesteel.compile(lambda x, weight: (x @ weight, x + 1)[1], fullgraph=True)
    for _ in range(2):
        x, weight = torch.ones(2, 2), torch.ones(2, 2, requires_grad=True)
        with torch.autocast("cpu"):
            compiled(x, weight)
            weight.detach().mul_(2)
            assert (x @ weight).eq(2).all()
    assert firesteel.stats(compiled).replays == 1


@pytest.mark.parametrize("left_over", [(False, True, False), (True, False, True)])
def test_a_cast_of_another_dtype_in_the_cache(left_over):
    function = lambda weight: weight @ weight
    compiled = firesteel.compile(function)
    for is_left_over in left_over * 2:
        weight = torch.randn(3, 3, requires_grad=True)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_left_over):
            function(weight)
            with torch.autocast("cpu", torch.float16):
                torch.testing.assert_close(compiled(weight), function(weight), **CLOSE)
    assert firesteel.stats(compiled).replays >= 2
    other = firesteel.compile(nn.Linear(3, 3))
    for _ in range(2):
        with torch.autocast("cpu"):
            other(torch.randn(2, 3))
    assert "product" in steps(other)


def test_the_gradient_of_a_cast_keeps_the_order_of_a_tensor_with_gaps():
    compiled = firesteel.compile(torch.maximum, fullgraph=True)
    for _ in range(2):
        x, y = torch.randn(18, 5).half().t()[:, ::2].requires_grad_(), torch.randn(5, 9)
        sides = [torch.autograd.grad(f(x, y), x, y) for f in (compiled, torch.maximum)]
        torch.testing.assert_close(*sides, check_stride=True)
    assert firesteel.stats(compiled).replays == 1 and not taped(compiled)
