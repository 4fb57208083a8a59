"""Ops that raise or warn for some data or numbers do so in their place."""

import math
import warnings

import torch
import torch.nn.functional as F
from cases.calling import attempt, thrice


def count_warnings(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(*args), len(caught)


def case_unused_spectral_norm_of_nan_raises_whole(jit):
    """An op whose result is unused still refuses its data."""

    @jit
    def f(x):
        torch.linalg.norm(x, 2)
        return x + 1

    for bad in (False, False, False, True, False):
        x = torch.randn(3, 3)
        x[0, 0] = math.nan if bad else 1.0
        yield attempt(f, x)


def case_fill_value_overflows_bfloat16_whole(jit):
    """The least float32 does not fit bfloat16, also when the number has been changing."""
    f = jit(lambda x, value: x.masked_fill(x < 0, value))
    for value in (-1.0, -2.0, -3.0, -4.0, torch.finfo(torch.float32).min):
        yield attempt(f, torch.randn(8).bfloat16(), value)


def case_overflow_after_a_write_is_caught_whole(jit):
    """An error that follows an in-place write reaches the handler around it."""

    @jit
    def f(x, count, value):
        count.add_(1)
        try:
            return x.masked_fill(x < 0, value)
        except RuntimeError:
            return x.clamp(min=0)

    count = torch.zeros(2)
    for value in (-1.0, -2.0, -3.0, -4.0, -1e9):
        yield attempt(f, torch.randn(8).half(), count, value), count


def case_sparse_constructor_checks_invariants_whole(jit):
    """`check_invariants` is a switch that the binding holds while the op runs."""
    f = jit(
        lambda indices, values: torch.sparse_coo_tensor(
            indices, values, (4,), check_invariants=True
        )
    )
    for last in (1, 2, 3, 9):
        result = attempt(f, torch.tensor([[0, last]]), torch.ones(2))
        yield result if isinstance(result, Exception) else result._indices()


def case_matmul_declines_a_number_any(jit):
    """`Tensor.__matmul__` answers NotImplemented to a number, and the operator then raises."""
    yield from thrice(jit(lambda x: x @ 2))


def case_randint_like_with_a_tensor_bound_whole(jit):
    """The error reaches the handler around the op."""

    @jit
    def f(x, high):
        noise = torch.randn(3)
        try:
            return torch.randint_like(x, high) + noise
        except RuntimeError:
            return noise

    for high in (5, 5, 5, 0):
        yield attempt(f, torch.randn(3), torch.tensor(high))


def case_unused_linspace_with_a_tensor_end_whole(jit):
    """An end that does not fit the dtype is refused, also if nothing reads the result."""

    @jit
    def f(x, end):
        torch.linspace(0, end, 3, dtype=torch.int32)
        return x + 1

    for end in (1.0, 2.0, 3.0, math.inf):
        yield attempt(f, torch.randn(3), torch.tensor(end))


def case_warn_always_repeats_a_warning(jit):
    """The warning about a condition of bytes, which comes once, then comes on every call."""
    f = jit(lambda x, condition: torch.where(condition, x, -x))
    condition = torch.tensor([1, 0, 1], dtype=torch.uint8)
    torch.where(condition, condition, condition)
    yield from thrice(f, condition)
    torch.set_warn_always(True)
    try:
        result = count_warnings(f, torch.randn(3), condition)
    finally:
        torch.set_warn_always(False)
    yield result


def case_rng_then_error_whole(jit):
    def f(x, i):
        y = F.dropout(x, 0.5)
        x.add_(1)
        z = y[i]
        x.add_(torch.rand(4))
        return z

    f = jit(f)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        x = torch.randn(4)
        yield attempt(f, x, torch.tensor([i])), x, torch.rand(1)


def case_error_then_write_whole(jit):
    def f(x, i, out):
        z = x.index_select(0, i)
        out.add_(1)
        return z

    f = jit(f)
    out = torch.zeros(2)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        yield attempt(f, torch.randn(4), torch.tensor([i]), out), out


def case_private_error_whole(jit):
    def f(x, i):
        y = x * 2
        try:
            y.index_add_(0, i, torch.ones(2))
        except Exception:
            y = y + 1
        return y

    f = jit(f)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        yield f(torch.randn(4), torch.tensor([0, i]))
