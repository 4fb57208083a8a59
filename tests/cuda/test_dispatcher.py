"""Tier 0, which CUDA gets by default. tests/cpp/targets_test.cpp has what needs a device."""

import functools
import types

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, description, randn, steps
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.cuda.serving import assert_like_eager, compile_for

leaves = lambda *shapes: lambda: [torch.randn(shape, requires_grad=True) for shape in shapes]


def dispatched(compiled):
    lines = map(str.split, description(compiled).splitlines())
    return [words[1].removeprefix("aten::") for words in lines if words[:1] == ["dispatch"]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("function", "backward"),
    [
        (F.gelu, "gelu_backward"),
        (lambda x: F.gelu(x, approximate="tanh"), "gelu_backward"),
        (F.silu, "silu_backward"),
        (torch.tanh, "tanh_backward"),
        (torch.sigmoid, "sigmoid_backward"),
        (lambda x: x.softmax(0), "_softmax_backward_data"),
        (lambda x: x.log_softmax(1), "_log_softmax_backward_data"),
        (lambda x: F.dropout(x, 0.5), "native_dropout_backward"),
    ],
)
def test_a_derivative_is_eagers_one_op(driver, function, backward, dtype):
    compiled = compile_for(0, whole := lambda x: function(x))
    arguments = lambda: [torch.randn(5, 6).to(dtype).requires_grad_()]
    assert "region of" in assert_like_eager(compiled, whole, arguments, rtol=0, atol=0)
    assert len(dispatched(compiled)) == 2 and backward in dispatched(compiled)


def test_second_derivatives(driver):
    function = lambda x: F.silu(F.gelu(x)).softmax(-1).tanh()
    compiled = compile_for(0, function)
    for _ in range(3):
        [x], sides = leaves((3, 4))(), []
        for side in (compiled, function):
            [slope] = torch.autograd.grad(side(x).square().sum(), x, create_graph=True)
            sides.append(torch.autograd.grad(slope.square().sum(), x))
        torch.testing.assert_close(*sides)
    assert firesteel.stats(compiled).replays == 2


@pytest.mark.parametrize("tier", [0, 1])
def test_attention_stays_torchs_kernel_and_norms_are_never_spelled_out(driver, tier):
    def block(x, weight):
        y = F.layer_norm(x @ weight, [8])
        return F.scaled_dot_product_attention(y, y, x, is_causal=True) * 2

    compiled = compile_for(tier, block)
    assert_like_eager(compiled, block, leaves((2, 2, 5, 8), (8, 8)), rtol=1e-4, atol=1e-4)
    assert "scaled_dot_product_attention," in dispatched(compiled)
    assert ("layer_norm," in dispatched(compiled)) == (tier == 0)
    assert "rsqrt" not in dispatched(compiled)


@pytest.mark.parametrize(
    ("owner", "flag"),
    [
        (torch.backends.cudnn, "enabled"),
        (torch.backends.cudnn, "benchmark"),
        (torch.backends.cudnn, "deterministic"),
        (torch.backends.cudnn, "allow_tf32"),
        (torch.backends.cuda.matmul, "allow_tf32"),
        (torch.backends.cuda.matmul, "allow_fp16_accumulation"),
        (torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
        (torch.backends.cuda.matmul, "allow_bf16_reduced_precision_reduction"),
    ],
)
def test_flags_are_guarded(driver, request, owner, flag):
    compiled = assert_replays(lambda x: x @ x, randn((3, 3)))
    request.addfinalizer(functools.partial(setattr, owner, flag, getattr(owner, flag)))
    setattr(owner, flag, not getattr(owner, flag))
    compiled(torch.randn(3, 3))
    [again] = firesteel.explain(compiled).rerecordings
    assert "torch.backends.cud" in again.guard and eval(again.guard) is False


def test_each_choice_of_attention_is_guarded(driver):
    compiled = firesteel.compile(lambda x: x * 2)
    others = [
        SDPBackend.EFFICIENT_ATTENTION,
        SDPBackend.CUDNN_ATTENTION,
        SDPBackend.FLASH_ATTENTION,
    ]
    for more in ([], *([each] for each in others)):
        with sdpa_kernel([SDPBackend.MATH, *more]):
            compiled(torch.ones(2)), compiled(torch.ones(2))
    assert firesteel.stats(compiled)[:2] == (4, 4)


def test_waiting_for_a_stream_is_a_real_call_in_its_place():
    order = []

    class Stream(torch.Stream):
        wait_stream = order.append

    def function(x, stream):
        y = x * 2
        stream.wait_stream(y)
        torch.Stream.synchronize(stream)
        return y + 1

    compiled, stream = firesteel.compile(function), Stream(device="cpu")
    for _ in range(3):
        result = compiled(x := torch.randn(3), stream)
    assert firesteel.stats(compiled).replays == 2 and firesteel.stats(compiled).residual_calls == 3
    torch.testing.assert_close([order[-1], result], [x * 2, x * 2 + 1])


def test_fullgraph_allows_what_autocast_and_optimizers_ask_of_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: types.SimpleNamespace(major=9)
    )

    def cast(x):
        with torch.autocast("cuda", torch.bfloat16):
            return x * torch.is_autocast_enabled("cuda")

    assert_replays(cast, randn(3))


@pytest.mark.skipif(not hasattr(torch.Stream, "is_capturing"), reason="this torch asks torch.cuda")
def test_fullgraph_allows_an_optimizer_to_ask_for_a_capture(monkeypatch):
    stream = torch.Stream(device="cpu")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda: stream)
    weight = torch.ones(3, requires_grad=True)
    weight.grad = torch.ones(3)
    step = firesteel.compile(torch.optim.AdamW([weight], foreach=True).step, fullgraph=True)
    for _ in range(5):
        step()
    assert firesteel.stats(step).replays >= 2 and "loop" in steps(step)
