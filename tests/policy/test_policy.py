import collections
import contextvars
import copy
import dataclasses
import functools
import inspect
import logging
import math
import os
import time

import firesteel
import numpy as np
import pytest
import torch
from replaying import assert_replays, randn
from torch import nn

VARIABLE = contextvars.ContextVar("variable", default=1)
QUIET = logging.getLogger("quiet")


@dataclasses.dataclass
class Config:
    sizes: list
    name: str = "config"


CONFIG = Config([1, {"a": 2}])


def through_context():
    token = VARIABLE.set(5)
    inside = VARIABLE.get()
    VARIABLE.reset(token)
    return inside + VARIABLE.get()


@functools.lru_cache
def cached(n):
    return n + 1


@pytest.mark.parametrize(
    "number",
    [
        lambda: math.sqrt(2) + len("a,b".split(",")),
        lambda: np.sqrt(16) + np.prod((2, 3)),
        lambda: torch.cuda.is_available() + torch.backends.mps.is_available(),
        lambda: torch.compiler.is_compiling() + torch.jit.is_tracing() + torch.jit.is_scripting(),
        lambda: torch.finfo(torch.get_default_dtype()).eps,
        lambda: torch.are_deterministic_algorithms_enabled() + torch.backends.cudnn.enabled,
        lambda: torch.distributed.is_available() and torch.distributed.is_initialized(),
        lambda: int(os.getenv("FIRESTEEL_UNSET", "3")) + ("PATH" in os.environ),
        lambda: isinstance({}, collections.abc.Mapping),
        lambda: len(dataclasses.fields(CONFIG)),
        lambda: copy.deepcopy(CONFIG).sizes[1]["a"],
        lambda: len(inspect.signature(through_context).parameters),
        lambda: len(inspect.signature(nn.Linear.forward).parameters),
        lambda: QUIET.debug("unseen") or 1,
        lambda: cached(2),
        through_context,
    ],
)
def test_needs_no_residual_call(number):
    number()
    compiled = assert_replays(lambda x: x * number(), randn(3))
    assert firesteel.stats(compiled).residual_calls == 0


@pytest.mark.filterwarnings("ignore:Can't initialize NVML")
def test_looking_for_gpus_as_lightning_has_torch_do(monkeypatch):
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    assert_replays(lambda x: x * torch.cuda.is_available(), randn(3))


def test_rank_and_world_size_are_guarded(tmp_path):
    def f(x):
        if not torch.distributed.is_initialized():
            return x
        return x + torch.distributed.get_rank() + torch.distributed.get_world_size()

    compiled = assert_replays(f, randn(3))
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        assert [compiled(torch.tensor(n)).item() for n in (1.0, 2.0)] == [2, 3]
    finally:
        torch.distributed.destroy_process_group()
    assert compiled(torch.tensor(1.0)).item() == 1
    assert firesteel.stats(compiled).replays >= 3


@pytest.mark.parametrize(
    "call",
    [
        time.time,
        lambda: np.random.rand(3),
        lambda: next(iter(torch.utils.data.DataLoader([1]))),
        lambda: torch.profiler.profile(),
        firesteel.graph_break,
    ],
)
def test_is_residual(call):
    def f(x):
        call()
        return x + 1

    assert (
        firesteel.stats(assert_replays(f, randn(3), fullgraph=False, warm_up=3)).residual_calls >= 5
    )
    with pytest.raises(firesteel.CaptureError):
        firesteel.compile(f, fullgraph=True)(torch.ones(3))


@pytest.mark.parametrize("what", ["function", "method", "instance", "class"])
def test_disable_after_warm_up(what):
    class Layer(nn.Module):
        def forward(self, x):
            return self.scale(x)

        def scale(self, x):
            return shift(x) * 2

    class Child(Layer):
        pass

    def shift(x):
        return x + 1

    layer = Child()
    compiled = assert_replays(lambda x: layer(x.sin()), randn(3), fullgraph=False)
    assert firesteel.stats(compiled).residual_calls == 0
    firesteel.disable(
        {"function": shift, "method": layer.scale, "instance": layer, "class": Layer}[what]
    )
    for x in torch.randn(3, 3):
        torch.testing.assert_close(compiled(x), (x.sin() + 1) * 2)
    assert firesteel.stats(compiled)[:4] == (4, 2, 0, 3)


def test_a_mark_is_for_one_closure():
    marked, plain = [lambda x, n=n: x + n for n in (1, 2)]
    firesteel.disable(marked)
    compiled = firesteel.compile(lambda x, function: function(x))
    for function, residual_calls in ((plain, 0), (marked, 1), (plain, 1), (marked, 2)):
        assert compiled(torch.zeros(()), function) == function(0)
        assert firesteel.stats(compiled).residual_calls == residual_calls


def test_torch_compiler_disable_is_honoured():
    hidden = torch.compiler.disable(lambda x: x + 1)
    compiled = assert_replays(lambda x: hidden(x * 2), randn(3), fullgraph=False)
    assert firesteel.stats(compiled).residual_calls == 3


def test_allow_in_graph():
    @firesteel.allow_in_graph
    def by_numpy(x):
        return torch.from_numpy(np.cumsum(x.numpy()))

    compiled = assert_replays(lambda x: by_numpy(x * 2) + 1, randn(3))
    assert firesteel.stats(compiled).residual_calls == 0


def test_assume_constant_result():
    calls = []

    @firesteel.assume_constant_result
    def table(n):
        calls.append(n)
        return torch.full((2,), time.time() * 0 + n)

    compiled = firesteel.compile(lambda x, n: x + table(n), fullgraph=True)
    assert [compiled(torch.tensor(x), n)[0] for x, n in ((1.0, 2), (2.0, 2), (3.0, 5))] == [3, 4, 8]
    assert calls == [2, 5]


def test_forbid_in_graph():
    forbidden = firesteel.forbid_in_graph(lambda x: x)
    compiled = firesteel.compile(lambda x, reach: forbidden(x) if reach else x)
    assert compiled(1, False) == forbidden(1)
    for _ in range(2):
        with pytest.raises(firesteel.CaptureError, match="test_policy.py.*is forbidden"):
            compiled(1, True)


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
