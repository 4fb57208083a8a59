"""Our convolution kernels, their gradients and their epilogues."""

import copy
import random

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, assert_trains, description, randn, steps

from tests.cpu.network import Network

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def laid_out(tensor, channels_last):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else tensor


@pytest.mark.parametrize("seed", range(300))
def test_every_geometry_and_its_gradients(seed):
    draw = random.Random(seed)
    axes, is_transposed = draw.choice([1, 2, 2, 2, 3]), draw.random() < 0.3
    window, stride, dilation, padding = (
        draw.choices(values, k=axes)
        for values in (
            [1, 1, 2, 3, 3, 5, 7][: 7 - axes // 3 * 2],
            [1, 1, 2, 3],
            [1, 1, 2],
            [0, 1, 3],
        )
    )
    groups = draw.choice([1, 1, 1, 2, 3, 20, 72][: 7 - axes // 3 * 2])
    ins, outs = draw.choice([1, 3, 16, 70, 128]), draw.choice([8, 24, 65, 130])
    ins, outs = (groups, groups) if groups > 3 else (ins * groups, outs * groups)
    if groups > 3:
        stride, dilation = draw.choice([(stride, [1] * axes), ([1] * axes, dilation)])
    most = [40, 14, 5][axes - 1]
    plane = [(w - 1) * d + draw.randint(1, most) for w, d in zip(window, dilation, strict=True)]
    batch, orders = draw.choice([1, 3]), draw.choices([False, True], k=2)
    shape, extra = (outs, ins // groups, *window), [draw.randrange(each) for each in stride]
    if is_transposed:
        ins, outs = outs, ins
        padding = [
            min(p, (w - 1) * d // 2) for p, w, d in zip(padding, window, dilation, strict=True)
        ]

    def function(x, weight, bias):
        if not is_transposed:
            return getattr(F, f"conv{axes}d")(x, weight, bias, stride, padding, dilation, groups)
        convolve = getattr(F, f"conv_transpose{axes}d")
        return convolve(x, weight, bias, stride, padding, extra, groups, dilation)

    def leaves():
        x, weight = torch.randn(batch, ins, *plane), torch.randn(shape) / ins**0.5
        return laid_out(x, orders[0]), laid_out(weight, orders[1]), torch.randn(outs)

    compiled = assert_trains(function, leaves, rtol=1e-4, atol=5e-4)
    assert steps(compiled).count("convolution") == 3


@pytest.mark.parametrize("seed", range(30))
def test_winograd_is_exact_for_small_integers(seed):
    draw = random.Random(seed)
    ins, outs = draw.choices([40, 64, 75, 150], k=2)
    shape = (draw.choice([2, 3]), ins, draw.randint(11, 24), draw.randint(11, 24))
    padding, orders = draw.choice([0, 1, 2, (0, 3), "same"]), draw.choices([False, True], k=2)

    def function(x, weight, bias):
        return F.conv2d(x, weight, bias, padding=padding).relu()

    compiled = firesteel.compile(function, fullgraph=True)
    integers = lambda *sizes: torch.randint(-3, 4, sizes).float()
    for _ in range(2):
        leaves = (
            laid_out(integers(*shape), orders[0]),
            laid_out(integers(outs, ins, 3, 3), orders[1]),
        )
        leaves = [each.requires_grad_() for each in (*leaves, integers(outs))]
        results = [side(*leaves) for side in (compiled, function)]
        seed_gradient = integers(*results[0].shape)
        gradients = [torch.autograd.grad(each, leaves, seed_gradient) for each in results]
        torch.testing.assert_close(*zip(results, gradients, strict=True), rtol=0, atol=0)
    assert "Winograd" in description(compiled)


@pytest.mark.parametrize("odd", [torch.inf, torch.nan, 3e38, 1e20])
@pytest.mark.parametrize("threads", [1, 2, 24])
def test_winograd_keeps_an_odd_value_in_its_windows(odd, threads):
    def arguments():
        x = torch.rand(2, 96, 12, 12)
        x[1, 3, 5, 5:7] = odd
        return x, torch.rand(200, 96, 3, 3) / 4

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        compiled = assert_replays(lambda x, w: F.conv2d(x, w, padding=1), arguments, **CLOSE)
    finally:
        torch.set_num_threads(before)
    assert "Winograd" in description(compiled)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize(
    "how", [{"scale_factor": 2}, {"scale_factor": (1.7, 0.6)}, {"size": (9, 4)}]
)
@pytest.mark.parametrize("aligns", [False, True])
def test_resampling_between_convolutions(mode, how, aligns):
    def function(x, first, second):
        corners = aligns if mode == "bilinear" else None
        return F.conv2d(
            F.interpolate(F.conv2d(x, first), mode=mode, align_corners=corners, **how), second
        )

    compiled = assert_trains(
        function, randn((2, 3, 9, 11), (20, 3, 1, 1), (8, 20, 1, 1)), rtol=1e-4, atol=1e-3
    )
    assert steps(compiled).count("resampling") == 2


def test_instance_norm_follows_a_convolution():
    def function(x, weight, scale, shift):
        return F.instance_norm(F.conv1d(x, weight), weight=scale, bias=shift).tanh()

    compiled = assert_trains(function, randn((2, 3, 40), (16, 3, 5), 16, 16), **CLOSE)
    assert "dispatch aten::instance_norm" not in description(compiled)


def test_a_network_runs_as_kernels_with_their_epilogues():
    model = Network()
    model(torch.randn(4, 3, 20, 20))
    with torch.no_grad():
        compiled = assert_replays(model.eval(), randn((2, 3, 29, 31)), **CLOSE)
    assert "dispatch" not in steps(compiled)
    kernels = [
        line for line in description(compiled).splitlines() if " -> " in line and "loop" not in line
    ]
    assert [line.partition(", ")[2] for line in kernels] == [
        "scaled, clamped",
        "",
        "scaled, clamped",
        "scaled, with a residual, clamped",
        "Silu",
        "Tanh",
    ]


def test_a_network_trains_with_several_forwards_before_backward():
    model = Network()
    twin, compiled = copy.deepcopy(model), firesteel.compile(model, fullgraph=True)
    batches = torch.randn(3, 4, 3, 24, 24)
    for side in (compiled, twin):
        sum(side(x).square().sum() for x in batches).backward()
    sides = [([p.grad for p in side.parameters()], side.state_dict()) for side in (model, twin)]
    torch.testing.assert_close(*sides, **CLOSE)
    assert firesteel.stats(compiled).replays == 2
    assert description(compiled).count("segment:") == 1
    assert "dispatch aten::native_batch_norm" not in description(compiled)
