"""The kernels read and write tensors at any address."""

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import steps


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
