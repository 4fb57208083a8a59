"""A `score_mod` and a `mask_mod` inside the attention kernel."""

import firesteel
import pytest
import torch
from replaying import assert_replays, steps
from torch.nn.attention import flex_attention as flex

SLOPES, TABLE = torch.rand(4), torch.randn(300)
DOCUMENTS = torch.arange(150) // 40
SCORES = {
    "none": None,
    "capped": lambda score, b, h, q, k: 20 * torch.tanh(score / 20),
    "sloped": lambda score, b, h, q, k: score + SLOPES[h] * (k - q),
    "looked up": lambda score, b, h, q, k: torch.where(
        score > 0, score + TABLE[q - k + 150], score
    ),
}
MASKS = {
    "none": None,
    "window": lambda b, h, q, k: (q >= k) & (q - k < 20),
    "prefix and window": lambda b, h, q, k: (k < 5) | ((q - k).abs() < 9),
    "documents, some empty": lambda b, h, q, k: (DOCUMENTS[q] == DOCUMENTS[k]) & (q > 80 + h),
}


@pytest.fixture(autouse=True)
def without_dynamo(monkeypatch):
    """Eager computes the same, but would trace each function first."""
    monkeypatch.setattr(flex, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)


def attention(score, mask):
    blocks = mask and flex.create_block_mask(mask, 2, 4, 150, 150, device="cpu")
    return lambda *qkv: flex.flex_attention(*qkv, score, blocks, enable_gqa=True)


def operands(dtype=torch.float32):
    return [torch.randn(2, 150, heads, 24).to(dtype).transpose(1, 2) for heads in (4, 2, 2)]


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("mask", MASKS)
def test_it_is_one_kernel(score, mask):
    compiled = assert_replays(attention(SCORES[score], MASKS[mask]), operands, rtol=1e-4, atol=1e-4)
    assert steps(compiled).count("attention") == 1 and "product" not in steps(compiled)


def test_half_precision():
    function = attention(SCORES["capped"], MASKS["window"])
    compiled = assert_replays(function, lambda: operands(torch.bfloat16), rtol=2e-2, atol=2e-2)
    assert "attention" in steps(compiled)


def test_blocks_that_are_masked_are_never_read():
    compiled = firesteel.compile(attention(None, lambda b, h, q, k: k < 64))
    compiled(*operands())
    query, key, value = operands()
    value[:, :, 64:] = torch.nan
    assert compiled(query, key, value).isfinite().all() and firesteel.stats(compiled).replays == 1


def test_a_function_that_is_not_elementwise_is_left_to_torch():
    rows = torch.randn(4, 3)
    function = attention(lambda score, b, h, q, k: score * rows[h].sum(), None)
    compiled = assert_replays(function, operands, fullgraph=False)
    assert "attention" not in steps(compiled)
