"""Rows of a table, picked and added to."""

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, assert_trains, steps

PICKS = {
    "index": lambda table, numbers: table[numbers],
    "index_select": lambda table, numbers: table.index_select(0, numbers),
    "embedding": lambda table, numbers: F.embedding(numbers, table, padding_idx=2),
    "index_add": lambda table, numbers: table.index_add(0, numbers, table[numbers.flip(0)]),
}


@pytest.mark.parametrize("name", PICKS)
@pytest.mark.parametrize(("rows", "count", "width"), [(5, 9, 3), (300, 2000, 70)])
def test_rows_and_their_gradients(name, rows, count, width):
    lowest = -rows if name == "index" else 0
    compiled = assert_trains(
        lambda *arguments: PICKS[name](*arguments).sin(),
        lambda: (torch.randn(rows, width), torch.randint(lowest, rows, (count,))),
        rtol=1e-4,
        atol=1e-4,
    )
    assert steps(compiled).count("rows") == (4 if name == "index_add" else 2)


@pytest.mark.parametrize("name", PICKS)
@pytest.mark.parametrize("number", [5, -1, -6])
@pytest.mark.parametrize("after_a_write", [False, True])
def test_a_bad_number_raises_eagers_error(name, number, after_a_write):
    def function(table, numbers):
        return PICKS[name](table.add_(1) if after_a_write else table, numbers) * 2

    compiled = assert_replays(function, lambda: (torch.randn(5, 8), torch.randint(5, (3,))))
    assert "rows" in steps(compiled)
    outcomes = []
    for side in (compiled, function):
        table = torch.zeros(5, 8)
        try:
            outcome = side(table, torch.tensor([1, number, 0])).tolist()
        except (IndexError, RuntimeError) as error:
            outcome = repr(error)
        outcomes.append((outcome, table.tolist()))
    assert outcomes[0] == outcomes[1]
    assert firesteel.stats(compiled).fallbacks == 0
