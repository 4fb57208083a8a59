"""Memory that is read under another dtype, or that an op shares without its schema saying so."""

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, steps
from torch import nn

SIZED = [torch.uint8, torch.bfloat16, torch.float32, torch.int64]


@pytest.mark.parametrize("stored", SIZED, ids=str)
@pytest.mark.parametrize("viewed", SIZED, ids=str)
def test_a_view_as_another_dtype_starts_at_the_same_byte(stored, viewed):
    def function(raw):
        raw[1].view(viewed)[2:].mul_(2)
        return raw.view(viewed)[1:, 1:] * 1.5

    def arguments():
        return [(torch.rand(6, 16) * 100).to(viewed).view(stored)[2:]]

    assert_replays(function, arguments, rtol=0, atol=0)


def test_a_wider_view_refuses_an_odd_offset():
    compiled, raw = firesteel.compile(lambda x: x.view(torch.float32) + 1), torch.ones(64).byte()
    for start in (0, 4, 8):
        compiled(raw[start : start + 16])
    assert firesteel.stats(compiled).replays == 2
    with pytest.raises(RuntimeError, match="storage_offset"):
        compiled(raw[1:17])


def test_a_copy_of_bfloat16_keeps_every_bit():
    def arguments():
        return [torch.randperm(1 << 16).to(torch.int16)]

    assert_replays(lambda x: x.view(torch.bfloat16).clone().view(torch.int16), arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_any_byte_but_zero_is_true(dtype, step):
    def function(x, a, b):
        return x * a, a.to(dtype), (a ^ b) * x, (a & b) * x, (a | b) * x, x.where(~a, 0)

    def arguments():
        masks = (torch.randint(3, (2, 80), dtype=torch.uint8) * 127).view(torch.bool)[:, ::step]
        return [torch.randn(80 // step, dtype=dtype), *masks]

    compiled = firesteel.compile(function, fullgraph=True)
    for _ in range(3):
        x, *masks = arguments()
        clean = [mask.view(torch.uint8) != 0 for mask in masks]
        torch.testing.assert_close(compiled(x, *masks), function(x, *clean))
    assert firesteel.stats(compiled).replays == 2 and "loop" in steps(compiled)


VIEWS = {
    "einsum": lambda y: torch.einsum("nchw->nhwc", y),
    "diagonal by einsum": lambda y: torch.einsum("nchh->nch", y),
    "broadcast_tensors": lambda y: torch.broadcast_tensors(y, y.new_ones(3, 1, 1, 1, 1))[0],
    "nothing to broadcast": lambda y: torch.broadcast_tensors(y, y.sin())[0].flatten(1),
    "to_dense": lambda y: y.to_dense().view(-1),
}


@pytest.mark.parametrize("name", VIEWS)
@torch.no_grad()
def test_ops_that_view_a_convolution(name):
    layer = nn.Conv2d(3, 8, 3)

    def function(x):
        y = layer(F.dropout(x))
        view = VIEWS[name](y)
        y.mul_(2)
        return view + 1

    assert_replays(function, lambda: [torch.randn(2, 3, 6, 6)], rtol=1e-4, atol=1e-4)


def test_meshgrid_sees_a_later_write():
    def function(x):
        y = x * 2
        rows, columns = torch.meshgrid(y, x, indexing="ij")
        y.add_(1)
        return rows * columns

    assert_replays(function, lambda: [torch.randn(5)])


SPARSE = {
    "coo": lambda values: torch.sparse_coo_tensor(torch.arange(3)[None], values, (4,)),
    "csr": lambda values: torch.sparse_csr_tensor(torch.arange(4), torch.arange(3), values, (3, 3)),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", SPARSE)
@pytest.mark.parametrize("writes_sparse", [False, True])
def test_a_sparse_tensor_shares_its_values(kind, writes_sparse):
    def function(x):
        values = x * 2
        sparse = SPARSE[kind](values)
        before = values + 1
        (sparse if writes_sparse else values).neg_()
        return before, values + 1, sparse.to_dense()

    function(torch.randn(3))  # torch warns of sparse tensors once.
    assert_replays(function, lambda: [torch.randn(3)])
