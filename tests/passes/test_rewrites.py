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


def test_casts_and_sums_cross_a_reshape_to_join_a_loop():
    def folded(x, half):
        rows = x.sin().view(-1, 8)
        return rows.bfloat16(), rows.sum(0), half.float().view(2, 3, 8).cos()

    arguments = lambda: (torch.randn(2, 3, 8), torch.randn(6, 8).bfloat16())
    assert steps(assert_replays(folded, arguments)).count("loop") == 2


def test_a_reshape_that_is_written_is_not_crossed():
    def written(x):
        y = x.sin()
        rows = y.view(-1, 8)
        before = rows.double()
        y.add_(1)
        return before, rows.sum(0)

    assert_replays(written, randn((2, 3, 8)))


def test_ops_on_lists_become_a_loop_for_each_tensor():
    rates = iter(range(100))

    def step(a, b, c, d, rate):
        torch._foreach_mul_([a, b], [rate, 2 * rate])
        roots = torch._foreach_sqrt(torch._foreach_maximum([c, d], 0.5))
        torch._foreach_addcdiv_([a, b], [c, d], roots, [3, rate])

    # Both sides of a comparison get the same rate.
    arguments = lambda: (*randn(3, (2, 4), 3, (2, 4))(), 0.1 * (next(rates) // 2))
    compiled = assert_replays(step, arguments, warm_up=4)
    assert steps(compiled)[-2:] == ["loop", "loop"] and "dispatch" not in steps(compiled)


def test_lists_whose_tensors_meet_keep_their_order():
    def step(a, b):
        torch._foreach_mul_([a, b], 2)
        torch._foreach_add_([a, b], [b, a])
        torch._foreach_add_([a, a], 1)

    assert steps(assert_replays(step, randn(3, 3))).count("dispatch") == 2
