"""Memory levels off and reference counts do not drift."""

import ctypes
import gc
import sys
import weakref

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
