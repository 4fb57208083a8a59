"""Every derivative rule against torch's autograd, to the first and the second order."""

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import description

M, V, IMAGE, HEADS = (5, 6), (6,), (2, 4, 7, 7), (2, 4, 5, 8)
MASK = torch.arange(30).view(M) % 3 == 0
ROWS, CLASSES = torch.tensor([4, 0, 4, 2]), torch.tensor([1, 0, 5, 2, 2])
BLIND = (torch.arange(25).view(5, 5) % 4 > 0) & (torch.arange(5)[:, None] != 2)
attend = F.scaled_dot_product_attention


def batch_norm(training):
    def function(x, weight, bias):
        statistics = x.new_zeros(4), x.new_ones(4)
        return F.batch_norm(x, *statistics, weight, bias, training) + sum(statistics)[:, None, None]

    return function, IMAGE, (4,), (4,)


def in_place(a, b):
    y = a * 2
    y += b
    return y.mul_(b).relu_()


# The function, and the shapes of its arguments.
RULES = {
    **{
        name: (getattr(torch, name), M)
        for name in "neg abs square sin cos erf exp expm1 tanh sigmoid relu clone t ravel".split()
    },
    **{
        name: (lambda x, name=name: getattr(torch, name)(x * x + 0.5), M)
        for name in "log log1p sqrt rsqrt reciprocal".split()
    },
    **{
        name: (lambda x, name=name: getattr(F, name)(x * 3), M)
        for name in "gelu silu relu6 hardtanh hardswish hardsigmoid leaky_relu softplus".split()
    },
    **{name: (getattr(torch, name), M, V) for name in "add sub mul maximum minimum".split()},
    "alpha": (lambda a, b: torch.sub(a, b, alpha=3) * torch.add(a, b, alpha=-2), M, (5, 1)),
    "numbers": (lambda x: (2 - x) * 3 / 7 + 1, M),
    "div": (lambda a, b: a / (b * b + 1), M, ()),
    "pow": (lambda x: x**3 + x**2 + x**1 + (x * x + 1) ** -1.5, M),
    "ties": (lambda x: torch.maximum(x, x * 1) * torch.minimum(x * 1, x), M),
    "clamp": (lambda x: x.clamp(-0.5, 0.5) * x.clamp(min=0) + x.clamp_max(0.1), M),
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), M),
    "addcmul": (lambda a, b, c: torch.addcmul(a, b, c, value=0.3), M, V, M),
    "lerp": (lambda a, b, c: a.lerp(b, c).lerp(b, 0.7), M, V, M),
    "where": (lambda a, b: torch.where(MASK, a, b), M, V),
    "masked_fill": (lambda a, b: a.masked_fill(MASK, b).masked_fill(~MASK[0], 2), M, ()),
    "in_place": (in_place, M, V),
    "to": (lambda x: x.to(torch.float64 if x.dtype == torch.float32 else torch.float32), M),
    "dropout": (lambda x: F.dropout(x.t(), 0.3), M),
    "sum": (lambda x: x.sum() + x.sum(0) + x.sum((0, 2), keepdim=True) + x.sum(-1, True), IMAGE),
    "mean": (lambda x: x.mean() * x.mean(0) * x.mean((1, 3), keepdim=True), IMAGE),
    "softmax": (lambda x: x.softmax(-1) * x.softmax(0), M),
    "log_softmax": (lambda x: x.log_softmax(-1) * x.log_softmax(0), M),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, V, w, b), M, V, V),
    "layer_norm_of_planes": (lambda x: F.layer_norm(x, (7, 7)), IMAGE),
    "rms_norm": (lambda x, w: F.rms_norm(x, V, w), M, V),
    "group_norm": (
        lambda x, w, b: F.group_norm(x, 2, w, b) * F.group_norm(x, 1),
        IMAGE,
        (4,),
        (4,),
    ),
    "batch_norm": batch_norm(True),
    "batch_norm_in_evaluation": (
        lambda x, w, b: F.batch_norm(x, x.new_zeros(4), x.new_ones(4), w, b),
        IMAGE,
        (4,),
        (4,),
    ),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE),
    "avg_pool": (lambda x: F.avg_pool2d(x, 2), IMAGE),
    "adaptive_pool": (lambda x: F.adaptive_avg_pool2d(x, 3) * F.adaptive_avg_pool2d(x, 1), IMAGE),
    "cross_entropy": (lambda x: F.cross_entropy(x, CLASSES, ignore_index=0), M),
    "cross_entropy_by_row": (lambda x: F.cross_entropy(x, CLASSES, reduction="none"), M),
    "weighted_nll": (lambda x: F.nll_loss(x * x, CLASSES, x.new_ones(6).cumsum(0)), M),
    "mse": (lambda a, b: F.mse_loss(a, b) * F.mse_loss(a, b, reduction="none"), M, M),
    "l1": (lambda a, b: F.l1_loss(a, b) * F.l1_loss(a, b, reduction="none"), M, M),
    "logistic": (lambda a, b: F.binary_cross_entropy_with_logits(a, b.sigmoid()), M, M),
    "reshapes": (lambda x: x.transpose(1, 2).flatten(1).unsqueeze(0).unflatten(2, (7, 28)), IMAGE),
    "permute": (lambda x: x.permute(2, 0, -1, 1).contiguous().mT.squeeze(), IMAGE),
    "expand": (lambda x: x.expand(3, 5, 6), (5, 1)),
    "slices": (lambda x: x[1:4, :2] * x[:3, 3:5] * x[2, 1] * x.narrow(1, -2, 2)[:3], M),
    "chunks": (lambda x: x.chunk(3, 1)[0] * x.split([2, 2, 2], -1)[2] * x.unbind(1)[3][:, None], M),
    "joins": (
        lambda a, b: torch.stack([torch.cat([a, b, a], 1), torch.cat([b, b, a], -1)], 1),
        M,
        M,
    ),
    "rearranged": (lambda x: F.pad(x.flip(0).tril() * x.triu(1), (1, -1, 2, 0)), M),
    "embedding": (lambda x: F.embedding(ROWS, x, padding_idx=2), M),
    "indexing": (lambda x: x[ROWS] * x.index_select(0, ROWS) * x.gather(0, ROWS[:, None]), M),
    "linear": (F.linear, (2, 3, 6), M, (5,)),
    "linear_of_vector": (F.linear, V, M),
    "addmm": (torch.addmm, V, (4, 5), M),
    "transposed_weight": (lambda x, w: x @ w.t(), (2, 3, 6), M),
    "broadcast_matmul": (torch.matmul, (2, 1, 3, 5), (4, 5, 6)),
    "attention": (attend, HEADS, HEADS, HEADS),
    "causal_attention": (lambda *x: attend(*x, is_causal=True, scale=0.3), HEADS, HEADS, HEADS),
    "masked_attention": (lambda *x: attend(*x, BLIND), HEADS, HEADS, HEADS),
    "long_attention": (lambda *x: attend(*x, is_causal=True), *[(1, 2, 700, 20)] * 3),
    "cross_attention": (attend, (1, 1, 600, 8), *[(1, 1, 3, 8)] * 2),
    "grouped_attention": (lambda *x: attend(*x, enable_gqa=True), HEADS, *[(2, 2, 3, 8)] * 2),
    "attention_with_dropout": (lambda *x: attend(*x, BLIND, 0.3), HEADS, HEADS, HEADS),
    "attention_with_learned_mask": (attend, HEADS, HEADS, HEADS, (4, 5, 5)),
    "strided_slice": (lambda x: x[1::2, :-1:3].roll((1, -1), (0, 1)), M),
    "topk": (lambda x: x.topk(2).values, M),
    "cat_with_empty": (lambda x: torch.cat([x.new_empty(0), x], 1), M),
    "pool1d": (lambda x: F.adaptive_avg_pool1d(x, 1), M),
    "conv1d": (F.conv1d, (2, 4, 9), (3, 4, 2)),
    "conv2d": (lambda *x: F.conv2d(*x, stride=2, padding=1, groups=2), IMAGE, (6, 2, 3, 3), V),
    "conv_transpose2d": (lambda *x: F.conv_transpose2d(*x, stride=2), IMAGE, (4, 6, 3, 3), V),
}
# Eager has no second derivative for these.
FIRST_ORDER_ONLY = {"hardsigmoid", *(name for name in RULES if name.endswith("attention"))}


def gradients(function, shapes, dtype, order, seed):
    torch.manual_seed(seed)
    leaves = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    result = function(*leaves)
    found = torch.autograd.grad(result, leaves, torch.randn_like(result), create_graph=order == 2)
    if order == 2:
        penalty = sum((each * torch.randn(each.shape, dtype=dtype)).sum() for each in found)
        found = torch.autograd.grad(penalty, leaves, allow_unused=True, materialize_grads=True)
    return result, found


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("name", "order"),
    [(name, 1) for name in RULES] + [(name, 2) for name in RULES if name not in FIRST_ORDER_ONLY],
)
def test_rule(name, dtype, order):
    operation, *shapes = RULES[name]

    def function(*leaves):
        # So that no view escapes, and every rule has a second derivative to pass on.
        return operation(*(leaf * 1 for leaf in leaves)).sin()

    compiled = firesteel.compile(function, fullgraph=True)
    tolerance = 1e-10 if dtype == torch.float64 and name not in ("to", "hardsigmoid") else 2e-4
    for seed in range(3):
        sides = [gradients(side, shapes, dtype, order, seed) for side in (compiled, function)]
        scale = max(1, *(float(each.abs().max()) for each in sides[1][1]))
        torch.testing.assert_close(*sides, rtol=tolerance, atol=tolerance * scale)
    assert firesteel.stats(compiled).replays == 2
    lines = description(compiled).splitlines()
    assert "    backward" in lines
    assert not [line for line in lines if line.startswith("  dispatch") and "taped" in line]
