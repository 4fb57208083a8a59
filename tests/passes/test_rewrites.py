"""What the passes drop, share, compute ahead and restate."""

import firesteel
import pytest
import torch
import torch.nn.functional as F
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


def test_a_result_that_is_a_view_of_views_takes_one_dispatch():
    function = lambda x: x.sin().view(2, 3, 4).permute(2, 0, 1).unsqueeze(0)
    compiled = assert_replays(function, randn((6, 4)))
    assert steps(compiled) == ["loop", "dispatch"]
    assert compiled(torch.ones(6, 4))._base.shape == (6, 4)


def test_einsum_is_a_product_with_a_derivative():
    def function(x, y):
        with torch.enable_grad():
            total = torch.einsum("bij,bkj->bik", x := (x * 1).requires_grad_(), y).sin().sum()
            return torch.autograd.grad(total, x)

    compiled = assert_replays(function, randn((2, 3, 4), (2, 5, 4)))
    assert steps(compiled).count("product") == 2 and "dispatch" not in steps(compiled)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "layer",
    [
        torch.tanh,
        torch.sigmoid,
        F.gelu,
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: x.softmax(-1),
        lambda x: x.log_softmax(-1),
        lambda x: F.layer_norm(x, [8]),
    ],
)
def test_the_ops_of_torchs_own_backward_are_fused_under_a_transform(layer, dtype):
    slopes = torch.vmap(torch.func.grad(lambda x, weight: (layer(x) * weight).sum()))
    tolerance = 1e-5 if dtype is torch.float32 else 3e-2
    compiled = assert_replays(
        slopes, lambda: torch.randn(2, 3, 4, 8).to(dtype).unbind(), rtol=tolerance, atol=tolerance
    )
    assert firesteel.stats(compiled).dispatched_ops == 0 < firesteel.stats(compiled).fused_ops


def test_the_backward_op_of_silu_is_a_loop():
    compiled = assert_replays(lambda g, x: torch.ops.aten.silu_backward(g, x), randn(40, 40))
    assert steps(compiled) == ["loop"]
