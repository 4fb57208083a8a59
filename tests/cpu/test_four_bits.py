"""Products with weights of four bits."""

import pytest
import torch
from replaying import assert_replays, description


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "group"), [(1, 64, 64, 32), (3, 256, 320, 128), (17, 192, 128, 64)]
)
def test_against_torchs_own(dtype, rows, depth, columns, group):
    def arguments():
        bits = torch.randint(16, (columns, depth), dtype=torch.int32)
        scales = torch.randn(depth // group, columns, 2) / depth
        return (
            torch.randn(rows, depth).to(dtype),
            torch._convert_weight_to_int4pack_for_cpu(bits, 1),
            scales.to(dtype),
        )

    def function(x, packed, scales):
        return torch._weight_int4pack_mm_for_cpu(x, packed, group, scales).tanh()

    close = 1e-5 if dtype == torch.float32 else 1e-2
    compiled = assert_replays(function, arguments, rtol=close, atol=close)
    assert "in 4 bits" in description(compiled)
