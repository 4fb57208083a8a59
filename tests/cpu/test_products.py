"""Matrix products and attention run on our kernels, and give eager's results."""

import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, randn, steps

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.mark.parametrize("m", [1, 2, 7, 20, 21, 131])
@pytest.mark.parametrize(("k", "n"), [(1, 1), (5, 3), (64, 64), (300, 70), (17, 200)])
def test_products(m, k, n):
    def f(x, w, b, v):
        return F.linear(x, w, b), torch.addmm(b, x, v), x.t().contiguous().t() @ v, x[None] @ w.t()

    compiled = assert_replays(f, randn((m, k), (n, k), n, (k, n)), **CLOSE)
    assert steps(compiled).count("product") == 4


@pytest.mark.parametrize("m", [1, 3, 7, 23])
@pytest.mark.parametrize(("k", "n"), [(1, 1), (5, 3), (300, 70), (17, 200)])
def test_products_in_float64(m, k, n):
    def f(x, w, b, v):
        return F.linear(x, w, b).tanh(), x.t().contiguous().t() @ v, torch.stack([x, -x]) @ w.t()

    arguments = lambda: [torch.randn(s, dtype=torch.float64) for s in ((m, k), (n, k), n, (k, n))]
    compiled = assert_replays(f, arguments, rtol=1e-12, atol=1e-12)
    # A thin product that is not along its operands is left to torch.
    assert steps(compiled).count("product") == (2 if m <= 3 < n else 3)


def test_batched_products_broadcast():
    compiled = assert_replays(lambda a, b: a @ b.mT, randn((3, 1, 9, 20), (4, 30, 20)), **CLOSE)
    assert steps(compiled) == ["product"]


@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (7, 7), (200, 400)])
@pytest.mark.parametrize("masking", ["none", "causal", "bool", "float"])
def test_attention(queries, keys, masking):
    def f(q, k, v, noise):
        mask = {"bool": noise > 0.5, "float": noise}.get(masking)
        q, causal = q.transpose(1, 2), masking == "causal"
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)

    shapes = (2, queries, 4, 24), (2, 2, keys, 24), (2, 2, keys, 24), (2, 1, queries, keys)
    assert "attention" in steps(assert_replays(f, randn(*shapes), **CLOSE))


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_the_fast_paths_of_torch_run_on_our_kernels(norm_first, activation):
    layer = torch.nn.TransformerEncoderLayer(
        16, 2, 32, activation=activation, batch_first=True, norm_first=norm_first
    ).eval()

    def function(x):
        return layer(layer.self_attn(x, x, x, need_weights=False)[0])

    with torch.no_grad():
        compiled = assert_replays(function, randn((3, 5, 16)))
    assert steps(compiled).count("attention") == 2
    assert "dispatch" not in steps(compiled)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 3, 15])
def test_weights_in_bytes_are_read_as_they_lie(rows, dtype):
    def f(x, codes):
        return x @ codes.t().to(dtype)

    def arguments():
        codes = torch.randint(-128, 128, (37, 83), dtype=torch.int8)
        return [torch.randn(rows, 83).to(dtype), codes]

    tolerance = 1e-3 if dtype is torch.float32 else 2e-2
    assert steps(assert_replays(f, arguments, rtol=tolerance, atol=tolerance)) == ["product"]


@pytest.mark.parametrize("size", [1, 1e-30, 1e33])
def test_bytes_are_widened_exactly_at_any_size_of_the_other_operand(size):
    arguments = lambda: (torch.rand(2, 77) * size, torch.randint(-128, 128, (19, 77)).char())
    function = lambda x, weight: x @ weight.t().to(x.dtype)
    compiled = assert_replays(function, arguments, rtol=1e-5, atol=1e-3 * size)
    assert steps(compiled) == ["product"]
