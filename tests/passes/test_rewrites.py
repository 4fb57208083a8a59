"""What the passes drop, share, compute ahead and restate."""

import torch
from replaying import assert_replays, description, randn, steps


def test_unused_work_and_parameters_are_left_out():
    model = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.Linear(4, 5)])
    with torch.no_grad():
        compiled = assert_replays(lambda x: (x.exp(), model[0](x))[1], randn(4))
    assert steps(compiled) == ["product"] and "[5, 4]" not in description(compiled)


def test_repeated_work_is_done_once_unless_it_could_show():
    def function(x, weight):
        return (x @ weight).sin() + (x @ weight).cos(), x * 2, x * 2

    compiled = assert_replays(function, randn((4, 4), (4, 4)))
    assert steps(compiled).count("product") == 1
    _, first, second = compiled(torch.ones(4, 4), torch.ones(4, 4))
    assert first.data_ptr() != second.data_ptr()


def test_masks_and_tables_are_computed_once_unless_they_escape():
    def function(x):
        positions = torch.arange(8)
        return x.masked_fill(positions[:, None] < positions, 0) + torch.eye(8)

    assert steps(assert_replays(function, randn((8, 8)))) == ["loop"]
    escaping = assert_replays(lambda x: (torch.arange(3), x + 1), randn(3))
    escaping(torch.ones(3))[0].zero_()
    assert escaping(torch.ones(3))[0].tolist() == [0, 1, 2]


def test_batch_norm_gives_its_empty_statistics_in_evaluation():
    f = lambda x, w, mean, variance: torch.native_batch_norm(
        x, w, w, mean, variance.abs(), False, 0.5, 1e-5
    )
    assert "loop" in steps(assert_replays(f, randn((2, 1), 1, 1, 1)))
