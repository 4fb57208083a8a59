"""The real compiler, on a kernel of each arrangement. `make test-cuda` gives it all of them."""

import re

import pytest
import torch
import torch.nn.functional as F
from firesteel import _native
from replaying import randn

from tests.cuda import nvrtc
from tests.cuda.serving import assert_like_eager, compile_for


def sources_for(function, arguments):
    assert_like_eager(compile_for(1, function), function, arguments, rtol=5e-2, atol=5e-2)
    return [source for source, _ in _native.cuda_kernels()]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_nothing_spills(driver, dtype):
    def block(table, rows, weight, long):
        y = F.gelu(F.layer_norm(F.embedding(rows, table), [64], weight))
        return y, long.log_softmax(-1), long.sum()

    def arguments():
        table, weight, long = (
            each.to(dtype).requires_grad_() for each in randn((9, 64), 64, (4, 9000))()
        )
        return table, torch.randint(9, (40,)), weight, long

    sources_for(lambda *parts: torch.cat(parts), randn((9, 64), (1, 64)))
    sources = sources_for(block, arguments)
    for part in (
        "job_of_block(p.at);\n  if",
        "finish(job",
        "down_block(s",
        "unroll 2",
        "checked(v",
    ):
        assert any(part in source for source in sources), part
    spilling, _ = nvrtc.check(sources)
    assert not spilling, spilling[0]


def test_packs_are_single_instructions_and_products_are_not_contracted(driver):
    [source] = sources_for(lambda x, y: x * y + x, lambda: torch.randn(2, 64).bfloat16().unbind())
    _, ptx, _ = nvrtc.compile_for(90, source)
    moves = re.findall(r"(ld|st)\.global\.(?:nc\.)?v(\d)\.[a-z](\d+)", ptx)
    assert [(kind, int(count) * int(bits)) for kind, count, bits in moves] == [
        ("ld", 128),
        ("ld", 128),
        ("st", 128),
    ]
    assert "cvt.rn.bf16.f32" in ptx and "fma." not in ptx and ".local" not in ptx


def test_a_spill_would_show():
    source = """extern "C" __global__ void __launch_bounds__(1024, 2) k(volatile float* x) {
      float v[99];
      _Pragma("unroll") for (int i = 0; i < 99; ++i) v[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 99; ++i) x[i] = v[98 - i];
    }"""
    assert len(nvrtc.check([source])[0]) == 2


def test_our_own_way_to_nvrtc(switch_on, tmp_path):
    """The stand-in cannot load what the real one gives, so the kernel is then retired."""
    switch_on(nvrtc=nvrtc.library()._name)
    function = lambda x: x.sin() * 2
    assert_like_eager(compile_for(1, function), function, randn(8))
    [(_, reason)], [file] = _native.cuda_kernels(), tmp_path.iterdir()
    assert reason.startswith("cuModuleLoadData failed")
    assert file.read_bytes().partition(b"\n")[2].startswith(b"\x7fELF")
