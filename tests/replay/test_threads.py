"""Threads and forks give eager's results."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import firesteel
import pytest
import torch
from torch import nn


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
