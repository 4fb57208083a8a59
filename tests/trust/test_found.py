"""Each fault that the databases or the generated programs have found, as a small test."""

import traceback

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, description, randn, steps


def test_batch_norm_gives_its_empty_statistics_in_evaluation():
    f = lambda x, w, mean, variance: torch.native_batch_norm(
        x, w, w, mean, variance.abs(), False, 0.5, 1e-5
    )
    assert "loop" in steps(assert_replays(f, randn((2, 1), 1, 1, 1)))


def test_the_slope_of_hardsigmoid_has_eagers_rounding():
    compiled = firesteel.compile(F.hardsigmoid)
    for _ in range(2):
        x = torch.rand(4, dtype=torch.float64, requires_grad=True)
        ours, eager = (torch.autograd.grad(f(x).sum(), x)[0] for f in (compiled, F.hardsigmoid))
        assert ours.equal(eager)
    assert firesteel.stats(compiled).replays == 1


def test_a_class_that_is_made_and_not_used_takes_no_new_path():
    def f(x, uses):
        class Local:
            scale = 3

        y = x + 1
        firesteel.graph_break()
        return y * Local.scale if uses else y

    compiled = firesteel.compile(f)
    for step in range(8):
        assert compiled(torch.tensor(step), step > 5) == (step + 1) * (3 if step > 5 else 1)
    assert firesteel.stats(compiled).replays == 5


def test_a_write_of_a_tensor_by_itself_has_no_backward():
    compiled = firesteel.compile(lambda x: (y := x + 1).mul_(y).sum())
    for _ in range(2):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            compiled(torch.randn(3, requires_grad=True)).backward()
    assert firesteel.stats(compiled).replays == 1


def test_a_view_shaped_like_a_tensor_that_requires_grad_can_be_written():
    compiled = firesteel.compile(lambda x, like: x.expand_as(like))
    for _ in range(2):
        like = torch.randn(3, requires_grad=True)
        assert compiled(torch.ones(3), like).mul_(like).requires_grad
    assert firesteel.stats(compiled).replays == 1


def test_an_empty_dict_pops_an_unhashable_key():
    assert_replays(lambda: {}.pop([], 1), list, fullgraph=False)


def test_a_generator_that_has_not_started_raises_at_its_def():
    def numbers():
        yield 1

    compiled = firesteel.compile(lambda: numbers().throw(KeyError))
    for _ in range(2):
        with pytest.raises(KeyError) as caught:
            compiled()
        assert traceback.extract_tb(caught.tb)[-1].line == "def numbers():"
    assert firesteel.stats(compiled).replays == 1


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tensors_at_odd_addresses(dtype, freeze):
    """safetensors maps such ones from files."""

    def odd(*shape):
        values = torch.randn(shape, dtype=dtype)
        memory = bytearray(values.nbytes + 2)
        tensor = torch.frombuffer(memory, dtype=dtype, offset=2).view(shape)
        tensor.view(torch.uint8).copy_(values.view(torch.uint8))
        return torch.nn.Parameter(tensor, requires_grad=False)

    def f(x, w, b, image, filters):
        products = F.linear(x, w, b), F.linear(x[:1], w, b), F.conv2d(image, filters, b[:4])
        attention = F.scaled_dot_product_attention(image, image, image)
        return *products, attention, F.layer_norm(x * b + 1, (40,), b, b), x.T.sum(0), x.mul_(2)

    compiled = firesteel.compile(f, freeze=freeze)
    for _ in range(2):
        arguments = odd(30, 40), odd(40, 40), odd(40), odd(1, 16, 8, 8), odd(4, 16, 3, 3)
        wanted = f(*[each.clone() for each in arguments])
        torch.testing.assert_close(compiled(*arguments), wanted, rtol=1e-4, atol=1e-4)
    assert firesteel.stats(compiled).replays == 1 and "loop" in steps(compiled)


def test_pivots_are_never_tried_as_zeros():
    """torch 2.11 would corrupt the heap. Later ones refuse, which would end the graph."""

    def f(matrix, right):
        factors, pivots, _ = torch.linalg.ldl_factor_ex(matrix @ matrix.T + torch.eye(5))
        return torch.linalg.ldl_solve(factors, pivots, right)

    compiled = assert_replays(
        f, lambda: (torch.randn(5, 5), torch.randn(5, 5)), rtol=1e-3, atol=1e-4
    )
    assert "exit: call" not in description(compiled)
