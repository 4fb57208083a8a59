"""Ops that the recorder must not try on data that it makes up."""

import torch
from replaying import assert_replays, description


def test_pivots_are_never_tried_as_zeros():
    """torch 2.11 would corrupt the heap. Later ones refuse, which would end the graph."""

    def f(matrix, right):
        factors, pivots, _ = torch.linalg.ldl_factor_ex(matrix @ matrix.T + torch.eye(5))
        return torch.linalg.ldl_solve(factors, pivots, right)

    compiled = assert_replays(
        f, lambda: (torch.randn(5, 5), torch.randn(5, 5)), rtol=1e-3, atol=1e-4
    )
    assert "exit: call" not in description(compiled)
