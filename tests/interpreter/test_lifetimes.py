"""An object dies where eager's does, if anything could notice."""

import collections
import weakref

import firesteel
import pytest
import torch


class Boost:
    def __init__(self, state):
        self.state, state["gain"] = state, 10

    def __del__(self):
        self.state["gain"] = 1


class Plain:
    pass


def watched(state, make):
    state["gain"], value = 10, make()
    weakref.finalize(value, state.__setitem__, "gain", 1)
    return value


NOTICED = {
    "finalizer": Boost,
    "inside a list": lambda state: [(1, Boost(state))],
    "inside a closure": lambda state: in_a_cell(Boost(state)),
    "weak reference": lambda state: watched(state, Plain),
    "tensor": lambda state: watched(state, lambda: torch.ones(1)),
}


class Slotted:
    __slots__ = ("item",)

    def __init__(self, item):
        self.item = item


def in_a_cell(item):
    def clear():
        nonlocal item
        item = None

    return clear


HOLDERS = {
    "dict": (lambda item: {"item": item}, lambda holder: holder.__setitem__("item", None)),
    "popped": (lambda item: {"item": item}, lambda holder: holder.pop("item") is None),
    "list": (lambda item: [item], lambda holder: holder.__setitem__(0, None)),
    "cleared": (lambda item: [item], lambda holder: [holder.clear() for _ in tuple(holder)]),
    "slot": (Slotted, lambda holder: setattr(holder, "item", None)),
    "cell": (in_a_cell, lambda holder: holder()),
    "deque": (lambda item: collections.deque([item], 1), lambda holder: holder.append(None)),
}


@pytest.mark.parametrize("starts_quietly", [False, True])
@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("item", NOTICED)
def test_code_after_a_write_sees_the_death(item, holder, starts_quietly):
    (hold, drop), state = HOLDERS[holder], {"gain": 1}

    def f(holder, x):
        before = x * state["gain"]
        drop(holder)
        return before, x * state["gain"]

    compiled = firesteel.compile(f)
    for make in [lambda state: Plain()] * 2 * starts_quietly + [NOTICED[item]] * 3:
        x = torch.randn(2)
        torch.testing.assert_close(*(side(hold(make(state)), x) for side in (compiled, f)))
    assert firesteel.stats(compiled).replays >= 2


@pytest.mark.parametrize("item", NOTICED)
def test_code_after_del_sees_the_death(item):
    state, make = {"gain": 1}, firesteel.disable(lambda: NOTICED[item](state))

    def f(x):
        value = make()
        if isinstance(value, Boost | Plain):
            value.was_used = True
        before = x * state["gain"]
        del value
        return before, x * state["gain"]

    compiled = firesteel.compile(f)
    for _ in range(3):
        x = torch.randn(2)
        torch.testing.assert_close(compiled(x), f(x))
    assert firesteel.stats(compiled).replays > 0


def test_large_values_from_before_a_real_call_are_let_go_piece_by_piece():
    def f(x):
        parts = [x + i for i in range(6)]
        firesteel.graph_break()
        for i in range(6):
            parts[i] = parts[i] * 2
        return parts

    compiled = firesteel.compile(f)
    for _ in range(2):
        assert [each[0] for each in compiled(torch.zeros(5 << 20))] == [0, 2, 4, 6, 8, 10]
    assert firesteel.stats(compiled).replays == 1 and len(firesteel.explain(compiled).graphs) == 3


def test_a_cache_that_has_grown_is_let_go_piece_by_piece():
    def f(cache):
        for i in range(len(cache)):
            cache[i] = cache[i] + 1

    compiled = firesteel.compile(f)
    for size, graphs in ((4, 1), (8, 2), (5 << 20, 5)):
        cache = [torch.zeros(size) for _ in range(6)]
        for _ in range(2):
            compiled(cache)
        assert all(each[-1] == 2 for each in cache)
        assert len(firesteel.explain(compiled).graphs) == graphs
    assert firesteel.stats(compiled).replays == 3


def test_a_result_that_only_later_has_a_weak_reference():
    state, makers = {"gain": 1}, [lambda state: Plain()]
    make = firesteel.disable(lambda: makers[0](state))

    def f(x):
        value = make()
        before = x * state["gain"]
        del value
        return before, x * state["gain"]

    compiled = firesteel.compile(f)
    for makers[0] in [makers[0]] * 2 + [NOTICED["weak reference"]] * 3:
        x = torch.randn(2)
        torch.testing.assert_close(compiled(x), f(x))
    assert firesteel.stats(compiled).replays >= 2
