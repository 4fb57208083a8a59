import itertools
import math
import os
import random
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from firesteel import _native
from replaying import assert_replays, description, randn, steps

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 100.0, -100.0, 3e7]
CLOSE = {"rtol": 1e-4, "atol": 1e-4}

UNARY = [
    *(torch.neg, torch.abs, torch.relu, torch.sqrt, torch.rsqrt, torch.exp, torch.log, torch.tanh),
    *(torch.sigmoid, F.silu, torch.erf, torch.sin, torch.cos, torch.square, torch.reciprocal),
    *(F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, F.leaky_relu, torch.clone),
    lambda x: x**3,
    lambda x: 2 - x,
    lambda x: x.clamp(max=0.5),
    lambda x: ~(x > 0) & (x != -1),
    lambda x: torch.full_like(x, 2) / x,
]
BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum),
    *(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
    lambda x, y: torch.sub(x, y, alpha=3),
    lambda x, y: torch.addcmul(x, x, y, value=2),
    lambda x, y: torch.where(x < y, x, 0.5),
    lambda x, y: x.masked_fill(y > 0, -math.inf),
]
ROWS = [
    lambda x: x.softmax(-1),
    lambda x: x.log_softmax(-1),
    lambda x: x.sum(-1),
    lambda x: x.amax(-1),
    lambda x: x - x.mean(-1, keepdim=True),
    lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
    lambda x: F.layer_norm(x, x.shape[-1:]),
    lambda x: F.rms_norm(x, x.shape[-1:]),
]


def with_special_values():
    return torch.cat([torch.tensor(SPECIAL), torch.randn(28)])[torch.randperm(37)]


@pytest.mark.parametrize("op", UNARY)
def test_unary_ops_fuse(op):
    assert steps(assert_replays(op, lambda: [with_special_values()])) == ["loop"]


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_fuses(approximate):
    compiled = assert_replays(lambda x: F.gelu(x * 3, approximate=approximate), randn(1000))
    assert steps(compiled) == ["loop"]


@pytest.mark.parametrize("op", BINARY)
def test_binary_ops_fuse_under_broadcasting(op):
    def make():
        return [with_special_values(), with_special_values()[:, None]]

    compiled = assert_replays(op, make, rtol=1e-5, atol=1e-5)
    assert set(steps(compiled)) == {"loop"}


@pytest.mark.parametrize("op", ROWS)
@pytest.mark.parametrize("shape", [(2,), (3, 17), (5, 7, 64), (130, 1500)])
def test_row_reductions_fuse_with_their_neighbours(op, shape):
    compiled = assert_replays(lambda x, y: op(x * 2 + y), randn(shape, shape[-1]), **CLOSE)
    assert steps(compiled) == ["loop"]


def test_softmax_of_masked_rows():
    def make():
        return [torch.randn(4, 20), torch.arange(20) < torch.tensor([[0], [5], [19], [20]])]

    compiled = assert_replays(lambda x, mask: x.masked_fill(mask, -math.inf).softmax(-1), make)
    assert steps(compiled) == ["loop"]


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


def test_unused_work_and_parameters_are_left_out():
    model = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.Linear(4, 5)])
    with torch.no_grad():
        compiled = assert_replays(lambda x: (x.exp(), model[0](x))[1], randn(4))
    assert steps(compiled) == ["product"] and "[5, 4]" not in description(compiled)


@pytest.mark.parametrize("m", [1, 2, 7, 20, 21, 131])
@pytest.mark.parametrize(("k", "n"), [(1, 1), (5, 3), (64, 64), (300, 70), (17, 200)])
def test_products(m, k, n):
    def f(x, w, b, v):
        return F.linear(x, w, b), torch.addmm(b, x, v), x.t().contiguous().t() @ v, x[None] @ w.t()

    compiled = assert_replays(f, randn((m, k), (n, k), n, (k, n)), **CLOSE)
    assert steps(compiled).count("product") == 4


def test_batched_products_broadcast():
    compiled = assert_replays(lambda a, b: a @ b.mT, randn((3, 1, 9, 20), (4, 30, 20)), **CLOSE)
    assert steps(compiled) == ["product"]


@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (7, 7), (200, 400)])
@pytest.mark.parametrize("masking", ["none", "causal", "bool", "float"])
def test_attention(queries, keys, masking):
    def f(q, k, v, noise):
        mask = {"bool": noise > 0.5, "float": noise}.get(masking)
        q, causal = q.transpose(1, 2), masking == "causal"
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)

    shapes = (2, queries, 4, 24), (2, 2, keys, 24), (2, 2, keys, 24), (2, 1, queries, keys)
    assert "attention" in steps(assert_replays(f, randn(*shapes), **CLOSE))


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


@pytest.mark.parametrize("name", ["avx2", "portable"])
def test_other_instruction_sets(name):
    if _native.INSTRUCTION_SET not in itertools.takewhile(name.__ne__, ["avx512", "neon", "avx2"]):
        pytest.skip("not below this processor's best set")
    if name == "avx2" and _native.INSTRUCTION_SET == "neon":
        pytest.skip("not an x86 processor")
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not instruction_sets"]
    done = subprocess.run(command, env=os.environ | {"FIRESTEEL_ISA": name}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("dims", [None, 0, 1, (0, 2), (0, 2, 3), (2, 3)], ids=str)
def test_sums_across_any_dimensions_join_their_loop(dims):
    def function(x):
        return (x * x).sum(dims), (x * x + 1).mean(dims, keepdim=True)

    compiled = assert_replays(function, randn((9, 7, 33, 40)), rtol=1e-5, atol=1e-5)
    assert steps(compiled) == ["loop"]


def test_a_join_is_written_in_place():
    def rotate(x, angle):
        return x * angle.cos() + torch.cat([-x[..., 8:], x[..., :8]], -1) * angle.sin()

    assert "dispatch" not in steps(assert_replays(rotate, randn((2, 4, 9, 16), (9, 16))))


def test_repeated_work_is_done_once_unless_it_could_show():
    def function(x, weight):
        return (x @ weight).sin() + (x @ weight).cos(), x * 2, x * 2

    compiled = assert_replays(function, randn((4, 4), (4, 4)))
    assert steps(compiled).count("product") == 1
    _, first, second = compiled(torch.ones(4, 4), torch.ones(4, 4))
    assert first.data_ptr() != second.data_ptr()


def test_masks_and_tables_are_computed_once_unless_they_escape():
    def function(x):
        positions = torch.arange(8)
        return x.masked_fill(positions[:, None] < positions, 0) + torch.eye(8)

    assert steps(assert_replays(function, randn((8, 8)))) == ["loop"]
    escaping = assert_replays(lambda x: (torch.arange(3), x + 1), randn(3))
    escaping(torch.ones(3))[0].zero_()
    assert escaping(torch.ones(3))[0].tolist() == [0, 1, 2]


def test_bfloat16_is_rounded_after_each_op():
    def function(x, y):
        return ((x * y + x).abs().sqrt() - y).float() * 3, (x / y).relu(), (x - 0.1) * 0.3 + 257

    def arguments():
        x = torch.randn(50, 70).bfloat16()
        x[0, :3] = torch.tensor([float("nan"), float("inf"), 3.38e38])
        return x, torch.randn(70).bfloat16()

    assert "dispatch" not in steps(assert_replays(function, arguments, rtol=0, atol=0))


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_the_fast_paths_of_torch_run_on_our_kernels(norm_first, activation):
    layer = torch.nn.TransformerEncoderLayer(
        16, 2, 32, activation=activation, batch_first=True, norm_first=norm_first
    ).eval()

    def function(x):
        return layer(layer.self_attn(x, x, x, need_weights=False)[0])

    with torch.no_grad():
        compiled = assert_replays(function, randn((3, 5, 16)))
    assert steps(compiled).count("attention") == 2
    assert "dispatch" not in steps(compiled)


@pytest.mark.parametrize("shape", [(7, 9), (300, 70)], ids=str)
def test_float64_keeps_its_precision_in_loops(shape):
    def function(x, y, narrow):
        z = (
            torch.where(x > y, (x - y) * 0.1, x * y * narrow).clamp(-1, 1)
            / (y.abs() + 1e-12).sqrt()
        )
        return F.layer_norm(z, z.shape[1:]) + z.amax(1, keepdim=True), z.sum(0), z.float() * 2

    def transcendental(x, y, narrow):
        return (F.gelu(x).sin() + y.exp().log1p().tanh()).softmax(1) * F.silu(x).log_softmax(1)

    def arguments():
        return torch.randn(shape).double(), torch.randn(shape[1]).double(), torch.randn(shape)

    assert set(steps(assert_replays(function, arguments, rtol=1e-11, atol=1e-11))) == {"loop"}
    assert_replays(transcendental, arguments, rtol=1e-13, atol=1e-13)
