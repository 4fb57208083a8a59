"""Containers that change while they are iterated over, and generators from outside."""

import collections
import functools
import traceback

import firesteel
import pytest
import torch

MAKERS = {
    "dict": lambda: {key: 1 for key in range(5)},
    "dict with holes": lambda: without({key: 1 for key in range(-2, 5)}, -2, -1),
    "ordered": lambda: collections.OrderedDict.fromkeys(range(5), 1),
    "set": lambda: set(range(5)),
    "deque": lambda: collections.deque(range(5), 5),
}


def without(table, *keys):
    for key in keys:
        del table[key]
    return table


def replace(table, key):
    if isinstance(table, dict):
        table[key + 8] = table.pop(key)
    elif isinstance(table, set):
        table.remove(key)
        table.add(key + 8)
    else:
        table.append(key)


def reorder(table, key):
    if isinstance(table, collections.OrderedDict):
        table.move_to_end(key)
    elif isinstance(table, collections.deque):
        table.rotate()


def grow(table, key):
    table.update({9: 9}) if isinstance(table, dict | set) else table.popleft()


def leave(table, key):
    firesteel.graph_break()


def walk(table, change, at):
    seen = []
    try:
        for key in table:
            seen.append(key)
            if len(seen) == at:
                change(table, key)
    except RuntimeError as error:
        seen.append(str(error))
    return seen, list(table)


@pytest.mark.parametrize("is_residual", [False, True])
@pytest.mark.parametrize("change", [replace, reorder, grow, leave])
@pytest.mark.parametrize("kind", MAKERS)
def test_changed_in_a_loop_over_it(kind, change, is_residual):
    if is_residual:
        change = firesteel.disable(functools.partial(change))
    for at in (1, 3, 5):
        compiled = firesteel.compile(walk)
        for _ in range(3):
            assert compiled(MAKERS[kind](), change, at) == walk(MAKERS[kind](), change, at)
        assert firesteel.stats(compiled).replays > 0


def test_a_loop_with_real_calls_in_it_needs_none_to_go_on():
    layers = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(4)))

    def f(x):
        for layer in layers:
            x = layer(x)
            firesteel.graph_break()
        return x

    compiled = firesteel.compile(f)
    for _ in range(2):
        x = torch.randn(2)
        torch.testing.assert_close(compiled(x), f(x))
    stats = firesteel.stats(compiled)
    assert (stats.replays, stats.direct_calls) == (1, 0)


def test_a_generator_from_outside_goes_on_where_it_was():
    def inner(log):
        try:
            while True:
                log.append((yield len(log)))
        except KeyError:
            return "inner ended"

    def outer(log):
        for turn in range(12):
            try:
                raise ValueError(turn)
            except ValueError:
                log.append((yield from inner(log)))
                yield torch.ones(()).item()

    def f(source, x):
        first = next(source, -1)
        if first < 0:
            return x
        return x * first + source.send("sent") + source.throw(KeyError)

    compiled, logs = firesteel.compile(f, fullgraph=True), ([], [])
    sources = [outer(log) for log in logs]
    for turn in range(15):
        x = torch.randn(2)
        torch.testing.assert_close((f if turn == 2 else compiled)(sources[0], x), f(sources[1], x))
        assert logs[0] == logs[1]
    assert firesteel.stats(compiled).replays >= 2


def test_a_generator_that_has_not_started_raises_at_its_def():
    def numbers():
        yield 1

    compiled = firesteel.compile(lambda: numbers().throw(KeyError))
    for _ in range(2):
        with pytest.raises(KeyError) as caught:
            compiled()
        assert traceback.extract_tb(caught.tb)[-1].line == "def numbers():"
    assert firesteel.stats(compiled).replays == 1
