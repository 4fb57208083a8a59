"""Memory levels off and reference counts do not drift; threads and forks give eager's results."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import firesteel
import pytest
import torch
from torch import nn


class MallocInfo(ctypes.Structure):
    _fields_ = [(f"field_{index}", ctypes.c_size_t) for index in range(10)]


def bytes_in_use():
    gc.collect()
    library = ctypes.CDLL(None)
    if hasattr(library, "__sanitizer_get_current_allocated_bytes"):
        return library["__sanitizer_get_current_allocated_bytes"]()
    library.mallinfo2.restype = MallocInfo
    info = library.mallinfo2()
    # Mapped blocks, the heap, and Python's own small blocks at their least size.
    return info.field_4 + info.field_7 + 16 * sys.getallocatedblocks()


def growth(work, count, watched=()):
    """The bytes gained over the second half. Nothing may gain a reference."""
    for index in range(count // 2):
        work(index)
    before, references = bytes_in_use(), [sys.getrefcount(each) for each in watched]
    for index in range(count // 2, count):
        work(index)
    gained = bytes_in_use() - before
    assert [sys.getrefcount(each) for each in watched] == references
    return gained


LEVEL = 64 << 10


def test_the_measure_sees_a_leak():
    kept = []
    assert growth(lambda _: kept.append(torch.ones(1)), 2000) > LEVEL


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))


def test_100_000_replays():
    model, x, state = mlp(), torch.randn(2, 4), {"count": 0}

    @firesteel.compile(fullgraph=True)
    def f(x):
        state["count"] += 1
        state["last"] = {"y": model(x), "label": [x, str(state["count"])]}
        return state["last"]["y"].sum()

    work = lambda index: f(x).backward() if index % 10 == 0 else f(x)
    assert growth(work, 100_000, (x, model, state, model[0].weight, nn.Linear)) < LEVEL
    assert firesteel.stats(f).replays > 99_990


@pytest.mark.filterwarnings("ignore:.*stops compiling")
@pytest.mark.parametrize("paths", [4, 10_000], ids=["known paths", "always new"])
def test_10_000_side_exits(paths):
    table, x = {index: float(index) for index in range(paths)}, torch.ones(3)

    @firesteel.compile
    def f(x, key):
        y = x * 2 if x.sum() * (key % 2) > 0 else x + 1
        firesteel.graph_break()
        try:
            return y[torch.tensor([0, 5][table[key] == 3])] * getattr(x, f"name_{key}", 2)
        except IndexError:
            return y

    assert growth(lambda index: f(x, index % paths), 10_000, (x, table)) < LEVEL
    counts = firesteel.stats(f)
    assert (counts.replays if paths == 4 else counts.fallbacks) > 9_000, counts


def test_10_000_shapes():
    model = mlp()
    compiled = firesteel.compile(model, fullgraph=True)
    # Largest first, so that the buffers which are kept have their size from the start.
    work = lambda index: compiled(torch.ones(10_001 - index, 4)).sum().backward()
    assert growth(work, 10_000, (model, model[0].weight)) < 4 * LEVEL
    assert firesteel.stats(compiled).recordings <= 3


def test_1_000_models():
    x, alive = torch.randn(2, 4), weakref.WeakSet()

    def work(index):
        class Local(nn.Sequential):
            pass

        model = Local(*mlp())
        compiled = firesteel.compile(model, freeze=index % 2 == 0)
        for _ in range(2):
            compiled(x).sum().backward()
        assert firesteel.stats(compiled).replays == 1
        alive.update([model, compiled, Local])

    assert growth(work, 1000, (x, nn.Linear, nn.Linear.forward.__code__)) < 4 * LEVEL
    gc.collect()
    assert not alive


def test_eight_threads_record_and_replay_at_once():
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 8))

    def f(x, scale):
        y = model(x) * scale
        firesteel.graph_break()
        return y.tanh() if x[0, 0] > 0 else y.sin()

    compiled = firesteel.compile(f)

    def work(thread):
        generator = torch.Generator().manual_seed(thread)
        for call in range(60):
            if thread == 0 and call % 20 == 19:
                firesteel.reset()
            x = torch.randn((1, 7, 200)[(call + thread) % 3], 64, generator=generator)
            with torch.set_grad_enabled(thread % 2 == 0):
                sides = [[side(x, 1 + call % 4 / 2)] for side in (compiled, f)]
                for side in sides if thread % 2 == 0 else ():
                    side += torch.autograd.grad(side[0].mean(), model.parameters())
            torch.testing.assert_close(*sides, rtol=1e-3, atol=1e-4)
        return firesteel.stats(compiled).replays

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert max(pool.map(work, range(8))) > 0
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("warm_up", ["compiled(x)", "compiled(x[:9]), torch.ones(1 << 20).sum()"])
def test_a_fork_after_warm_up(warm_up):
    # Eager needs no second thread for `f`, so it would not mind that the child has lost them.
    script = f"""
import os, firesteel, torch
torch.set_num_threads(2)
f = lambda x: x.mul(2).add(1).mul(x).sub(3).relu().mul(x).add(x).neg().mul(3)
compiled, x = firesteel.compile(f, dynamic=True), torch.randn(30_000)
threads = len(os.listdir("/proc/self/task"))
for _ in range(3):
    {warm_up}
assert len(os.listdir("/proc/self/task")) > threads
if os.fork() == 0:
    is_right = compiled(x).allclose(f(x), atol=1e-3) and torch.ones(1 << 20).sum() == 1 << 20
    os._exit(0 if is_right and firesteel.stats(compiled).replays == 3 else 1)
assert os.wait()[1] == 0 and compiled(x).allclose(f(x), atol=1e-3)
"""
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as process:
        try:
            assert process.wait(120) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
