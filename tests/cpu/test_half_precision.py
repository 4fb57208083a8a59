"""Loops, products, attention and convolution in bfloat16 and float16, in both directions."""

import firesteel
import pytest
import torch
import torch.nn.functional as F
from accuracy import HALVES, HAS_MATRIX_UNITS, Errors
from replaying import assert_replays, description, steps

pytestmark = pytest.mark.parametrize("dtype", HALVES, ids=str)


def assert_accurate(function, shapes, dtype, kind, trains=True):
    compiled, errors = firesteel.compile(function, fullgraph=True), {}
    for seed in range(4):
        torch.manual_seed(seed)
        data, sides = [torch.randn(shape).to(dtype) for shape in shapes], []
        for side, precision in ((compiled, dtype), (function, dtype), (function, torch.float64)):
            leaves = [each.to(precision, copy=True).requires_grad_(trains) for each in data]
            result = side(*leaves)
            torch.manual_seed(seed)
            incoming = torch.randn(result.shape).to(dtype).to(precision)
            sides.append(
                [result, *(torch.autograd.grad(result, leaves, incoming) if trains else ())]
            )
        for position, three in enumerate(zip(*sides) if seed > 0 else ()):
            errors.setdefault(position, Errors()).add(*three)
    assert firesteel.stats(compiled).replays == 3
    assert all(each.are_small for each in errors.values()), [e.ratio for e in errors.values()]
    if not HAS_MATRIX_UNITS:
        assert kind in steps(compiled) and "taped" not in description(compiled)
    return compiled


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 70, 37), (3, 1, 50), (20, 33, 16), (29, 600, 130), (1030, 9, 200), (200, 5500, 8)],
)
def test_products(m, k, n, dtype):
    assert_accurate(lambda x, w, b: F.linear(x, w, b), [(m, k), (n, k), n], dtype, "product")
    assert_accurate(lambda x, w: x[:, ::2].t().t() @ w, [(m, 2 * k), (k, n)], dtype, "product")


def test_batched_products(dtype):
    assert_accurate(lambda a, b: -a @ -b.mT, [(3, 1, 9, 20), (4, 30, 20)], dtype, "product")


def test_an_activation_follows_the_rounding(dtype):
    compiled = firesteel.compile(lambda *x: F.linear(*x).sin())
    for _ in range(2):
        exact = [torch.randint(-40, 40, shape).float() for shape in ((7, 90), (50, 90), (50,))]
        result = compiled(*(each.to(dtype) for each in exact))
    torch.testing.assert_close(result, F.linear(*exact).to(dtype).sin(), rtol=0, atol=2**-8)
    assert firesteel.stats(compiled).replays == 1
    assert steps(compiled) == ["product"]


@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (7, 7), (200, 130)])
@pytest.mark.parametrize("masking", ["none", "causal", "bool", "float"])
def test_attention(queries, keys, masking, dtype):
    noise = torch.arange(queries * keys).view(queries, keys) % 5 - 1

    def function(q, k, v):
        mask = noise > 0 if masking == "bool" else noise.to(q.dtype) if masking == "float" else None
        q, causal = q.transpose(1, 2), masking == "causal"
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)

    shapes = (2, queries, 4, 24), (2, 2, keys, 24), (2, 2, keys, 24)
    assert_accurate(function, shapes, dtype, "attention")


@pytest.mark.parametrize(
    ("weight", "options"),
    [
        ((24, 12, 3, 3), {"padding": 1}),
        ((16, 12, 3, 2), {"stride": 2, "dilation": (1, 2)}),
        ((70, 12, 1, 1), {}),
        ((16, 6, 3, 3), {"groups": 2}),
        ((12, 1, 3, 3), {"groups": 12, "padding": 1}),
    ],
)
def test_convolution(weight, options, dtype):
    shapes = [(2, 12, 9, 8), weight, weight[0]]
    assert_accurate(lambda *x: F.conv2d(*x, **options), shapes, dtype, "convolution")
    pooled = lambda *x: F.max_pool2d(F.conv2d(*x, **options).relu(), 2).sum(0)
    assert (
        steps(assert_accurate(pooled, shapes, dtype, "convolution", False)).count("convolution")
        == 2
    )


@pytest.mark.parametrize("parameters", ["half", "float32"])
def test_norms(parameters, dtype):
    def function(x, weight, bias):
        if parameters == "float32" and x.dtype == dtype:
            weight, bias = weight.float(), bias.float()
        x = F.batch_norm(x, None, None, weight, bias, True)
        return F.layer_norm(F.group_norm(x.sin(), 2, weight, bias), (8,), weight, bias)

    assert "dispatch" not in steps(assert_accurate(function, [(3, 8, 6, 8), 8, 8], dtype, "loop"))


def test_a_wide_scale_is_not_narrowed(dtype):
    function = lambda x, scale: (x * scale).float().sum() * 1e-3
    compiled = firesteel.compile(function, fullgraph=True)
    for _ in range(2):
        x, scale = (torch.rand(64) / 4).to(dtype).requires_grad_(), torch.tensor(100_001.0)
        sides = [torch.autograd.grad(side(x, scale), x) for side in (compiled, function)]
        torch.testing.assert_close(*sides, rtol=0, atol=0)
    assert firesteel.stats(compiled).replays == 1


@pytest.mark.parametrize("parameters", ["half", "float32"])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_of_short_planes_has_its_statistics_dtype(training, parameters, dtype):
    norm = torch.nn.BatchNorm1d(5).train(training).to(dtype if parameters == "half" else None)
    compiled = firesteel.compile(norm, fullgraph=True)
    for _ in range(3):
        x = torch.randn(6, 5, 3).to(dtype).requires_grad_()
        sides = [torch.autograd.grad(f(x)[0].sum(), [x, norm.weight]) for f in (compiled, norm)]
        torch.testing.assert_close(*sides)
    assert firesteel.stats(compiled)[:2] == (2, 1) and "taped" not in description(compiled)


def test_a_copy_keeps_every_bit(dtype):
    compiled = firesteel.compile(lambda x: torch.cat([x.t(), x]))
    for _ in range(2):
        bits = torch.randperm(65536).to(torch.int16).view(256, 256)
        assert compiled(bits.view(dtype)).view(torch.int16).equal(torch.cat([bits.t(), bits]))
    assert set(steps(compiled)) == {"loop"} and firesteel.stats(compiled).replays == 1


def test_rounding_is_torchs(dtype):
    def arguments():
        halves = torch.arange(65536).to(torch.int16).view(dtype).float()
        ties = halves / 2 + halves.roll(1) / 2
        return [torch.cat([halves, ties, ties.nextafter(halves), halves * torch.rand(65536) * 2])]

    assert steps(assert_replays(lambda x: x.to(dtype), arguments, rtol=0, atol=0)) == ["loop"]


def test_a_number_is_rounded_before_it_is_compared(dtype):
    compiled = assert_replays(
        lambda x: (x > 0.3, x == 0.3, x <= 0.3), lambda: [(torch.rand(999) / 100 + 0.295).to(dtype)]
    )
    assert steps(compiled) == ["loop"]


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9, weight_decay=0.1),
        lambda parameters: torch.optim.AdamW(parameters, 0.1, eps=1e-3),
    ],
)
def test_optimizers(make, dtype):
    sides, start = [], torch.randn(4096).to(dtype)
    for precision, wrap in ((dtype, firesteel.compile), (dtype, None), (torch.float64, None)):
        weight = start.to(precision, copy=True).requires_grad_()
        optimizer = make([weight])
        step = wrap(optimizer.step) if wrap else optimizer.step
        torch.manual_seed(0)
        for _ in range(8):
            weight.grad = torch.randn(4096).to(dtype).to(precision)
            step()
        sides.append(weight)
        if wrap:
            assert firesteel.stats(step).replays >= 4 and firesteel.stats(step).dispatched_ops == 0
    errors = Errors()
    errors.add(*sides)
    assert errors.are_small
