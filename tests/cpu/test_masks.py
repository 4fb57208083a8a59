"""Dropout's masks are eager's, bit for bit, wherever in its state the generator stands."""

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import description


def draws_by_the_twister():
    """With MKL, torch may seed another generator instead."""
    torch.manual_seed(0)
    mask = torch.empty(1000, dtype=torch.bool).bernoulli_(0.7)
    torch.manual_seed(0)
    return mask.equal(torch.rand(1000, dtype=torch.float64) < 0.7)


@pytest.mark.parametrize("dropped", [1e-9, 0.1, 0.5, 0.999])
@pytest.mark.parametrize("shape", [(312, 1), (313, 1), (7, 1000)])
def test_the_mask_and_the_state_after_it(dropped, shape):
    function = lambda x: F.dropout(x.T, dropped)
    compiled, x = firesteel.compile(function, fullgraph=True), torch.ones(shape, requires_grad=True)
    for drawn in (0, 0, 1, 2, 622, 623, 624, 625):
        outcomes = []
        for side in (compiled, function):
            torch.manual_seed(drawn)
            for _ in range(drawn):
                torch.rand(1)
            outcomes.append((side(x), torch.get_rng_state()))
        torch.testing.assert_close(*outcomes, rtol=1e-6, atol=0)
    assert firesteel.stats(compiled).replays == 7
    assert ("draw_mask_" in description(compiled)) == draws_by_the_twister()
