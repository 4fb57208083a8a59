"""Loops whose length changes, and very long ones."""

import random

import firesteel
import pytest
import torch
from replaying import steps
from torch import nn

CELL = nn.Linear(4, 4)


def by_index(x):
    state, states = torch.zeros(2, 4), []
    for t in range(x.size(0)):
        state = CELL(state + x[t]).tanh()
        states.append(state)
    return torch.stack(states)


def by_rows(x):
    state = torch.zeros(2, 4)
    for row in x:
        state = CELL(state + row).tanh()
    return state


def by_numbered_columns(x):
    state = torch.zeros(2, 4)
    for t, row in enumerate(x.transpose(0, 1).unbind(1)):
        state = CELL(state + row * t).tanh()
    return state


def by_condition(x):
    state, left = x[0], len(x)
    while left > 0:
        state, left = CELL(state).tanh(), left - 1
    return state


def by_generator(x):
    return sum(CELL(x[t]).tanh() for t in range(len(x)))


@pytest.mark.parametrize(
    "function", [by_index, by_rows, by_numbered_columns, by_condition, by_generator]
)
def test_two_hundred_lengths_take_few_recordings(function):
    compiled, lengths = firesteel.compile(function, fullgraph=True), list(range(2, 202))
    random.Random(0).shuffle(lengths)
    for call, length in enumerate(lengths):
        x = torch.randn(length, 2, 4, requires_grad=True)
        ours = compiled(x)
        if call % 25 == 24:
            sides = [
                (y, torch.autograd.grad(y.sum(), [x, CELL.weight])) for y in (ours, function(x))
            ]
            torch.testing.assert_close(*sides, rtol=1e-3, atol=1e-3)
    stats = firesteel.stats(compiled)
    assert stats.recordings <= 5 and stats.replays == 200 - stats.recordings
    assert "product" in steps(compiled)


def test_a_loop_of_a_hundred_thousand_turns_does_not_give_up():
    def f(x):
        for _ in range(100_000):
            x = x * 0.9999 + 0.001
        return x

    compiled = firesteel.compile(f, fullgraph=True)
    compiled(torch.randn(4))
    x = torch.randn(4)
    torch.testing.assert_close(compiled(x), f(x), rtol=1e-3, atol=1e-3)
    assert firesteel.stats(compiled).replays == 1


def test_a_loop_over_a_size_that_never_changes_stays_unrolled():
    def f(x):
        y = x.sin()
        for _ in range(y.size(1)):
            y = y.cos()
        return y

    compiled = firesteel.compile(f)
    for rows in (2, 3, 4, 5):
        x = torch.randn(rows, 6)
        torch.testing.assert_close(compiled(x), f(x))
    assert firesteel.stats(compiled).replays == 2 and steps(compiled) == ["loop", "loop"]


def test_a_list_of_tensors_may_have_any_length():
    compiled = firesteel.compile(by_rows, fullgraph=True)
    for length in range(1, 150):
        rows = list(torch.randn(length, 2, 4))
        torch.testing.assert_close(compiled(rows), by_rows(rows), rtol=1e-3, atol=1e-3)
    assert firesteel.stats(compiled).recordings <= 5
