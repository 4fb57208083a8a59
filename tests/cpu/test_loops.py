"""Elementwise ops and reductions run as fused loops, and give eager's results."""

import math

import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, randn, steps

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 100.0, -100.0, 3e7]
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
UNARY = [
    *(torch.neg, torch.abs, torch.relu, torch.sqrt, torch.rsqrt, torch.exp, torch.log, torch.tanh),
    *(torch.sigmoid, F.silu, torch.erf, torch.sin, torch.cos, torch.square, torch.reciprocal),
    *(F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, F.leaky_relu, torch.clone),
    lambda x: x**3,
    lambda x: 2 - x,
    lambda x: x.clamp(max=0.5),
    lambda x: ~(x > 0) & (x != -1),
    lambda x: torch.full_like(x, 2) / x,
]
BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum),
    *(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
    lambda x, y: torch.sub(x, y, alpha=3),
    lambda x, y: torch.addcmul(x, x, y, value=2),
    lambda x, y: torch.where(x < y, x, 0.5),
    lambda x, y: x.masked_fill(y > 0, -math.inf),
]
ROWS = [
    lambda x: x.softmax(-1),
    lambda x: x.log_softmax(-1),
    lambda x: x.sum(-1),
    lambda x: x.amax(-1),
    lambda x: x - x.mean(-1, keepdim=True),
    lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
    lambda x: F.layer_norm(x, x.shape[-1:]),
    lambda x: F.rms_norm(x, x.shape[-1:]),
]


def with_special_values():
    return torch.cat([torch.tensor(SPECIAL), torch.randn(28)])[torch.randperm(37)]


@pytest.mark.parametrize("op", UNARY)
def test_unary_ops_fuse(op):
    assert steps(assert_replays(op, lambda: [with_special_values()])) == ["loop"]


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_fuses(approximate):
    compiled = assert_replays(lambda x: F.gelu(x * 3, approximate=approximate), randn(1000))
    assert steps(compiled) == ["loop"]


@pytest.mark.parametrize("op", BINARY)
def test_binary_ops_fuse_under_broadcasting(op):
    def make():
        return [with_special_values(), with_special_values()[:, None]]

    compiled = assert_replays(op, make, rtol=1e-5, atol=1e-5)
    assert set(steps(compiled)) == {"loop"}


@pytest.mark.parametrize("op", ROWS)
@pytest.mark.parametrize("shape", [(2,), (3, 17), (5, 7, 64), (130, 1500)])
def test_row_reductions_fuse_with_their_neighbours(op, shape):
    compiled = assert_replays(lambda x, y: op(x * 2 + y), randn(shape, shape[-1]), **CLOSE)
    assert steps(compiled) == ["loop"]


def test_softmax_of_masked_rows():
    def make():
        return [torch.randn(4, 20), torch.arange(20) < torch.tensor([[0], [5], [19], [20]])]

    compiled = assert_replays(lambda x, mask: x.masked_fill(mask, -math.inf).softmax(-1), make)
    assert steps(compiled) == ["loop"]


@pytest.mark.parametrize("dims", [None, 0, 1, (0, 2), (0, 2, 3), (2, 3)], ids=str)
def test_sums_across_any_dimensions_join_their_loop(dims):
    def function(x):
        return (x * x).sum(dims), (x * x + 1).mean(dims, keepdim=True)

    compiled = assert_replays(function, randn((9, 7, 33, 40)), rtol=1e-5, atol=1e-5)
    assert steps(compiled) == ["loop"]


def test_bfloat16_is_rounded_after_each_op():
    def function(x, y):
        return ((x * y + x).abs().sqrt() - y).float() * 3, (x / y).relu(), (x - 0.1) * 0.3 + 257

    def arguments():
        x = torch.randn(50, 70).bfloat16()
        x[0, :3] = torch.tensor([float("nan"), float("inf"), 3.38e38])
        return x, torch.randn(70).bfloat16()

    assert "dispatch" not in steps(assert_replays(function, arguments, rtol=0, atol=0))


@pytest.mark.parametrize("shape", [(7, 9), (300, 70)], ids=str)
def test_float64_keeps_its_precision_in_loops(shape):
    def function(x, y, narrow):
        z = (
            torch.where(x > y, (x - y) * 0.1, x * y * narrow).clamp(-1, 1)
            / (y.abs() + 1e-12).sqrt()
        )
        return F.layer_norm(z, z.shape[1:]) + z.amax(1, keepdim=True), z.sum(0), z.float() * 2

    def transcendental(x, y, narrow):
        return (F.gelu(x).sin() + y.exp().log1p().tanh()).softmax(1) * F.silu(x).log_softmax(1)

    def arguments():
        return torch.randn(shape).double(), torch.randn(shape[1]).double(), torch.randn(shape)

    assert set(steps(assert_replays(function, arguments, rtol=1e-11, atol=1e-11))) == {"loop"}
    assert_replays(transcendental, arguments, rtol=1e-13, atol=1e-13)
