"""Containers that grow between calls are still served by compiled code."""

import collections

import torch


def case_slice_of_a_growing_list(jit):
    """The last items of a history are read, whatever its length."""
    history = [torch.randn(3) for _ in range(3)]
    f = jit(lambda x: x + torch.stack(history[-3:]).mean(0))
    for _ in range(12):
        history.append(f(torch.randn(3)))
    yield history


def case_sum_of_a_growing_list(jit):
    """The mean of a history of numbers is taken, whatever its length."""
    losses = []
    f = jit(lambda x: x - sum(losses) / len(losses))
    for step in range(12):
        losses.append(1 / (step + 1))
        yield f(torch.randn(3))


def case_many_reads_of_growing_containers(jit):
    h = []
    d = {}
    q = collections.deque([1.0], 100)
    s = set()
    f = jit(
        lambda x: (
            torch.stack(h).mean(0),
            torch.cat(h[1:] + [x]),
            max(d.values()),
            sum(q),
            len(s),
            sorted(s)[-1],
            torch.tensor(list(q)),
            x.shape[0] in s,
        )
    )
    for i in range(14):
        h.append(torch.randn(3))
        d[i] = i * 0.5
        q.append(i)
        s.add(i)
        yield f(torch.randn(3))


def case_list_that_the_function_itself_extends(jit):
    h = []

    @jit
    def f(x):
        h.append(x.sin())
        return torch.stack(h[-2:]).sum(0) + sum(h)

    for i in range(14):
        yield f(torch.randn(3))


def case_loops_over_growing_containers(jit):
    history, table = [], {}

    def total():
        return sum(value * value for value in history)

    @jit
    def f(x):
        x = x.sin() * total()
        for key, value in table.items():
            x = x + key * value
        return x

    for step in range(14):
        history.append(step / 10)
        table[step] = torch.randn(3)
        yield f(torch.randn(3))
