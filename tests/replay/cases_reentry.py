"""A compiled function is entered while it runs: by a thread, by another one or by itself."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch


def thrice(function, *args):
    for _ in range(3):
        yield function(torch.randn(3), *args)


def case_four_threads_whole(jit):
    """Threads that share a compiled function keep their own values and grad modes."""
    weight, start = torch.randn(3, requires_grad=True), threading.Barrier(4, timeout=60)
    inputs = torch.randn(4, 30, 3)

    @jit
    def f(x, gain):
        y = x * weight * gain
        return y.sin() if y.sum() > 0 else y.cos()

    def work(index):
        start.wait()
        with torch.set_grad_enabled(index % 2 == 0):
            return [f(x, index + 1) for x in inputs[index]]

    with ThreadPoolExecutor(4) as pool:
        yield list(pool.map(work, range(4)))


def case_threads_meet_inside_the_call(jit):
    """Four threads can be inside one compiled function at once, and no append is lost."""
    inputs, meet, log = torch.randn(4, 5, 3), threading.Barrier(4, timeout=30), []

    @jit
    def f(x, index):
        y = x * 2
        log.append(index)
        meet.wait()
        return y + x

    with ThreadPoolExecutor(4) as pool:
        yield list(pool.map(lambda index: [f(x, index) for x in inputs[index]], range(4)))
    yield sorted(log)


def case_compiled_calls_compiled_whole(jit):
    """Compiled functions nest, and an inner one's state counts for the outer one."""
    state = {"gain": 2}
    inner = jit(lambda x: x * state["gain"])
    outer = jit(jit(lambda x: inner(x) + inner(x.sin())))
    for gain in (2, 3, 2):
        state["gain"] = gain
        yield from thrice(outer)
        yield from thrice(inner)


def case_recursion_through_the_wrapper_whole(jit):
    """Recursive calls through the wrapper keep their own intermediate values."""

    @jit
    def f(x, depth):
        y = x.sin()
        return y if depth <= 0 else f(y, depth - 1) + y * f(x + 1, depth - 2)

    for depth in (3, 0, 4, 3):
        yield from thrice(f, depth)
