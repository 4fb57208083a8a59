"""A compiled backward under what is switched on as it starts, and with gradients of other kinds."""

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, steps
from torch import nn


def assert_same_gradients(function, shapes, backward, **tolerances):
    compiled = firesteel.compile(function, fullgraph=True)
    for seed in range(3):
        sides = []
        for side in (compiled, function):
            torch.manual_seed(seed)
            leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
            sides.append(backward(side(*leaves), leaves))
        torch.testing.assert_close(*sides, **tolerances)
    assert firesteel.stats(compiled).replays == 2


PRODUCTS = {
    "matmul": (torch.matmul, (4, 8), (8, 5)),
    "batches": (torch.matmul, (2, 4, 8), (2, 8, 5)),
    "linear": (F.linear, (2, 4, 8), (5, 8), (5,)),
    "addmm": (torch.addmm, (5,), (4, 8), (8, 5)),
    "attention": (F.scaled_dot_product_attention, *[(1, 2, 4, 8)] * 3),
    "convolution": (F.conv2d, (2, 8, 5, 5), (8, 8, 3, 3)),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("create_graph", [False, True])
def test_autocast_narrows_the_products_that_it_narrows_in_eager(name, dtype, create_graph):
    operation, *shapes = PRODUCTS[name]
    if name == "attention":
        create_graph = False  # Eager's kernel has no second derivative.

    def backward(y, leaves):
        seed = torch.randn(y.shape)
        plain = torch.autograd.grad(y, leaves, seed, retain_graph=True)
        with torch.autocast("cpu", dtype):
            return plain, torch.autograd.grad(y, leaves, seed, create_graph=create_graph)

    assert_same_gradients(lambda *x: operation(*x) * 2, shapes, backward, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "function", [lambda w: w * 2, lambda w: -(w + 1) / 3, lambda w: w.sin(), lambda w: w * w + w]
)
def test_a_sparse_gradient_keeps_eagers_layout(function):
    def backward(y, leaves):
        rows = F.embedding(torch.tensor([1, 2, 1]), y, sparse=True)
        (gradient,) = torch.autograd.grad(rows.sum(), leaves)
        return torch.tensor(gradient.is_sparse), gradient.to_dense()

    assert_same_gradients(function, [(5, 3)], backward)


@pytest.mark.filterwarnings("ignore:Anomaly", "ignore:Error detected")
@pytest.mark.parametrize("covers_forward", [False, True])
def test_anomaly_mode_sees_a_nan_that_a_later_rule_drops(covers_forward):
    compiled = firesteel.compile(lambda x: (x.relu().sqrt() * 0).sum())

    def run(first, check_nan=True):
        x = torch.tensor([first, 2.0], requires_grad=True)
        with torch.autograd.set_detect_anomaly(covers_forward):
            y = compiled(x)
        with torch.autograd.set_detect_anomaly(True, check_nan):
            y.backward()

    for first in (1.0, 3.0):
        run(first)
    run(-1.0, check_nan=False)
    with pytest.raises(RuntimeError, match="(?i)sqrt.*nan|nan.*sqrt"):
        run(-1.0)
    assert firesteel.stats(compiled).replays == 3


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.TransformerEncoderLayer(32, 4, 64, activation="gelu"), (9, 2, 32)),
        (lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Tanh()), (2, 3, 9, 9)),
    ],
)
def test_deterministic_mode_gives_eagers_bits(deterministic, make, shape):
    model = make()
    compiled = firesteel.compile(model)
    for seed in range(3):
        sides = []
        for side in (compiled, model):
            torch.manual_seed(seed)
            y = side(torch.randn(shape))
            sides.append((y, torch.autograd.grad(y.square().mean(), list(model.parameters()))))
        torch.testing.assert_close(*sides, rtol=0, atol=0)
    assert firesteel.stats(compiled).replays == 2
    assert set(steps(compiled)) == {"dispatch"}


def test_deterministic_mode_fills_new_memory(deterministic):
    def function(x):
        return torch.empty_strided((3,), (1,)) + x, torch.empty_like(x), x.new_empty(3).mul_(2)

    assert_replays(function, lambda: [torch.randn(3)])
