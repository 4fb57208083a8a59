"""Which nodes share a loop and which values share memory, among views and writes."""

import random

import pytest
import torch
from replaying import assert_replays, description, randn, steps

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def test_views_cost_nothing_and_intermediates_share_the_arena():
    def f(x):
        for _ in range(10):
            x = (x.t() + 1).reshape(16, 16).transpose(0, 1)[None, :][0] * x[:1]
        return x

    compiled = assert_replays(f, randn((16, 16)))
    assert set(steps(compiled)) == {"loop"}
    arena = int(description(compiled).split("arena of ")[1].split()[0])
    assert 0 < arena <= 3 * 16 * 16 * 4


def test_writes_fuse_and_raise_the_version():
    def f(x, y):
        x.mul_(2).add_(y)
        return x.relu()

    compiled, x = assert_replays(f, randn(40, 40)), torch.randn(40)
    compiled(x, torch.randn(40))
    assert steps(compiled) == ["loop"] and x._version > 0


def test_tensors_from_python_numbers_stay_in_the_graph():
    def f(x):
        made = torch.tensor([[1.0, 2.0, 3.0]]).add_(x)
        return made * x.new_tensor(2) + x[[2, 0, 1]]

    assert description(assert_replays(f, randn(3))).count("segment") == 1


MOVES = [
    lambda a, b: a + b,
    lambda a, b: a * b - 0.5,
    lambda a, b: a.tanh(),
    lambda a, b: a.t(),
    lambda a, b: a[:1].expand(6, 6) * b,
    lambda a, b: a[:, 2:3] * b,
    lambda a, b: a.softmax(-1),
    lambda a, b: a - b.mean(-1, keepdim=True),
    lambda a, b: a.sum(-1) * 0.1 + b,
    lambda a, b: (a @ b).sin(),
    lambda a, b: a.flip(0),
    lambda a, b: a.contiguous(),
    lambda a, b: torch.where(a > 0.123, b, a),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.add_(b.clone()),
    lambda a, b: (a[1].add_(b[:, 0] * 2), a)[1],
    lambda a, b: (a[:, ::2].zero_(), b)[1],
    lambda a, b: a.copy_(b.cos()),
]


@pytest.mark.parametrize("seed", range(200))
def test_random_programs_with_views_and_writes(seed):
    chooser = random.Random(seed)
    program = [(chooser.choice(MOVES), chooser.random(), chooser.random()) for _ in range(14)]

    def f(*values):
        for move, i, j in program:
            values += (move(values[int(i**0.5 * len(values))], values[int(j * len(values))]),)
        return values[-1], values[-3]

    assert_replays(f, randn((6, 6), (6, 6)), **CLOSE)


def test_a_join_is_written_in_place():
    def rotate(x, angle):
        return x * angle.cos() + torch.cat([-x[..., 8:], x[..., :8]], -1) * angle.sin()

    assert "dispatch" not in steps(assert_replays(rotate, randn((2, 4, 9, 16), (9, 16))))
