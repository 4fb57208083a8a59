"""A Python loop over a changing size is one scan, or else the error names the loop."""

import firesteel
import pytest
import torch
from torch import nn
from torch.export import Dim

SHAPES = [{0: Dim("rows"), 1: Dim("length")}]


def scans_of(program):
    return len(program.graph.find_nodes(op="call_function", target=torch.ops.higher_order.scan))


def stacks(x):
    state, states = torch.zeros_like(x[:, 0]), []
    for i in range(x.shape[1]):
        state = (x[:, i] + state / 2).tanh()
        states.append(state)
    return torch.stack(states, dim=1), state


def concatenates_between_others(x):
    parts = [x[:, 0]]
    for i in range(x.size(1)):
        parts.append(x[:, i] * (i + 1))
    parts.append(x[:, -1])
    return torch.cat(parts, -1)


def goes_backwards(x):
    total = x[:, 0]
    for i in range(x.shape[1] - 1, -1, -1):
        total = total / 2 + x[:, i]
    return total


def counts_beside(x):
    total, count = x[:, 0], 10
    for i in range(x.shape[1]):
        count += 3
        total = total + x[:, i] / count
    return total * count + i


def fills_a_buffer(x):
    out, state = torch.empty_like(x), x[:, 0].clone()
    for i in range(x.shape[1]):
        state += x[:, i]
        out[:, i] = state
    return out, state


def writes_what_the_turn_has_made(x):
    total = x * 2
    for i in range(x.shape[1]):
        mask = torch.zeros_like(x)
        mask[:, i] = 1
        total = total / 2 + mask * x
    return total


def keeps_the_one_before(x):
    last, state = x[:, 0] * 2, x[:, 1] * 3
    for i in range(x.shape[1]):
        last, state = state, (last + x[:, i]).sin()
    return last, state


def draws(x):
    total = x[:, 0]
    for _ in range(x.shape[1]):
        total = total + torch.rand_like(total)
    return total


def twice(x):
    return stacks(stacks(x)[0])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 4)

    def forward(self, x):
        state = x.new_zeros(x.shape[0], 4)
        for i in range(x.shape[1]):
            state = self.cell(x[:, i], state)
        return state


ROLLED = [stacks, concatenates_between_others, goes_backwards, counts_beside, fills_a_buffer]
ROLLED += [writes_what_the_turn_has_made, keeps_the_one_before, draws, twice, Recurrent()]


def assert_like_eager(program, model, *sizes):
    x = torch.randn(*sizes, 4)
    results = []
    for side in (program.module(), model):
        torch.manual_seed(sum(sizes))
        results.append(side(x))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("model", ROLLED, ids=lambda each: getattr(each, "__name__", "recurrent"))
def test_any_length(model):
    if model is draws and torch.__version__ < "2.13":
        pytest.skip("this torch's scan runs its body once more")
    program = firesteel.export(model, (torch.randn(3, 5, 4),), dynamic_shapes=SHAPES)
    assert scans_of(program) == (2 if model is twice else 1)
    for sizes in ((2, 2), (4, 9)):
        assert_like_eager(program, model, *sizes)
    with pytest.raises((RuntimeError, AssertionError)):
        program.module()(torch.randn(3, 1, 4))


def test_gradients_pass_through_a_loop():
    model, x = Recurrent(), torch.randn(2, 7, 4)
    exported = firesteel.export(model, (torch.randn(3, 5, 4),), dynamic_shapes=SHAPES).module()
    weight = model.cell.weight_hh
    gradients = [torch.autograd.grad(side(x).sum(), weight) for side in (exported, model)]
    torch.testing.assert_close(*gradients)


def looks_at_the_index(x):
    for i in range(x.shape[1]):
        x = x * 2 if i == 7 else x + 1
    return x


def reads_its_list(x, start=None):
    for i in range(x.shape[1]):
        start = start or [x[:, 0]]
        start.append(start[-1] + x[:, i])
    return torch.stack(start)


def returns_its_list(x):
    return [x[:, i].sin() for i in range(x.shape[1])]


def grows(x, total=None):
    for i in range(x.shape[1]):
        total = x[:, i] if total is None else torch.cat([total, x[:, i]], 1)
    return total


def writes_what_it_has_appended(x, states=None):
    for i in range(x.shape[1]):
        state, states = (x[:, 0].clone(), []) if states is None else (states[0], states)
        states.append(state.add_(x[:, i]))
    return torch.stack(states)


def halves_a_float(x, scale=1.0):
    for _ in range(x.shape[1]):
        x, scale = x * scale, scale / 2
    return x


UNROLLED = [looks_at_the_index, reads_its_list, returns_its_list, grows]
UNROLLED += [writes_what_it_has_appended, halves_a_float]


@pytest.mark.parametrize("function", UNROLLED)
def test_another_loop_has_one_length(function):
    example = (torch.randn(3, 5, 4),)
    program = firesteel.export(function, example, dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}])
    assert scans_of(program) == 0
    assert_like_eager(program, function, 2, 5)
    with pytest.raises((RuntimeError, AssertionError)):
        program.module()(torch.randn(3, 9, 4))
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(firesteel.CaptureError, match=rf"loops.py:{line}: .* fixes a size"):
        firesteel.export(function, example, dynamic_shapes=SHAPES)
