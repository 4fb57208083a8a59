"""Threads, signals and a lack of memory meet a program where they would in eager."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from cases.calling import attempt, thrice
from torch import nn


def slow(x, steps):
    """Enough work that a replay releases the GIL and polls for signals."""
    for _ in range(steps):
        x = (x @ x).tanh()
    return x


def outcome_of(function, *args):
    """The result, or the name of the error."""
    try:
        return function(*args)
    except (Exception, KeyboardInterrupt) as error:
        return type(error).__name__


@contextlib.contextmanager
def alarm(seconds, handler):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextlib.contextmanager
def spare_memory(megabytes):
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    previous = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, previous)


def case_threads_count_calls(jit):
    """No increment of a module's counter is lost."""

    class Counted(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return slow(x, 6)

    model, x = jit(Counted()), torch.randn(128, 128)
    for _ in range(4):
        model(x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model, [x] * 200))
    yield model.calls


def case_threads_pop_with_a_default(jit):
    """`dict.pop(key, None)` never raises KeyError."""
    table, x, results = {}, torch.randn(128, 128), []
    f = jit(lambda x: (table.pop("job", None), slow(x, 6)))
    with ThreadPoolExecutor(4) as pool:
        for _ in range(30):
            table["job"] = 1
            results += pool.map(lambda x: outcome_of(lambda: f(x)[0]), [x] * 4)
    yield results.count("KeyError"), results.count(1)


def case_exit_while_a_daemon_thread_is_inside_the_call_any(jit):
    """A program ends with status 0 while a daemon thread sleeps in a compiled function."""
    script = f"""
import threading, time, torch
jit = {"lambda f: f" if jit(outcome_of) is attempt else "__import__('firesteel').compile"}

@jit
def poll(x):
    x = x + 1
    while True:
        time.sleep(0.001)

threading.Thread(target=poll, args=(torch.ones(2),), daemon=True).start()
time.sleep(0.3)
"""
    yield subprocess.run([sys.executable, "-c", script], capture_output=True).returncode


def case_signal_handler_converts_the_model(jit):
    """After a handler has halved the weights, the next layer raises, and does not crash."""
    torch.set_num_threads(1)
    net = nn.Sequential(*[nn.Linear(3000, 3000, bias=False)] * 100).requires_grad_(False)
    model, x = jit(net), torch.zeros(8, 3000)
    for _ in range(2):
        model(x)
    with alarm(0.01, lambda *_: net.half()):
        result = outcome_of(model, x)
    yield result


def case_ctrl_c_reaches_the_handler_around_it(jit):
    """KeyboardInterrupt is caught by a `try` that starts after the first op."""
    torch.set_num_threads(1)

    @jit
    def f(x):
        x = x * 2
        try:
            return slow(x, 1000)
        except KeyboardInterrupt:
            return "caught"

    x = torch.randn(256, 256)
    for _ in range(2):
        f(x)
    with alarm(0.03, signal.default_int_handler):
        result = outcome_of(f, x)
    yield result


def case_caught_timeout_repeats_no_write(jit):
    """A loop that skips a step on a timeout writes each element once."""
    torch.set_num_threads(1)

    def ring(*_):
        raise TimeoutError

    @jit
    def f(x, visits):
        for i in range(20):
            try:
                visits[i].add_(1)
                x = slow(x, 50)
            except TimeoutError:
                pass
        return x

    x, visits = torch.randn(256, 256), torch.zeros(20)
    for _ in range(2):
        f(x, torch.zeros(20))
    with alarm(0.03, ring):
        f(x, visits)
    yield visits.max()


def case_out_of_memory_after_dropout_is_caught(jit):
    """A failed allocation reaches the handler around it, also after a random draw."""
    torch.set_num_threads(1)

    @jit
    def f(x):
        x = F.dropout(x, 0.1)
        try:
            return x[:, None] * x
        except RuntimeError:
            return "caught"

    x = torch.randn(5000)
    for _ in range(2):
        f(x)
    with spare_memory(20):
        result = outcome_of(f, x)
    yield result


def case_out_of_memory_while_recording_does_not_abort_any(jit):
    """However little memory is left for the first calls, they return or raise."""
    torch.set_num_threads(1)
    net = nn.Sequential(*(nn.Linear(4, 4) for _ in range(600))).requires_grad_(False)
    x, killed = torch.randn(2, 4), []
    net(x)
    for megabytes in (n / 8 for n in range(4, 64)):
        child = os.fork()
        if child == 0:
            try:
                os.close(2)
                model = jit(net)
                with spare_memory(megabytes):
                    for _ in range(2):
                        outcome_of(model, x)
            finally:
                os._exit(0)
        if os.waitpid(child, 0)[1] != 0:
            killed.append(megabytes)
    yield killed


def case_cache_entries_are_freed_as_they_are_replaced_any(jit):
    """Replacing eight tensors of 40 MB in turn needs room for one more, not for eight."""
    torch.set_num_threads(1)
    cache = [torch.ones(10_000_000) for _ in range(8)]

    @jit
    def f(x):
        for i in range(8):
            cache[i] = torch.cat([cache[i][1:], x])

    for _ in range(3):
        with spare_memory(100):
            result = outcome_of(f, torch.zeros(1))
        yield result


def case_finalizer_runs_when_an_attribute_is_cleared_any(jit):
    """Code after `holder.boost = None` sees what the finalizer did."""
    state = {"gain": 1}

    class Boost:
        def __init__(self):
            state["gain"] = 10

        def __del__(self):
            state["gain"] = 1

    class Holder:
        pass

    holder = Holder()

    @jit
    def f(x):
        holder.boost = None
        return x * state["gain"]

    for _ in range(3):
        holder.boost = Boost()
        yield f(torch.ones(1))


def case_request_counter_under_threads(jit):
    class Server(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.requests = nn.Linear(256, 256), 0

        def forward(self, x):
            self.requests += 1
            return self.layer(self.layer(x).relu())

    model, x = jit(Server()), torch.randn(256, 256)

    @torch.no_grad()
    def serve():
        for _ in range(100):
            model(x)

    serve()
    threads = [threading.Thread(target=serve) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    yield model.requests


def case_weak_dictionary_loses_a_cleared_value(jit):
    class Held:
        pass

    w = weakref.WeakValueDictionary()
    hold = {}

    @jit
    def f(x):
        hold.clear()
        return x * len(w)

    for _ in range(3):
        hold[1] = w[1] = Held()
        yield f(torch.ones(1))


def case_finalizers_run_in_their_places(jit):
    class Noisy:
        def __init__(self, n):
            self.n = n

        def __del__(self):
            print("del", self.n)

    @jit
    def f(x):
        a = Noisy(1)
        a = Noisy(2)
        print("mid")
        held = [Noisy(3), Noisy(4)]
        held.pop()
        x = x + 1
        del held
        print("end")
        return x

    yield from thrice(f)


def case_handler_converts_the_model_while_recording_any(jit):
    torch.set_num_threads(1)
    net = nn.Sequential(*[nn.Linear(2000, 2000, bias=False)] * 60).requires_grad_(False)
    m = jit(net)
    x = torch.zeros(8, 2000)
    signal.signal(signal.SIGALRM, lambda *_: net.half())
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    yield outcome_of(m, x)
    net.float()
    yield m(x)
    yield m(x)
