"""Tensors that are not on the CPU. CUDA is tested where there is one."""

import copy

import firesteel
import pytest
import torch
from replaying import description, steps
from torch import nn

DEVICES = ["meta", *["cuda"] * torch.cuda.is_available()]


def outline(tensors):
    """All that a tensor has: on `meta`, that is no values."""
    return [
        (t.device, t.shape, t.stride(), t.dtype, t.requires_grad, None if t.is_meta else t.tolist())
        for t in tensors
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (5, 8)),
        (lambda: nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True)), (2, 6, 6)),
    ],
)
def test_training_over_changing_sizes(make, shape, device):
    model = make().to(device)
    compiled = firesteel.compile(copy.deepcopy(model), fullgraph=True)
    for batch in (2, 2, 3, 4, 5):
        sides = []
        for side in (compiled, model):
            torch.manual_seed(batch)
            result = side(torch.randn(batch, *shape, device=device))
            sides.append(outline([result, *torch.autograd.grad(result.sum(), side.parameters())]))
        assert sides[0] == sides[1]
    assert firesteel.stats(compiled)[:2] == (3, 2)
    assert set(steps(compiled)) == {"dispatch"}
    assert "  region of" in description(compiled)


@pytest.mark.parametrize("device", DEVICES)
def test_devices_are_guarded_and_can_be_mixed(device):
    def f(x, y, scale):
        y.mul_(2)
        x[0] += torch.ones(3, device=x.device) * scale
        return x * y.sum() + 1, (y.exp() + 1).to(x.device), x.t()[1:], y + 1

    compiled = firesteel.compile(f, fullgraph=True)
    for step, place in enumerate(["cpu", device] * 3):
        arguments = torch.ones(2, 3, device=place), torch.zeros(3), float(step)
        assert outline(compiled(*copy.deepcopy(arguments))) == outline(f(*arguments))
    assert firesteel.stats(compiled).replays >= 3


def test_reading_a_meta_tensor_raises_as_in_eager():
    compiled = firesteel.compile(lambda x: (x + 1).item())
    for _ in range(2):
        with pytest.raises(RuntimeError, match="meta tensors"):
            compiled(torch.ones((), device="meta"))
    assert firesteel.stats(compiled).replays == 1


def test_meta_tensors_go_through_the_dispatcher():
    compiled = firesteel.compile(lambda x: (x * 2 + 1).softmax(-1), fullgraph=True)
    assert all(compiled(torch.empty(3, 4, device="meta")).is_meta for _ in range(2))
    assert firesteel.stats(compiled).replays == 1
