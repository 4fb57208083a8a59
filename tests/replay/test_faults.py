"""Each guard, pass, instruction and allocation fails in turn. The result is still eager's."""

import contextlib
import copy
import itertools
import warnings

import firesteel
import pytest
import torch
from firesteel import _native
from torch import nn

from tests.interpreter.test_interpreter import BODIES, define, observe


class Net(nn.Module):
    """It has effects of every kind, on both sides of a branch, a residual call and a generator."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.log = nn.Linear(6, 6), nn.BatchNorm1d(6), []

    def scales(self):
        try:
            yield from (0.5, 2.0)
        finally:
            self.log.append("closed")

    def forward(self, x):
        self.log.append(len(self.log))
        x = nn.functional.dropout(self.norm(self.linear(x)), 0.25)
        for scale in self.scales():
            with torch.no_grad():
                peak = x.abs().max()
            x = x.tanh() * scale if peak > 1e-3 else x
            firesteel.graph_break()
        return (x @ x.T).softmax(-1).square().sum()


def step(model, rows):
    torch.manual_seed(rows)
    loss = model(torch.randn(rows, 6))
    gradients = torch.autograd.grad(loss, model.parameters())
    return loss, gradients, model.state_dict(), torch.rand(1)


def assert_same_step(compiled, eager, rows):
    torch.testing.assert_close(step(compiled, rows), step(eager, rows))
    assert compiled.log == eager.log


def in_turn(kind):
    """Yields a context for each occasion, within which that occasion fails. Ends after the last."""
    struck = True

    @contextlib.contextmanager
    def failing(occasion):
        nonlocal struck
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            _native.inject(kind, occasion)
            try:
                yield caught
            finally:
                struck = _native.inject("none")
        if kind in ("pass", "instruction"):
            assert [str(w.message) for w in caught if "internal error" not in str(w.message)] == []
            assert len(caught) == struck

    for occasion in itertools.count():
        yield failing(occasion)
        if not struck:
            assert occasion > 0
            return


def pair(warm_up=()):
    eager = Net()
    compiled = firesteel.compile(copy.deepcopy(eager))
    for rows in warm_up:
        assert_same_step(compiled, eager, rows)
    return compiled, eager


@pytest.mark.parametrize("warm_up", [(4, 4), (3, 4, 4)], ids=["fixed", "changing"])
def test_each_guard(warm_up):
    recordings = []
    for count, failing in enumerate(in_turn("guard")):
        if count % 32 == 0:  # Each failure adds a path.
            compiled, eager = pair(warm_up)
        with failing:
            assert_same_step(compiled, eager, 4)
        recordings.append(firesteel.stats(compiled).recordings)
    assert len(recordings) > 200 and max(recordings) > len(warm_up)


def test_each_pass():
    """Of the recordings, of the backward graphs and of the plans for new sizes."""
    for count, failing in enumerate(in_turn("pass")):
        compiled, eager = pair()
        with failing:
            for rows in (4, 4, 5, 6):
                assert_same_step(compiled, eager, rows)
        assert_same_step(compiled, eager, 6)
    assert count > 100 and firesteel.stats(compiled).replays >= 2


def test_each_instruction_of_a_model():
    for count, failing in enumerate(in_turn("instruction")):
        compiled, eager = pair()
        with failing:
            assert_same_step(compiled, eager, 4)
    assert count > 1000


@pytest.mark.parametrize("body", BODIES, ids=lambda body: body.splitlines()[0][:40])
def test_cpython_can_take_over_at_each_instruction(body):
    for arguments in [([3, 1, 2], 1), (-3, 0)]:
        plain = define(body)
        wanted, start = observe(plain, arguments), dict(define(body).__globals__)
        for failing in in_turn("instruction"):
            start["f"].__globals__.update(start)
            with failing:
                assert observe(firesteel.compile(start["f"]), arguments) == wanted


@pytest.mark.parametrize("warm_up", [(), (4, 4), (3, 5)], ids=["recording", "replay", "new size"])
def test_each_allocation(warm_up):
    raised = 0
    for failing in in_turn("allocation"):
        compiled, eager = pair(warm_up)
        wanted = step(copy.deepcopy(eager), 4)
        try:
            with failing:
                got = step(compiled, 4)
        except RuntimeError as error:
            assert "can't allocate memory" in str(error)
            raised += 1
        else:
            torch.testing.assert_close(got, wanted)
        assert torch.is_grad_enabled()
        # As in eager, a call that has failed may have done part of its work.
        eager.load_state_dict(compiled.state_dict())
        eager.log[:] = compiled.log
        before = firesteel.stats(compiled)
        for _ in range(4):
            assert_same_step(compiled, eager, 4)
        assert firesteel.stats(compiled).replays > before.replays
    assert raised > 10
