"""Each op that the tables give a derivative, against the installed torch: at NaN, infinities, zero
and thresholds, and by the strides of its gradients. The same samples try the loops."""

import functools
import itertools
import math

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, description, steps

aten = torch.ops.aten
M, V, IMAGE, HEADS = (8, 12), (12,), (2, 4, 6, 6), (2, 4, 5, 8)
MASK = torch.arange(96).view(M) % 3 == 0
ROWS, CLASSES = torch.tensor([4, 0, 4, 2]), torch.tensor([1, 0, 5, 2, 2, 11, 3, 7])
SEEN = (torch.arange(25).view(5, 5) % 4 > 0) & (torch.arange(5)[:, None] != 2)
attend = F.scaled_dot_product_attention


def sample(function, *shapes, **keywords):
    """Tuples in `shapes` stand for tensors that require grad, and lists for tuples."""
    places = [i for i, each in enumerate(shapes) if isinstance(each, tuple)]

    def call(*leaves):
        arguments = list(shapes)
        for place, leaf in zip(places, leaves):
            arguments[place] = leaf
        return function(*arguments, **keywords)

    return call, [shapes[place] for place in places]


def alike(names, *shapes, space=torch, **keywords):
    return {name: [sample(getattr(space, name), *shapes, **keywords)] for name in names.split()}


def batch_norm(op, training):
    def call(x, weight, bias):
        statistics = x.new_zeros(4), x.new_ones(4)
        if op is torch.batch_norm:
            return op(x, weight, bias, *statistics, training, 0.1, 1e-5, False)
        return op(x, weight, bias, *statistics, training, 0.1, 1e-5)[0]

    return sample(call, IMAGE, (4,), (4,))


def recurrent(op, gates):
    def call(x, state, *weights):
        return op(x, state, weights, True, 1, 0.0, True, False, False)[0]

    return sample(
        call, (3, 2, 5), (1, 2, 4), (4 * gates, 5), (4 * gates, 4), (4 * gates,), (4 * gates,)
    )


UNARY = "neg negative square abs absolute log log1p sin cos erf relu exp expm1 sqrt rsqrt"
ELEMENTWISE = {
    **alike(UNARY + " reciprocal tanh sigmoid clone", M),
    **alike("silu hardsigmoid leaky_relu", M, space=F),
    **alike("mul multiply div divide true_divide maximum minimum", M, M),
    **alike("add sub subtract rsub", M, M, alpha=3),
    **alike("clamp_min clamp_max", M, 1),
    **alike("addcmul", M, M, M, value=0.5),
    # ATen's vector loop and the elements that it leaves over differ at NaN.
    **{
        name: [sample(getattr(F, name), M), sample(getattr(F, name), (7, 5))]
        for name in ("relu6", "hardtanh", "hardswish", "softshrink")
    },
    **{
        name: [sample(getattr(torch, name), M, *each) for each in ((0, 1), (1, 1), (None, 1), (0,))]
        for name in ("clamp", "clip")
    },
    "pow": [sample(torch.pow, M, power) for power in (1, 2, 3, 0.5, -1, 1.5)],
    "softplus": [sample(F.softplus, M), sample(F.softplus, M, 2, 1), sample(F.softplus, M, 1, 500)],
    "gelu": [sample(F.gelu, M), sample(F.gelu, M, approximate="tanh")],
    "lerp": [sample(torch.lerp, M, M, M), sample(torch.lerp, M, M, 0.25)],
    "where": [sample(torch.where, MASK, M, M)],
    "masked_fill": [sample(torch.masked_fill, M, MASK, 2), sample(torch.masked_fill, M, MASK, ())],
    "dropout": [sample(F.dropout, M, 0.3)],
    "native_dropout": [
        sample(lambda x, *rest: torch.native_dropout(x, *rest)[0], M, *rest)
        for rest in ((0.3, True), (1.0, None), (0.3, False))
    ],
    "mse_loss": [sample(F.mse_loss, M, M, reduction=each) for each in ("none", "mean")],
    "l1_loss": [sample(F.l1_loss, M, M, reduction=each) for each in ("none", "mean")],
    "binary_cross_entropy_with_logits": [
        sample(F.binary_cross_entropy_with_logits, M, M, reduction=each)
        for each in ("none", "mean")
    ],
}
MOVING = {
    **alike("t ravel squeeze flatten tril triu", M),
    **alike("alias mT", M, space=aten),
    **alike("transpose swapaxes swapdims", IMAGE, 1, 3),
    **alike("view _unsafe_view reshape", M, [8, 3, 4], space=aten),
    **alike("expand broadcast_to", (8, 1), [3, 8, 5], space=torch.Tensor),
    **alike("unsqueeze unbind", M, 1),
    **alike("split chunk", M, 4, 1),
    **alike("select", IMAGE, 0, 1),
    **alike("narrow", IMAGE, 2, 1, 3),
    **alike("split_with_sizes", M, [4, 4]),
    **alike("unflatten", M, 1, [3, 4]),
    **alike("permute", IMAGE, [2, 0, 3, 1]),
    **alike("flip", M, [0]),
    **alike("roll", M, [1], [1]),
    **alike("index_select", M, 0, ROWS),
    **alike("index_add", M, 0, ROWS, (4, 12)),
    "upsample_nearest2d": [sample(F.interpolate, IMAGE, scale_factor=2)],
    **alike("gather", M, 0, ROWS[:, None]),
    **alike("embedding", ROWS, M, space=F),
    **alike("pad constant_pad_nd", IMAGE, [1, -1, 2, 0], space=aten),
    **{
        name: [sample(lambda a, b, join=getattr(torch, name): join([a, b], 1), IMAGE, IMAGE)]
        for name in ("cat", "concat", "concatenate", "stack")
    },
    "contiguous": [sample(lambda x: x[:, ::2].contiguous(), M)],
    "slice": [
        sample(lambda x: x[1:5, ::2], M),
        sample(aten.slice, M, 0, 0, 8),
        sample(lambda x: x[:1] + x[1:], IMAGE),
    ],
    "index": [sample(lambda x: x[ROWS], M)],
    "to": [sample(torch.Tensor.to, M, torch.float64)],
    "_to_copy": [sample(aten._to_copy, M, dtype=torch.float64)],
    "topk": [sample(torch.topk, M, 3)],
    "sum": [sample(torch.sum, M), sample(torch.sum, IMAGE, [1])],
    "mean": [sample(torch.mean, M), sample(torch.mean, M, 1), sample(torch.mean, IMAGE, [2])],
    "max_pool2d": [sample(F.max_pool2d, IMAGE, 2)],
    "max_pool2d_with_indices": [sample(F.max_pool2d, IMAGE, 2, return_indices=True)],
    "avg_pool2d": [sample(F.avg_pool2d, IMAGE, 2)],
    "adaptive_avg_pool1d": [sample(F.adaptive_avg_pool1d, (2, 4, 6), 1)],
    "adaptive_avg_pool2d": [sample(F.adaptive_avg_pool2d, IMAGE, size) for size in (1, 4)],
    **alike("nll_loss", M, CLASSES, space=aten),
    **alike("nll_loss_nd", M, CLASSES, None, 0, 2, space=aten),
    **alike("nll_loss_forward", M, CLASSES, None, 1, 2, space=aten),
}
# One infinite operand reaches many results here, and the order of a sum decides which are NaN.
MIXING = {
    **{
        name: [sample(getattr(torch, name), M, dim) for dim in (0, 1)]
        for name in ("softmax", "log_softmax")
    },
    **alike("_softmax _log_softmax", M, 1, False),
    **alike("_safe_softmax", M, 1, space=aten),
    **alike("cross_entropy_loss", M, CLASSES, space=aten),
    "layer_norm": [sample(F.layer_norm, M, [12], V, V), sample(F.layer_norm, IMAGE, [6, 6])],
    "rms_norm": [sample(F.rms_norm, M, [12], V)],
    "instance_norm": [sample(F.instance_norm, IMAGE, None, None, (4,), (4,))],
    "upsample_bilinear2d": [sample(F.interpolate, IMAGE, [9, 11], mode="bilinear")],
    "gru": [recurrent(torch.gru, 3)],
    **{name: [recurrent(getattr(torch, name), 1)] for name in ("rnn_tanh", "rnn_relu")},
    "group_norm": [sample(F.group_norm, IMAGE, 2, (4,), (4,))],
    **{
        name: [batch_norm(getattr(torch, name), training) for training in (True, False)]
        for name in ("batch_norm", "native_batch_norm")
    },
    **alike("mm", M, (12, 5)),
    **alike("bmm", (2, 3, 4), (2, 4, 5)),
    **alike("addmm", (5,), M, (12, 5)),
    "matmul": [
        sample(torch.matmul, *each) for each in ((M, (12, 5)), ((2, 3, 8), M), (HEADS, (4, 8, 3)))
    ],
    "linear": [sample(F.linear, each, M, (8,)) for each in ((5, 12), (2, 3, 12), V)],
    "scaled_dot_product_attention": [
        sample(attend, HEADS, HEADS, HEADS),
        sample(attend, HEADS, HEADS, HEADS, SEEN),
        sample(attend, HEADS, HEADS, HEADS, SEEN, 0.3),
        sample(attend, HEADS, HEADS, HEADS, dropout_p=0.3, is_causal=True),
    ],
    **alike("conv1d conv_transpose1d", (2, 4, 6), (4, 4, 3), (4,)),
    **alike("conv3d conv_transpose3d", (2, 2, 4, 4, 4), (2, 2, 2, 2, 2)),
    **alike("conv_transpose2d", IMAGE, (4, 8, 3, 3)),
    **alike("convolution", IMAGE, (8, 4, 3, 3), None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1),
    "conv2d": [
        sample(F.conv2d, IMAGE, (8, 4, 3, 3), (8,)),
        # Between these two, firesteel puts channels last.
        sample(
            lambda x, w, y: F.conv2d(F.conv2d(x, w) + y, w),
            (2, 8, 6, 6),
            (8, 8, 1, 1),
            (2, 8, 6, 6),
        ),
    ],
}
SAMPLES = ELEMENTWISE | MOVING | MIXING
FINITE = [0.0, -0.0, 0.5, 1.0, -1.0, 3.0, -3.0, 6.0, 20.0, 100.0]
INFINITE = [math.nan, math.inf, -math.inf]
EACH = [
    pytest.param(name, *each, id=f"{name}-{i}")
    for name in SAMPLES
    for i, each in enumerate(SAMPLES[name])
]


def test_every_rule_has_a_sample():
    overloads = torch.ops.firesteel.ops_that("have a derivative")
    assert {each.removeprefix("aten::").split(".")[0].rstrip("_") for each in overloads} == set(
        SAMPLES
    )


def drawn_from(pool):
    return lambda shape: torch.tensor(pool)[torch.randint(len(pool), shape)]


def with_one(number, spared):
    def draw(shape):
        x = torch.randn(shape)
        if shape in spared:
            return x
        x.view(-1)[torch.randint(x.numel(), ())] = number
        return x

    return draw


def in_order(x, order):
    if order == "expanded":
        return x.flatten()[0].expand(x.shape)
    dims = list(range(x.dim()))
    if order == "reversed":
        dims.reverse()
    elif order == "channels last" and x.dim() > 2:
        dims.append(dims.pop(1))
    return x.permute(dims).contiguous().permute([dims.index(dim) for dim in range(x.dim())])


def whole(operation):
    def function(*leaves):
        result = operation(*leaves)
        results = result if isinstance(result, (tuple, list)) else [result]
        # A view that escapes would stay on torch's tape.
        return [functools.reduce(torch.sub, [each for each in results if each.requires_grad]) * 1]

    return function


def gradients(function, shapes, seed, draw, draw_seed, orders, second=False):
    torch.manual_seed(seed)
    leaves = [
        in_order(draw(shape), order).requires_grad_()
        for shape, order in zip(shapes, itertools.cycle(orders[1:]))
    ]
    results = function(*leaves)
    seeds = [in_order(draw_seed(each.shape).to(each.dtype), orders[0]) for each in results]
    found = torch.autograd.grad(results, leaves, seeds, create_graph=second)
    if second:
        found = [each for each in found if each.requires_grad]
        found = found and torch.autograd.grad(
            sum(each.sum() for each in found), leaves, allow_unused=True
        )
        return [
            torch.zeros_like(x) if each is None else each
            for x, each in itertools.zip_longest(leaves, found)
        ]
    return found


def replayed(compiled, function, *question):
    """The gradients of a replay, and eager's."""
    gradients(compiled, question[0], 1000, *question[2:])
    before = firesteel.stats(compiled).replays
    sides = [gradients(side, *question) for side in (compiled, function)]
    assert firesteel.stats(compiled).replays == before + 1
    return sides


def assert_close(ours, eager):
    for got, wanted in zip(ours, eager, strict=True):
        scale = max(1, float(wanted.detach().nan_to_num(0, 0, 0).abs().max()))
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=2e-5 * scale, equal_nan=True)


@pytest.mark.parametrize(("name", "operation", "shapes"), EACH)
def test_corners(name, operation, shapes):
    function, plain = whole(operation), ("contiguous", "contiguous")
    compiled = firesteel.compile(function, fullgraph=True)
    if name in MIXING:
        # A convolution's kernels differ in whether they multiply a weight with the padding.
        spared = shapes[1:2] if name.startswith("conv") else ()
        draws = [
            (each, torch.randn)
            for each in (torch.zeros, drawn_from([-1.0, 0.0, 1.0]), with_one(math.nan, spared))
        ]
    else:
        anything = drawn_from(FINITE + INFINITE)
        draws = [(anything, torch.randn), (drawn_from(FINITE), anything), (anything, anything)] * 3
    for seed, draw in enumerate(draws):
        assert_close(*replayed(compiled, function, shapes, seed, *draw, plain))
    lines = description(compiled).splitlines()
    assert "    backward" in lines
    assert not [line for line in lines if line.startswith("  dispatch") and "taped" in line]


@pytest.mark.parametrize(
    ("name", "operation", "shapes"),
    [each for each in EACH if each.values[0] in ELEMENTWISE and each.values[0] != "hardsigmoid"],
)
def test_second_derivatives_at_thresholds(name, operation, shapes):
    function = whole(operation)
    compiled = firesteel.compile(function, fullgraph=True)
    draws = drawn_from([each for each in FINITE if each < 100]), torch.randn
    assert_close(*replayed(compiled, function, shapes, 0, *draws, ("contiguous",) * 2, True))


@pytest.mark.parametrize(("name", "operation", "shapes"), EACH)
def test_strides(name, operation, shapes):
    function, kinds = whole(operation), ["contiguous", "reversed"]
    kinds += ["channels last"] if len(shapes[0]) > 2 else []
    inputs = [[kind] for kind in kinds] + [kinds, kinds[::-1]] * (len(shapes) > 1)
    wrong = []
    for input_orders in inputs[: 1 if name in ("view", "_unsafe_view") else None]:
        compiled = firesteel.compile(function, fullgraph=True, dynamic=False)
        for orders in ([kind, *input_orders] for kind in [*kinds, "expanded"]):
            sides = replayed(compiled, function, shapes, 0, torch.randn, torch.randn, orders)
            assert_close(*sides)
            ours, eager = (
                [[s for s, n in zip(each.stride(), each.shape) if n > 1] for each in side]
                for side in sides
            )
            if ours != eager:
                wrong.append((orders, ours, eager))
    assert not wrong


LOOPS = {
    facts["name"][0]: facts["kernels on cpu"]
    for facts in torch.ops.firesteel.coverage()
    if "loop" in facts["has"] and facts["name"][0] in ELEMENTWISE
}


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, each) for name in LOOPS for each in LOOPS[name]]
)
def test_loops(name, dtype):
    draw = drawn_from(FINITE + INFINITE)
    for i, (operation, shapes) in enumerate(ELEMENTWISE[name]):
        compiled = assert_replays(
            operation, lambda: [draw(shape).to(getattr(torch, dtype)) for shape in shapes]
        )
        if i == 0 and dtype != "bfloat16":
            assert steps(compiled) == ["loop"]


def test_the_slope_of_hardsigmoid_has_eagers_rounding():
    compiled = firesteel.compile(F.hardsigmoid)
    for _ in range(2):
        x = torch.rand(4, dtype=torch.float64, requires_grad=True)
        ours, eager = (torch.autograd.grad(f(x).sum(), x)[0] for f in (compiled, F.hardsigmoid))
        assert ours.equal(eager)
    assert firesteel.stats(compiled).replays == 1
