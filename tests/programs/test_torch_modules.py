import firesteel
import pytest
import torch
from replaying import assert_replays, randn
from torch import nn

SEQUENCE = (2, 5, 8)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: nn.RNN(8, 4, 2), 1),
        (lambda: nn.LSTM(8, 4, 2, dropout=0.3, bidirectional=True), 1),
        (lambda: nn.GRU(8, 4, batch_first=True), 1),
        (lambda: nn.MultiheadAttention(8, 2), 3),
        (lambda: nn.MultiheadAttention(8, 2, batch_first=True), 3),
        (encoder, 1),
        (lambda: nn.Transformer(8, 2, 1, 1, 16, batch_first=True), 2),
    ],
)
def test_is_captured_whole(make, inputs, training):
    with torch.set_grad_enabled(training):
        compiled = assert_replays(make().train(training), randn(*[SEQUENCE] * inputs), **CLOSE)
    assert firesteel.stats(compiled).residual_calls == 0


def test_forward_hooks_are_captured():
    model, seen = nn.Linear(3, 3), []
    model.register_forward_pre_hook(
        lambda _, args, kwargs: ((args[0] * 2,), kwargs), with_kwargs=True
    )
    model.register_forward_hook(lambda _, args, output: seen.append(output), always_call=True)
    assert_replays(model, randn(3))
    assert len(seen) == 5
