"""torch's own modules and distributions, unmodified."""

import torch
from torch import nn


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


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


def case_distributions_and_inference_mode_whole(jit):
    @jit
    def f(x):
        with torch.inference_mode():
            return torch.distributions.Categorical(logits=x).sample()

    yield from thrice(f)
