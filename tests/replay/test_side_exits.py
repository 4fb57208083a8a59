"""Steady state, limits, frames and interrupts."""

import contextlib
import io
import os
import random
import signal
import threading
import traceback
import types
import warnings

import firesteel
import pytest
import torch
import torch.nn.functional as F

TABLE = torch.randn(200, 3)


def flips(x, n):
    return x.sin() if x.sum() > 0 else x.cos()


def counts(x, n, state=types.SimpleNamespace(step=0)):
    state.step = n
    state.step += 1
    return x * state.step


@pytest.mark.parametrize(
    "function",
    [
        counts,
        flips,
        lambda x, n: x * (1 / (n + 1)) + 0.99**n,
        lambda x, n: F.leaky_relu(x, n / 200).clamp(max=n / 100),
        lambda x, n: x + TABLE[n],
        lambda x, n: (x + 1, f"step {n}", {"n": n}),
        lambda x, n: x * x.max().item(),
        lambda x, n: x * sum(x.tolist()),
        lambda x, n: flips(x, n) * n if n % 2 else -x,
    ],
)
def test_steady_state(function):
    compiled = firesteel.compile(function, fullgraph=True)
    for n in range(200):
        x = torch.randn(3)
        got, expected = compiled(x, n), function(x, n)
        if isinstance(got, tuple):
            assert got[1:] == expected[1:]
            got, expected = got[0], expected[0]
        torch.testing.assert_close(got, expected)
    assert firesteel.stats(compiled).recordings <= 5


def selects(x):
    picked = x[x > 0]
    if len(picked) == 0:
        return x
    weights = torch.ones(picked.shape[0]) / picked.numel()
    return x * ((picked * 2).softmax(0) + weights).cumsum(0).mean() + 1


def routes(x):
    (rows,) = torch.where(x > 0.5)
    return torch.zeros_like(x).index_add_(0, rows, x[rows].exp()).tanh()


def distinct(x):
    values, counts = (x * 20).long().unique(return_counts=True)
    return (values * counts).float()


@pytest.mark.parametrize("function", [selects, routes, distinct, lambda x: x[: x.argmax()] * 2 + 1])
def test_data_dependent_sizes_reach_steady_state(function):
    compiled = firesteel.compile(function, fullgraph=True)
    for x in torch.randn(200, 300):
        torch.testing.assert_close(compiled(x), function(x))
    assert firesteel.stats(compiled).recordings <= 5


def test_python_random_and_a_growing_log_reach_steady_state():
    log = []

    @firesteel.compile
    def f(x):
        log.append(x + len(log))
        return -x if random.random() < 0.5 else x

    for _ in range(200):
        f(torch.zeros(()))
    assert [int(entry) for entry in log] == list(range(200))
    assert firesteel.stats(f).recordings <= 5


def test_a_changing_number_stays_an_input_across_exits():
    @firesteel.compile
    def f(x, n):
        for _ in range(3):
            x = (x + n) * random.random() - x.sum().item()
        return x

    for n in range(20):
        f(torch.randn(3), n)
    assert firesteel.stats(f)[:2] == (18, 2)


def test_branches_join_again():
    @firesteel.compile(fullgraph=True)
    def f(flags):
        total = torch.zeros(())
        for flag in flags:
            total = total * 2 + 1 if flag else total * 2
        return total

    for n in (0, 255, *range(256)):
        assert f(torch.tensor([int(bit) for bit in f"{n:08b}"])) == n
    assert firesteel.stats(f).recordings == 2


def test_a_long_loop_with_a_residual_call_becomes_a_cycle():
    @firesteel.compile
    def f(x):
        seen = []
        for i in range(20_000):
            print(i)
            seen.append(i)
            x = x + i
        return x, seen

    for start in (0, 1, 2):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            total, seen = f(torch.tensor(start))
        assert total == start + sum(range(20_000))
        assert seen == list(map(int, printed.getvalue().split())) == list(range(20_000))
    assert firesteel.stats(f).replays >= 1


def test_giving_up_in_mid_call_finishes_the_open_frames():
    log = []

    def spin(n):
        try:
            raise KeyError("held")
        except KeyError:
            total = 0
            for i in range(n):
                total += i
            log.append(total)
            raise

    def rows(x):
        try:
            spin(1_500_000)
        except KeyError as error:
            yield x * len(error.args[0])

    compiled = firesteel.compile(lambda x: [row + 1 for row in rows(x + 1)])
    with pytest.warns(RuntimeWarning, match="stops compiling") as caught:
        assert [compiled(torch.tensor(n))[0] for n in (1, 2)] == [9, 13]
    assert len(caught) == 1 and log == [sum(range(1_500_000))] * 2
    assert firesteel.stats(compiled)[:3] == (0, 1, 1)


def test_too_many_paths_fall_back_and_old_ones_still_replay():
    compiled = firesteel.compile(lambda x, name: x + getattr(types.SimpleNamespace(), name, 1))
    with pytest.warns(RuntimeWarning, match="too many different paths"):
        assert all(compiled(torch.tensor(n), f"n{n}") == n + 1 for n in [*range(140), 3])
    assert firesteel.stats(compiled)[:3] == (1, 128, 12)


def test_an_op_that_starts_raising_has_eagers_traceback():
    def pick(x, index):
        return x.index_select(0, index)

    def f(x, index):
        return pick(x + 1, index)

    compiled, seen = firesteel.compile(f), []
    for _ in range(2):
        compiled(torch.ones(2), torch.tensor([1]))
    for side in (f, compiled, compiled):
        with pytest.raises(IndexError) as caught:
            side(torch.ones(2), torch.tensor([5]))
        seen.append([(entry.name, entry.lineno) for entry in traceback.extract_tb(caught.tb)])
    assert seen[0] == seen[1] == seen[2]
    assert firesteel.stats(compiled).replays == 2


@pytest.mark.parametrize("warns", [torch.var, torch.tensor])
def test_a_warning_of_an_op_names_the_users_line(warns):
    def f(x):
        return warns(x)

    compiled = firesteel.compile(f)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            compiled(torch.ones(1))
    assert [(w.filename, w.lineno) for w in caught] == [
        (__file__, f.__code__.co_firstlineno + 1)
    ] * 3


def interrupt_soon():
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    return timer


def test_ctrl_c_interrupts_the_interpreter():
    log = []

    @firesteel.compile
    def f(x):
        try:
            while True:
                x = x @ x
        finally:
            log.append("cleanup")

    timer = interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        f(torch.eye(200))
    timer.join()
    assert log == ["cleanup"]


def test_ctrl_c_interrupts_a_long_replay():
    log = []

    @firesteel.compile(fullgraph=True)
    def f(x, progress):
        try:
            for _ in range(1000):
                x = x @ x * progress.add_(1).sign().expand(400, 400).flip(0)
        finally:
            log.append("cleanup")
        return x

    f(torch.eye(400), torch.zeros(1))
    progress = torch.zeros(1)
    timer = interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        f(torch.eye(400), progress)
    timer.join()
    assert 0 < progress < 1000 and log == ["cleanup"] * 2
    assert torch.equal(f(torch.eye(400), progress), torch.eye(400))
    assert firesteel.stats(f).replays == 1


def test_a_class_that_is_made_and_not_used_takes_no_new_path():
    def f(x, uses):
        class Local:
            scale = 3

        y = x + 1
        firesteel.graph_break()
        return y * Local.scale if uses else y

    compiled = firesteel.compile(f)
    for step in range(8):
        assert compiled(torch.tensor(step), step > 5) == (step + 1) * (3 if step > 5 else 1)
    assert firesteel.stats(compiled).replays == 5
