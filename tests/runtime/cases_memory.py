"""Views, bytes and overlaps that have to be read as eager reads them."""

import numpy as np
import torch
import torch.nn.functional as F
from cases.calling import attempt, thrice
from torch import nn


def mask_of_bytes():
    return torch.from_numpy(np.array([255, 0, 255], np.uint8).view(bool))


def case_view_as_narrower_dtype_whole(jit):
    """A row of int64 that starts inside its storage is read as float32."""
    f = jit(lambda packed: packed.view(torch.float32) * 2)
    for _ in range(3):
        yield f(torch.randn(4, 8).view(torch.int64)[1])


def case_view_of_bytes_far_into_a_buffer_whole(jit):
    """Bytes from the end of a large buffer are read as float32."""
    f = jit(lambda raw: raw.view(torch.float32) + 1)
    buffer = torch.zeros(1 << 26, dtype=torch.uint8)
    for _ in range(3):
        buffer[-32:] = torch.randn(8).view(torch.uint8)
        yield f(buffer[-32:])


def case_conjugate_view_overlaps_written_argument_whole(jit):
    """The second argument is a lazy conjugate, first of another tensor and then of the first."""

    @jit
    def f(a, b):
        before = b * 2
        a.mul_(3)
        return before + b * 2

    for overlaps in (False, False, False, True, True):
        a, other = torch.randn(2, 4, dtype=torch.complex64).unbind()
        a, other = a.clone(), other.clone()
        yield f(a, (a if overlaps else other).conj()), a


def case_csr_then_csc_whole(jit):
    """A branch on the layout follows the argument."""
    f = jit(lambda s: (s.layout, s.to_dense() * (2 if s.layout == torch.sparse_csr else 3)))
    for convert in (torch.Tensor.to_sparse_csr, torch.Tensor.to_sparse_csc):
        for _ in range(3):
            yield f(convert(torch.randn(3, 3).relu()))


def case_mask_of_bytes_as_numbers_whole(jit):
    """True counts as one, in a product and in a conversion."""
    yield from thrice(jit(lambda x, mask: (x * mask, mask.float().mean())), mask_of_bytes())


def case_mask_of_bytes_in_xor_whole(jit):
    """Two values that are True are equal, whatever their bytes."""
    f = jit(lambda a, b: a ^ b)
    for _ in range(3):
        yield f(mask_of_bytes(), torch.tensor([True, True, False]))


def case_einsum_views_a_convolution_whole(jit):
    """An einsum that only permutes is a view, so it shows the strides of its operand."""
    conv = nn.Conv2d(3, 8, 3)
    f = jit(lambda x: torch.einsum("nchw->nhwc", conv(F.dropout(x))).sum())
    for _ in range(3):
        yield attempt(f, torch.randn(2, 3, 6, 6))


def case_broadcast_tensors_views_a_convolution_whole(jit):
    """The results of `broadcast_tensors` are views as well."""
    conv = nn.Conv2d(3, 8, 3)
    f = jit(lambda x, other: torch.stack(torch.broadcast_tensors(conv(F.dropout(x)), other)))
    for _ in range(3):
        yield attempt(f, torch.randn(2, 3, 6, 6), torch.randn(3, 2, 8, 4, 4))


def case_coalesce_has_work_to_do_later_whole(jit):
    """`coalesce` gives its operand only if that is coalesced already."""
    f = jit(lambda s: s.coalesce())
    for coalesced in (True, True, True, False):
        s = torch.sparse_coo_tensor([[0, 0, 2]], torch.randn(3), (4,))
        result = f(s.coalesce() if coalesced else s)
        yield result.is_coalesced(), attempt(result.values)


def case_sparse_tensor_sees_a_later_write_whole(jit):
    """A sparse tensor keeps the values that it was made from, and no copy of them."""

    @jit
    def f(x, indices):
        values = x * 2
        s = torch.sparse_coo_tensor(indices, values, (5,))
        values.mul_(3)
        return s.to_dense()

    yield from thrice(f, torch.tensor([[0, 2, 4]]))


def case_strides_of_rsub_at_new_sizes_whole(jit):
    """`rsub(a, b)` is `b - a`, so it is `b` that first decides the order of the result."""
    f = jit(lambda a, b: torch.rsub(a, b))
    for rows, rows_of_b, columns in ((2, 2, 3), (3, 1, 4), (4, 4, 5)):
        result = f(torch.randn(columns, rows).t(), torch.randn(rows_of_b, columns))
        yield result, result.stride()


def case_block_size_changes(jit):
    f = jit(lambda s: s.to_dense() * 2 + s.values().shape[-1])
    for b in (1, 1, 1, 2, 2):
        yield f(torch.randn(4, 4).to_sparse_bsr(b))


def case_negative_view_overlaps_written_argument_whole(jit):
    @jit
    def f(a, b):
        t = b * 2
        a.mul_(3)
        return t + b * 2

    for o in (0, 0, 0, 1, 1):
        a, c = torch.randn(4, dtype=torch.cfloat), torch.randn(4, dtype=torch.cfloat)
        yield f(a, (a if o else c).conj().imag)


def case_sparse_argument_overlaps_written_argument_whole(jit):
    @jit
    def f(v, s):
        t = s.to_dense()
        v.mul_(3)
        return t + s.to_dense()

    for o in (0, 0, 0, 1, 1, 1):
        v, c = torch.randn(2), torch.randn(2)
        yield f(v, torch.sparse_coo_tensor(torch.tensor([[0, 2]]), v if o else c, (4,)))
