"""Each arrangement of a generated kernel gives eager's results, on the stand-in."""

import mmap

import pytest
import torch
import torch.nn.functional as F
from firesteel import _native
from replaying import description

from tests.cuda.serving import assert_like_eager, compile_for, kernels_of

pytestmark = pytest.mark.usefixtures("driver")
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
LOOSE = {torch.bfloat16: 3e-2, torch.float16: 4e-3, torch.float32: 1e-4, torch.float64: 1e-10}


def draw(*shapes, dtype=torch.float32, grad=False):
    return lambda: [torch.randn(shape).to(dtype).requires_grad_(grad) for shape in shapes]


def within(dtype=torch.float32, scale=1):
    return {"rtol": LOOSE[dtype], "atol": LOOSE[dtype] * scale}


@pytest.mark.parametrize(("dtype", "width"), [*zip(DTYPES, (4, 8, 8, 2))])
def test_a_chain_rounds_where_eager_does_and_moves_16_bytes(dtype, width):
    chain = lambda x, gate, bias: ((x + bias) * gate - x * 3).relu() / (gate * gate + 1)
    [kernel] = kernels_of(chain, draw((9, 304), (9, 304), 304, dtype=dtype), rtol=0, atol=0)
    assert f"packs of {width}," in kernel


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_function_at_its_corners(dtype):
    def functions(x, y):
        own = [x.abs(), -x, x.relu(), x.sqrt(), x.rsqrt(), x.exp(), x.log(), x.tanh(), x.erf()]
        own += [x.sigmoid(), F.silu(x), F.gelu(x, approximate="tanh"), x.sin(), x.cos(), x**3]
        masks = [x == y, x != y, x < y, x <= y, (x < 0) & (y < 0), (x < 0) | ~(y < 0) ^ (x > 1)]
        return *own, *masks, x.maximum(y), x.minimum(y), x.clamp(-1, 2), x.where(x > y, y)

    def corners():
        special = torch.tensor([0, -0.0, 1, -1, 30, -30, torch.inf, -torch.inf, torch.nan])
        x = torch.cat([special, torch.randn(7)]).to(dtype)
        return x[:, None].repeat(1, 16), x.repeat(16, 1)

    assert all(line.startswith("loop") for line in kernels_of(functions, corners, **within(dtype)))


def test_strides_broadcasts_and_other_dtypes():
    def mixed(a, b, c, mask, counts):
        return (a.permute(2, 0, 1) + b[:, None, ::2] * c).where(mask, counts.float())

    def arguments():
        mask = torch.randint(0, 3, (5, 1), dtype=torch.uint8).view(torch.bool)
        return *draw((5, 7, 3), (3, 14), ())(), mask, torch.randint(-9, 9, (7,), dtype=torch.int16)

    assert all(line.startswith("loop") for line in kernels_of(mixed, arguments))


def test_a_tensor_that_starts_at_an_odd_place_gets_a_kernel_of_its_own():
    function = lambda x: x.mul_(2).sin()
    compiled = compile_for(1, function)
    for start, width in ((0, 4), (1, 1), (4, 4)):
        text = assert_like_eager(compiled, function, lambda: [torch.randn(100)[start:][:64]])
        assert f"packs of {width}," in text and "tier 1" in text


@pytest.mark.parametrize(
    ("shape", "block"),
    [
        ((67, 3), "4x32"),
        ((5, 2, 100), "32x4"),
        ((3, 768), "192x1"),
        ((2, 4096), "512x1"),
        ((3, 1031), "512x1"),
        ((2, 9000), "512x1"),
    ],
)
def test_rows_of_every_length_in_both_directions(shape, block):
    def norms(x, weight, bias):
        y = F.layer_norm(x, shape[-1:], weight, bias)
        return F.rms_norm(y, shape[-1:], weight).log_softmax(-1), x.amax(-1).detach(), y.softmax(-1)

    kernels = kernels_of(norms, draw(shape, shape[-1], shape[-1], grad=True), **within(scale=30))
    assert any(f"blocks of {block}" in line for line in kernels)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_rows_in_other_dtypes(dtype):
    def norm(x, residual):
        total = x + residual
        return total, F.layer_norm(total, [256]), total.mean(-1), total.softmax(-1)

    assert len(kernels_of(norm, draw((6, 256), (6, 256), dtype=dtype), **within(dtype))) == 1


def test_rows_that_are_constant_or_masked():
    function = lambda x, y: (F.layer_norm(x, [300]), y.softmax(-1), torch._safe_softmax(y, -1))

    def arguments():
        y = torch.randn(3, 40)
        y[0], y[1, 5:] = -torch.inf, -torch.inf
        return (torch.rand(4, 1) * 1000).repeat(1, 300), y

    kernels_of(function, arguments)


@pytest.mark.parametrize(
    ("shape", "dims", "has_shares"),
    [
        ((40, 64), (0,), False),
        ((3000, 68), (0,), True),
        ((9000, 3), (0,), True),
        ((6, 50, 12), (1,), False),
        ((6, 5, 7, 12), (0, 2), False),
        ((6, 5, 7, 12), (0, 2, 3), True),
        ((1000,), (0,), False),
        ((300, 1001), (0, 1), True),
        ((2, 70000), (1,), True),
    ],
)
def test_sums_across_any_dimensions(shape, dims, has_shares):
    function = lambda x: ((x * 2).sum(dims), (x * x).mean(dims, keepdim=True))
    [kernel] = kernels_of(function, draw(shape), **within(scale=30))
    assert ("with shares" in kernel) == has_shares


@pytest.mark.parametrize("dtype", DTYPES)
def test_sums_of_several_kinds_in_one_loop(dtype):
    def sums(x):
        y = x * 2
        return y, y.sum((0, 1)), y.sum(1), y.mean(), y.sum((0, 2)) + 1

    assert len(kernels_of(sums, draw((20, 30, 16), dtype=dtype), **within(dtype, 30))) == 2


def test_sums_are_finished_by_one_launch(driver):
    function = lambda x, y, z: (x.sum(0), y.sum(0), z.sum())
    arguments = draw((3000, 68), (2500, 40), 200000)
    assert_like_eager(compiled := compile_for(1, function), function, arguments, **within(scale=30))
    before = driver.stand_in_launches()
    compiled(*arguments())
    assert driver.stand_in_launches() == before + 4


def test_gathers_fuse_with_their_readers():
    def lookups(table, places, rows, columns):
        embedded = F.layer_norm(F.embedding(rows, table) + places, [32])
        return (
            embedded,
            table.gather(1, columns).sin(),
            table.index_select(1, rows[0].int() % 32) * 2,
        )

    arguments = lambda: (
        *draw((50, 32), (7, 32))(),
        torch.randint(50, (3, 7)),
        torch.randint(32, (9, 5)),
    )
    kernels = kernels_of(lookups, arguments)
    assert not any("gather" in line for line in kernels if line.startswith("dispatch"))
    assert any("gather add layer_norm" in line and "packs of 4" in line for line in kernels)


def test_a_table_is_read_before_it_is_written():
    def shuffle(x, order):
        x.mul_(2)
        picked = x.gather(1, order)
        return picked + x.add_(1)

    kernels_of(shuffle, lambda: (torch.randn(4, 600), torch.randint(600, (4, 600))))


def test_cross_entropy():
    def arguments():
        labels = torch.randint(5000, (6,))
        labels[1] = -100
        return torch.randn(6, 5000).bfloat16().requires_grad_(), labels

    kernels = kernels_of(
        lambda x, y: F.cross_entropy(x.float(), y), arguments, **within(torch.bfloat16, 1e-4)
    )
    assert any(line.startswith("loop to log_softmax") for line in kernels)
    assert any(line.startswith("loop eq where sum exp mul sub _to_copy") for line in kernels)


def test_the_parts_of_concatenations_share_a_launch():
    def rotate(x, cache):
        return torch.cat([-x[..., 8:], x[..., :8]], -1), torch.cat([cache, x], 1)

    [kernel] = kernels_of(rotate, draw((3, 1, 16), (3, 5, 16)))
    assert "and 3 more" in kernel


def test_writes_that_overlap_do_not_share_a_launch():
    def overwrite(x, y):
        x[:600].copy_(y)
        x[300:].mul_(y)
        return x[100:700] + 1

    assert len(kernels_of(overwrite, draw(900, 600))) == 3


@pytest.mark.parametrize(
    "make", [torch.optim.AdamW, lambda p, **k: torch.optim.SGD(p, momentum=0.9, **k)]
)
def test_an_optimizer_step_over_many_tensors(make, driver):
    def train(wrap):
        torch.manual_seed(0)
        weights = [torch.randn(4 + i % 5, 12).requires_grad_() for i in range(70)]
        optimizer = make(weights, lr=0.1, foreach=True)
        step = wrap(optimizer.step)
        for _ in range(6):
            optimizer.param_groups[0]["lr"] *= 0.9
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            before = driver.stand_in_launches()
            step()
        return weights, step, driver.stand_in_launches() - before

    weights, step, launches = train(lambda function: compile_for(1, function))
    torch.testing.assert_close(weights, train(lambda function: function)[0])
    assert 0 < launches <= 6
    assert "_foreach" not in description(step).split("plan, with")[-1]


def test_sizes_are_parameters(driver):
    function = lambda x, bias: (x + bias).softmax(-1).sum(0)
    compiled = compile_for(1, function, dynamic=True)
    assert_like_eager(compiled, function, draw((3, 200), 200))
    before = driver.stand_in_compilations()
    for rows, columns in ((4, 200), (2, 136), (4, 1000)):
        assert "tier 1" in assert_like_eager(compiled, function, draw((rows, columns), columns))
    assert driver.stand_in_compilations() == before


def test_offsets_past_32_bits(switch_on):
    # Pages that nobody touches take no memory.
    memory = torch.frombuffer(mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE), dtype=torch.uint8)
    far = memory.as_strided((3, 2, 64), ((2 << 30) + 64, 128, 1))
    arguments = lambda: [far.copy_(torch.randint(255, far.shape))]
    function = lambda x: (x.float() * 2, (x / 255).softmax(-1), x.float().sum(1))
    compiled = compile_for(1, function)
    for _ in range(3):
        [x] = arguments()
        torch.testing.assert_close(compiled(x), function(x))
    assert "tier 1" in description(compiled)
    assert any("Index = Long" in source for source, _ in _native.cuda_kernels())
