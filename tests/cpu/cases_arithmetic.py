"""Kernels agree with eager's where the arithmetic is delicate."""

import math

import torch
import torch.nn.functional as F
from torch import nn


def case_layer_norm_of_constant_rows_whole(jit):
    """A constant row normalizes to zeros."""
    f = jit(lambda x: F.layer_norm(x, (768,)))
    for _ in range(3):
        yield f((100 + torch.rand(8, 1)).expand(8, 768).contiguous())


def case_infinite_running_variance_whole(jit):
    """The update is a weighted sum, so infinity does not turn into NaN."""
    norm = nn.BatchNorm2d(2)
    norm.running_var.fill_(math.inf)
    f = jit(norm)
    for _ in range(3):
        yield f(torch.randn(2, 2, 8, 8)), norm.running_var


def case_batch_norm_of_zeros_without_epsilon_whole(jit):
    """Where the variance and epsilon are both zero, torch scales by zero."""
    f = jit(lambda x: torch.batch_norm(x, None, None, None, None, True, 0.1, 0.0, False))
    for _ in range(3):
        yield f(torch.zeros(2, 2, 8, 8))


def case_attention_with_dropout_and_a_blind_query_whole(jit):
    """A query whose scores are all minus infinity gets zeros, also without a mask."""
    f = jit(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, dropout_p=0.1))
    for _ in range(3):
        q, k, v = torch.rand(3, 1, 1, 4, 8)
        q[0, 0, 0, 0] = -math.inf
        yield f(q.requires_grad_(), k, v)


def case_tanh_stays_below_one_as_long_as_eagers(jit):
    """The log-derivative of a tanh squashing is finite up to 9."""
    f = jit(lambda x: (1 - x.tanh() ** 2).log())
    for _ in range(3):
        yield f(torch.linspace(8.0, 8.95, 96)).isinf().sum()


def case_deterministic_mode_repeats_its_bits(jit):
    """Under deterministic algorithms, equal calls give equal results."""
    torch.use_deterministic_algorithms(True)
    try:
        model = jit(nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0))
        x = torch.randn(9, 2, 64)
        first, second, third = model(x), model(x), model(x)
    finally:
        torch.use_deterministic_algorithms(False)
    yield torch.equal(first, second), torch.equal(second, third)
