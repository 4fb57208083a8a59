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


def test_custom_op_runs_on_every_call():
    calls = []

    @torch.library.custom_op("firesteel_tests::positives", mutates_args=())
    def positives(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return torch.from_numpy(x.numpy().clip(0))

    def f(x):
        return positives(x + 1) * torch.ops.firesteel_tests.positives(torch.ops.aten.sin.default(x))

    compiled = assert_replays(f, randn(6))
    assert firesteel.stats(compiled).residual_calls == 6 and len(calls) == 10
    breaks = firesteel.explain(compiled).breaks
    assert [each.kind for each in breaks] == ["residual"] * 2
    assert all("positives, whose kernel is Python" in each.reason for each in breaks)


def test_a_custom_function_is_inlined_where_it_needs_no_gradient():
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x)
            ctx.gain = gain
            return x * gain + ctx.needs_input_grad[0], x

        @staticmethod
        def backward(ctx, grad, _):
            return grad * 7, None

    def f(x):
        scaled, same = Pair.apply(x, 2)
        return scaled, same, same is x, same.requires_grad

    assert_replays(f, randn(3))
    with torch.no_grad():
        assert_replays(f, lambda: [torch.randn(3, requires_grad=True)])
    compiled = firesteel.compile(f)
    for x in (torch.ones(1), *[torch.ones(1, requires_grad=True) for _ in range(2)]):
        scaled = compiled(x)[0]
    scaled.backward()
    assert x.grad == 7


def test_a_factory_keeps_requires_grad():
    compiled = assert_replays(lambda x: torch.zeros(3, requires_grad=True) + x, randn(3))
    assert compiled(torch.ones(3)).requires_grad


def test_meta_tensors_go_through_the_dispatcher():
    compiled = firesteel.compile(lambda x: (x * 2 + 1).softmax(-1), fullgraph=True)
    assert all(compiled(torch.empty(3, 4, device="meta")).is_meta for _ in range(2))
    assert firesteel.stats(compiled).replays == 1
