"""Corners of tensors, their errors and torch's own modules."""

import torch
import torch.nn.functional as F
from torch import nn


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def case_tensor_attr_whole(jit):
    f = jit(lambda x: x * getattr(x, "g", 1))
    for g in (None, 2, 3, None):
        for _ in range(3):
            x = torch.randn(3)
            if g:
                x.g = g
            yield f(x)


def case_view_write_two_graphs_whole(jit):
    def f(x):
        y = x * 2
        v = y[1:]
        if x.sum() > 0:
            v.add_(1)
        else:
            y.mul_(3)
        return y, v

    f = jit(f)
    for _ in range(12):
        yield f(torch.randn(4))


def case_rng_then_error_whole(jit):
    def f(x, i):
        y = F.dropout(x, 0.5)
        x.add_(1)
        z = y[i]
        x.add_(torch.rand(4))
        return z

    f = jit(f)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        x = torch.randn(4)
        yield attempt(f, x, torch.tensor([i])), x, torch.rand(1)


def case_error_then_write_whole(jit):
    def f(x, i, out):
        z = x.index_select(0, i)
        out.add_(1)
        return z

    f = jit(f)
    out = torch.zeros(2)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        yield attempt(f, torch.randn(4), torch.tensor([i]), out), out


def case_private_error_whole(jit):
    def f(x, i):
        y = x * 2
        try:
            y.index_add_(0, i, torch.ones(2))
        except Exception:
            y = y + 1
        return y

    f = jit(f)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        yield f(torch.randn(4), torch.tensor([0, i]))


def case_set_data_whole(jit):
    def f(x):
        y = x + 1
        x.data = torch.ones(2)
        z = x * 2
        x.resize_(1)
        return y, z, x + 1, x.shape

    yield from thrice(jit(f))


def case_writes_through_strided_views_whole(jit):
    def f(x):
        y = x.clone()
        y.as_strided((2,), (2,)).mul_(2)
        z = y.view(2, 2)
        z += z.t().clone()
        z.diagonal().zero_()
        return y

    yield from thrice(jit(f))


def case_view_dtype_whole(jit):
    yield from thrice(
        jit(
            lambda x: (
                (x * 2).view(torch.int32) * 1.0,
                (x > 0).view(torch.uint8) * 2.0,
                torch.view_as_real(torch.view_as_complex(x.view(2, 2)) * 2) + 1,
                (x * 1j).conj().imag * 2,
                x[:0] * 2,
                x[0] * 2,
                (x > 0) + (x < 0),
                (x > 0) * 1.5,
                x.double() * x,
                x.bfloat16() + x,
                x.int().float().add_(x.double()),
            )
        )
    )


def case_lazy_module(jit):
    m = jit(nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()))
    for _ in range(4):
        yield m(torch.randn(3, 4))


def case_parametrize_whole(jit):
    m = jit(
        nn.Sequential(
            nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
            nn.utils.spectral_norm(nn.Linear(4, 4)),
            nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)),
        )
    )
    with torch.no_grad():
        yield from thrice(m)


def case_packed_sequence(jit):
    lstm = nn.LSTM(2, 3)

    def f(x, n):
        p = nn.utils.rnn.pack_padded_sequence(x, n, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(lstm(p)[0])

    f = jit(f)
    for n in ([3, 1], [3, 1], [3, 1], [2, 2], [1, 3], [3, 1], [2, 3]):
        yield f(torch.randn(3, 2, 2), torch.tensor(n))


def case_encoder_mask_whole(jit):
    m = jit(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval())
    with torch.no_grad():
        for _ in range(4):
            yield m(
                torch.randn(2, 3, 8),
                src_key_padding_mask=torch.tensor([[0, 0, 1], [0, 0, 0]]).bool(),
            )


def case_decoder_causal_whole(jit):
    m = jit(nn.Transformer(8, 2, 1, 1, 16).eval())
    with torch.no_grad():
        for _ in range(4):
            yield m(
                torch.randn(3, 2, 8),
                torch.randn(3, 2, 8),
                tgt_mask=nn.Transformer.generate_square_subsequent_mask(3),
            )


@torch.library.custom_op("firesteel_cases::inc", mutates_args=["x"])
def inc(x: torch.Tensor) -> None:
    x.add_(1)


def case_mutating_custom_whole(jit):
    def f(x):
        y = x * 2
        a = y + 1
        torch.ops.firesteel_cases.inc(y)
        inc(y)
        return a, y + 1

    yield from thrice(jit(f))


def case_grad_mode_left_changed(jit):
    def f(x):
        torch.set_grad_enabled(False)
        return x + 1

    f = jit(f)
    for _ in range(3):
        f(torch.ones(1))
        yield torch.is_grad_enabled()
        torch.set_grad_enabled(True)


def case_swap_tensors_whole(jit):
    m = nn.Linear(4, 2)
    c = jit(m)
    with torch.no_grad():
        yield from thrice(c)
        torch.utils.swap_tensors(m.weight, nn.Parameter(torch.ones(2, 4)))
        yield from thrice(c)


def case_forward_patched_whole(jit):
    class M(nn.Module):
        def forward(self, x):
            return x + 1

    c = jit(M())
    yield from thrice(c)
    yield from thrice(c.forward)
    M.forward = lambda self, x: x * 3
    yield from thrice(c)
    yield from thrice(c.forward)


def case_changing_numbers_in_every_position_whole(jit):
    @jit
    def f(x, p):
        return (
            F.dropout(x, p),
            x.pow(p),
            x.add(x, alpha=p),
            torch.full((2,), p),
            x.clamp(p, 0.7),
            p / x,
            x.long() * p,
        )

    @jit
    def g(x, n):
        return x + n, x.add(1, alpha=n), x.to(torch.uint8) * n, x.roll(n), x.long() // n, x > n

    for p in (0.1, 0.2, 0.5, 1.0, 0.0, 2 / 3, 1.0, 0.3):
        yield f(torch.rand(4), p)
    for n in (3, 1, 2, 1, 300, -1, 0, 2**24 + 1, 2**62, 2**70, 5):
        yield attempt(g, torch.rand(4) * 3, n)


def case_distributions_and_inference_mode_whole(jit):
    @jit
    def f(x):
        with torch.inference_mode():
            return torch.distributions.Categorical(logits=x).sample()

    yield from thrice(f)
