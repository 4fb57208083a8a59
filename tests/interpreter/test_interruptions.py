"""Other threads, signals and failed allocations, at places that the test chooses."""

import contextlib
import itertools
import signal
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import firesteel
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from firesteel import _native
from replaying import description


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def slow(x, steps=6):
    for _ in range(steps):
        x = (x @ x).tanh()
    return x


class Counts:
    __slots__ = ("slot", "__dict__")

    def __init__(self):
        self.slot = self.attribute = 0
        self.items, self.log = [0], []


def update(counts):
    counts.slot += 1
    counts.attribute += 1
    counts.items[0] += 1
    counts.log.append(len(counts.log))


@pytest.mark.parametrize("warm_up", [0, 4])
@pytest.mark.parametrize("place", ["first", "between", "last"])
def test_no_update_is_lost(place, warm_up):
    def f(counts, x):
        was_used = counts.attribute > 0
        for turn in ("first", "between", "last"):
            if turn == place:
                update(counts)
            if turn != "last":
                x = slow(x)
        return x, was_used

    compiled, counts, x = firesteel.compile(f), Counts(), torch.randn(128, 128)
    for _ in range(warm_up):
        compiled(counts, x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: compiled(counts, x), range(100 - warm_up)))
    assert (counts.slot, counts.attribute, counts.items) == (100, 100, [100])
    assert counts.log == list(range(100))
    assert firesteel.stats(compiled).replays > 50


@pytest.mark.parametrize("warm_up", [0, 4])
def test_no_update_that_a_direct_call_makes_is_lost(warm_up):
    class Totals:
        calls = 0

    by_key, jobs, taken = dict.fromkeys(range(5), 0), list(range(50)), []

    def f(x, key):
        x = slow(x)
        Totals.calls += 1
        x = slow(x)
        by_key[key] += 1
        x = slow(x)
        if jobs:
            taken.append(jobs.pop())
        return x

    compiled, x = firesteel.compile(f), torch.randn(128, 128)
    for key in range(warm_up):
        compiled(x, key)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: compiled(x, turn % 5), range(warm_up, 100)))
    assert (Totals.calls, set(by_key.values()), sorted(taken)) == (100, {20}, list(range(50)))
    assert firesteel.stats(compiled).replays > 50


def test_other_threads_run_during_the_graph_of_a_call_that_counts():
    def f(counts, x):
        x = slow(x, 300)
        counts.attribute += 1
        return x

    compiled, counts, x = firesteel.compile(f), Counts(), torch.randn(256, 256)
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(counts.attribute)

    thread = threading.Thread(target=tick)
    thread.start()
    for _ in range(6):
        replays = firesteel.stats(compiled).replays
        compiled(counts, x)
    done.set()
    thread.join()
    assert firesteel.stats(compiled).replays == replays + 1 and ticks.count(5) > 2


def test_a_write_that_depends_on_no_read_ends_no_graph():
    def f(cache, log, x):
        for i in range(len(cache)):
            x = slow(x)
            cache[i] = x
            log.append(i)

    with ThreadPoolExecutor(1) as pool:
        compiled = pool.submit(warmed, f, [None] * 3, [], torch.randn(128, 128)).result()
    assert description(compiled).count("graph(") == firesteel.stats(compiled).recordings


@contextlib.contextmanager
def ringing(handler):
    # By the processor's time, which a busy machine does not stretch.
    previous = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def time_out(*_):
    raise TimeoutError


def warmed(function, *arguments):
    compiled = firesteel.compile(function)
    for _ in range(3):
        compiled(*arguments)
    assert firesteel.stats(compiled).replays > 0
    return compiled


STEPS = 400


@pytest.mark.parametrize("draws", [False, True])
def test_a_signal_reaches_its_handler_with_the_progress_made(draws):
    def f(x):
        x, turns = F.dropout(x, 0.1, draws), 0
        try:
            for _ in range(STEPS):
                x = slow(x, 1)
                turns += 1
        except TimeoutError:
            return turns
        return x + 1

    x = torch.randn(256, 256)
    compiled = warmed(f, x)
    with ringing(time_out):
        assert 0 < compiled(x) <= STEPS


def test_a_signal_skips_no_part_of_a_cleanup():
    log = []
    close = firesteel.disable(lambda: log.append("closed"))

    def f(x, total):
        try:
            return slow(x * total.add_(1), STEPS)
        finally:
            close()
            log.append("done")

    x, total = torch.randn(256, 256), torch.zeros(())
    compiled = warmed(f, x, total)
    with ringing(time_out), pytest.raises(TimeoutError):
        compiled(x, total)
    assert log == ["closed", "done"] * 4 and total == 4


@pytest.mark.parametrize("writes", [False, True])
def test_a_handler_that_returns_changes_nothing(writes):
    def f(x, total):
        if writes:
            total.add_(1)
        return slow(x, STEPS)

    x, total, rung = torch.eye(256), torch.zeros(()), []
    compiled = warmed(f, x, total)
    with ringing(lambda *_: rung.append(time.monotonic())):
        result = compiled(x, total)
    torch.testing.assert_close(result, slow(x, STEPS))
    assert len(rung) == 1 and total == 4 * writes


def test_a_handler_for_memory_sees_what_came_before_the_failed_op():
    def f(x, total, log):
        x = F.dropout(x, 0.5)
        try:
            x = F.dropout(x, 0.5)
            log.append("drawn")
            total.add_(1)
            log.append("counted")
            return x.cumsum(0)
        except RuntimeError:
            return x

    compiled, reached = warmed(f, torch.ones(64), torch.zeros(()), []), set()
    for occasion in range(12):
        total, log = torch.zeros(()), []
        _native.inject("allocation", occasion)
        with contextlib.suppress(RuntimeError):
            result = compiled(torch.ones(64), total, log)
        _native.inject("none")
        assert total == log.count("counted")
        reached.add(len(log))
    assert reached == {0, 2} and result.max() > 4


def test_statements_that_catch_nothing_end_no_graph():
    def f(x, total):
        try:
            with torch.no_grad():
                total.add_(1)
            x = F.dropout(x, 0.5)
        finally:
            x = x + total
        return x * 2

    assert description(warmed(f, torch.ones(4), torch.zeros(()))).count("segment:") == 1


def test_a_signal_is_not_lost_in_a_fold_or_while_an_iterator_is_built():
    def f(x, kept):
        try:
            for turn in range(10**9):
                kept[:] = [itertools.islice([x], 1), np.sqrt(turn)]
                firesteel.graph_break() if turn % 50 == 49 else None
        except TimeoutError:
            return "caught"

    for _ in range(12):
        firesteel.reset()
        with ringing(time_out):
            assert firesteel.compile(f)(1, []) == "caught"


def test_no_write_follows_a_check_that_has_gone_stale():
    def f(door, log, x):
        x = slow(x, 60)
        if door.is_open:
            log.append(x)

    x = torch.randn(128, 128)
    compiled = warmed(f, types.SimpleNamespace(is_open=True), [], x)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(compiled, types.SimpleNamespace(is_open=True), [], x).result()
        for _ in range(20):
            door, log = types.SimpleNamespace(is_open=True), []
            call = pool.submit(compiled, door, log, x)
            time.sleep(0.001)
            door.is_open, entered = False, len(log)
            call.result()
            assert len(log) == entered
    assert firesteel.stats(compiled).replays > 10
