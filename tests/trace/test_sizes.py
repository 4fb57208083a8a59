"""One recording serves every size that takes the same path."""

import math
import random
import re

import einops
import firesteel
import pytest
import torch
import torch.nn.functional as F
import transformers
from replaying import description, steps
from torch import nn


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
        return {f"{type(error).__name__}: {error}": None}


def compare(compiled, function, make_arguments, sizes):
    for seed, size in enumerate(sizes):
        sides = []
        for side in (compiled, function):
            torch.manual_seed(seed)
            arguments = make_arguments(size)
            sides.append((outcome(side, *arguments), arguments, torch.rand(1)))
        torch.testing.assert_close(*sides, equal_nan=True, rtol=1e-4, atol=1e-4)
        if torch.is_tensor(result := sides[1][0]) and result.numel() > 0:
            kept = [dim for dim, size in enumerate(result.shape) if size > 1]
            assert [sides[0][0].stride(dim) for dim in kept] == [result.stride(dim) for dim in kept]


def rows(count):
    return [torch.randn(count, 6)]


def assign(x):
    y = x.new_zeros(len(x) + 2, 6)
    y[1:-1] = x
    y[len(x) // 2, 2:] = 7
    return y


PROGRAMS = {
    "pointwise": lambda x: (x * x.shape[0] + 1).tanh() / math.sqrt(x.numel()),
    "view": lambda x: (x * 2).view(x.size(0), 2, -1).transpose(0, 1).reshape(-1, len(x)) + 1,
    "size_of_a_result": lambda x: (y := torch.cat([x, x[2:]]) + 1).view(y.shape[0] * 2, 3) * 2,
    "slices": lambda x: x[1:-1, None, ::2] + x[-1, :3] + x[:5][..., 0].sum(),
    "gathers": lambda x: x[torch.arange(len(x) - 1, -1, -2)][:, torch.arange(3)] * 2,
    "assignments": assign,
    "masks": lambda x: (
        (x @ x.t()).masked_fill(torch.ones(len(x), len(x)).triu(1) > 0, -9).softmax(1)
    ),
    "torch_size": lambda x: x.sum(1).expand(x.shape[:1] + x.shape[:1]) * x.shape.numel(),
    "padding": lambda x: F.pad(x, (0, 0, 0, -len(x) % 4)).unflatten(0, (-1, 4)).mean(1),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, scale=1 / len(x)),
    "convolution": lambda x: F.conv1d(x.t(), torch.ones(2, 6, 3)).relu(),
    "contiguous": lambda x: x.t().contiguous().add_(1) + x.contiguous().t(),
    "random": lambda x: F.dropout(x, 0.5) + torch.rand(len(x), 1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_second_recording_serves_the_rest(name):
    compiled = firesteel.compile(PROGRAMS[name], fullgraph=True)
    compare(compiled, PROGRAMS[name], rows, [4, 5, 6, 7, 40, 3, 6, 300])
    assert firesteel.stats(compiled)[:3] == (6, 2, 0)
    assert description(compiled).count("segment:") == 2
    assert "loop" in description(compiled).split("for changing sizes")[1] or name == "attention"
    compare(compiled, PROGRAMS[name], rows, [2, 1, 0, 1, 0, 2, 9])


@pytest.mark.parametrize(("dynamic", "recordings"), [(None, 2), (True, 1), (False, 5)])
def test_the_option(dynamic, recordings):
    model = nn.Sequential(nn.Linear(6, 3), nn.Tanh())
    compiled = firesteel.compile(model, dynamic=dynamic)
    compare(compiled, model, rows, [2, 3, 4, 5, 6, 2])
    assert firesteel.stats(compiled).recordings == recordings


def test_marked_dimensions_change_from_the_first_call():
    compiled, x = firesteel.compile(lambda x: x.sum(0) * len(x)), torch.ones(3, 2)
    firesteel.mark_dynamic(x, -2)
    compiled(x)
    assert compiled(torch.ones(5, 2)).tolist() == [25, 25]
    assert firesteel.stats(compiled)[:2] == (1, 1)
    assert compiled(torch.ones(5, 1)).tolist() == [25]
    assert firesteel.stats(compiled)[:2] == (1, 2)
    with pytest.raises(IndexError, match="dim 2 for a tensor of rank 2"):
        firesteel.mark_dynamic(x, 2)
    with pytest.raises(TypeError, match="expects a tensor"):
        firesteel.mark_dynamic([1], 0)


def test_equal_sizes_are_not_taken_for_one():
    def function(a, b):
        return (a[:, None] * b).view(len(a), len(b), 1).expand(len(a), len(b), 4) + 1

    compiled = firesteel.compile(function, dynamic=True)
    compare(compiled, function, lambda sizes: [*map(torch.randn, sizes)], [(4, 4), (3, 5), (5, 3)])
    assert firesteel.stats(compiled).recordings == 1


WINDOWS = {
    "padding": lambda x, k: F.conv2d(x, torch.ones(1, 1, 3, 3), None, 1, k - 1, 1, 1),
    "stride": lambda x, k: F.conv2d(x, torch.ones(1, 1, 3, 3), stride=k, padding=1),
    "dilation": lambda x, k: F.conv2d(x, torch.ones(1, 1, 3, 3), dilation=k, padding="same"),
    "one side": lambda x, k: F.avg_pool2d(x, (1, k), (k, 1)),
    "pooling": lambda x, k: F.max_pool2d(x, k),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_number_that_equals_a_default_keeps_its_place(name):
    def function(x):
        return WINDOWS[name](x, len(x))

    compiled = firesteel.compile(function)
    compare(compiled, function, lambda size: [torch.randn(size, 1, 8, 8)], [2, 1, 3, 4])
    assert firesteel.stats(compiled).replays == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2**x,
        lambda x: F.rms_norm(x, (5,)),
        lambda x: F.scaled_dot_product_attention(x, x, x),
    ],
)
def test_strides_in_a_new_order(function):
    def arguments(order):
        return [torch.randn(5, 5, 5, 5).permute(order)]

    compiled = firesteel.compile(function, dynamic=True)
    compare(compiled, function, arguments, [(0, 1, 2, 3), (0, 3, 1, 2), (0, 1, 3, 2), (1, 0, 2, 3)])
    assert firesteel.stats(compiled).replays >= 2


def test_a_cache_that_is_keyed_by_shapes():
    def function(x):
        return einops.reduce(einops.rearrange(x * 2, "n (a b) -> a n b", a=2), "a n b -> n", "sum")

    compiled = firesteel.compile(function)
    compare(compiled, function, rows, [*range(2, 30)] * 2)
    assert firesteel.stats(compiled).recordings <= 6


def test_what_is_kept_for_each_size_is_bounded():
    compiled = firesteel.compile(lambda x: x * 2 + 1)
    for size in range(1, 1000):
        assert compiled(torch.ones(size)).sum() == 3 * size
    assert re.search(r"with (\d+) plans", description(compiled))[1] == "256"


def test_data_dependent_sizes_are_fused_too():
    def function(x):
        picked = x[x[:, 0] > 0]
        return (picked * 2 + 1).tanh().sum(0) / max(len(picked), 1)

    compiled = firesteel.compile(function, fullgraph=True)
    compare(compiled, function, rows, [50] * 30)
    assert firesteel.stats(compiled).recordings <= 3
    assert "MulAdd Tanh" in description(compiled).split("for changing sizes")[1]


def bert():
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64}
    config = transformers.BertConfig(vocab_size=99, num_hidden_layers=2, **sizes)
    return transformers.BertForMaskedLM(config)


@pytest.mark.parametrize("training", [False, True])
def test_bert_over_a_hundred_lengths(training):
    model = bert().train(training)
    compiled = firesteel.compile(model)
    for length in random.Random(0).sample(range(1, 129), 100):
        ids, sides = torch.randint(99, (2, length)), []
        for side in (compiled, model):
            torch.manual_seed(length)
            model.zero_grad()
            with torch.set_grad_enabled(training):
                result = side(ids, labels=ids)
            if training:
                result.loss.backward()
            sides.append((result.logits, [each.grad for each in model.parameters()]))
        torch.testing.assert_close(*sides, rtol=1e-4, atol=1e-4)
    assert firesteel.stats(compiled).recordings <= 4
    assert ("backward" in description(compiled).split("for changing sizes", 1)[1]) == training


def llama():
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=99, num_hidden_layers=2, intermediate_size=64, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.mark.parametrize("whole_module", [False, True])
@pytest.mark.parametrize("search", [{}, {"do_sample": True}, {"num_beams": 3}], ids=str)
def test_generation(search, whole_module):
    plain, model = llama(), llama()
    model.load_state_dict(plain.state_dict())
    if whole_module:
        model = compiled = firesteel.compile(model)
    else:
        model.forward = compiled = firesteel.compile(model.forward)
    for length in (5, 9, 3, 17, 12):
        prompt, sides = torch.randint(3, 99, (1, length)), []
        for side in (model, plain):
            torch.manual_seed(length)
            sides.append(side.generate(prompt, min_new_tokens=20, max_new_tokens=20, **search))
        assert torch.equal(*sides)
    counts = firesteel.stats(compiled)
    assert (counts.calls, counts.fallbacks, counts.residual_calls) == (100, 0, 0)
    assert counts.recordings <= 8
    assert "attention" in steps(compiled)


STATEMENTS = [
    "{0} * {1}",
    "{0} + {1}.t()",
    "{0} @ {1}.t()",
    "{0}.t()",
    "{0}.tanh() * len({1})",
    "{0}.clone().add_({1}[:1, :1])",
    "{0}.mul_(2)",
    "{0}.contiguous()",
    "{0}.reshape(-1, {1}.shape[1])",
    "{0}.view({0}.size(1), -1)",
    "{0}[1:]",
    "{0}[:3, : len({1})]",
    "{0}[-len({1}) :: 2]",
    "{0}[len({1}) - 2][None]",
    "{0}.sum(0, keepdim=True)",
    "{0}.amax(1, keepdim=True)",
    "{0}.softmax(-1)",
    "{0}.squeeze(0).unsqueeze(-1).flatten(1)",
    "{0}[:1].expand({1}.shape[0], -1)",
    "{0}.chunk(2)[-1]",
    "{0}.split(2, 1)[0]",
    "{0}.repeat(1, len({1}) % 3)",
    "torch.cat([{0}, {1}])",
    "torch.cat([{0}, {0}], 1)",
    "torch.arange({0}.numel()).view_as({0}) - {0}",
    "F.layer_norm({0}, {0}.shape[1:])",
    "{0} if {0}.shape == {1}.shape else {1}",
    "{0} + 1 if {0}.is_contiguous() else {0}.tril({1}.shape[0] - 3)",
]


@pytest.mark.parametrize("seed", range(200))
def test_random_programs(seed):
    draw, names, lines = random.Random(seed), ["a", "b"], []
    for index in range(draw.randint(1, 6)):
        lines.append(
            f"    v{index} = {draw.choice(STATEMENTS).format(*draw.choices(names[-3:], k=2))}"
        )
        names.append(f"v{index}")
    source, scope = "\n".join(["def f(a, b):", *lines, f"    return {names[-1]}"]), {}
    print(source)
    exec(source, {"torch": torch, "F": F}, scope)

    def make_arguments(sizes):
        a, b = torch.randn(sizes[:2]), torch.randn(sizes[2:])
        return a.t().contiguous().t() if sum(sizes) % 5 == 0 else a, b

    sizes = [draw.choices([0, 1, 2, 3, 4, 6], [1, 3, 3, 3, 3, 3], k=4) for _ in range(25)]
    sizes = [each[:2] * 2 if draw.random() < 0.6 else each for each in sizes] * 2
    compiled = firesteel.compile(scope["f"], fullgraph=True, dynamic=bool(seed % 2) or None)
    compare(compiled, scope["f"], make_arguments, sizes)
    assert firesteel.stats(compiled).replays >= 25


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_new_length_plans_only_what_follows_it(dtype):
    weights = [torch.randn(16, 16, dtype=dtype) / 4 for _ in range(8)]

    def step(x, caches):
        grown = []
        for weight, cache in zip(weights, caches, strict=True):
            for _ in range(8):
                x = (x @ weight).tanh_() + x.flip(-1) * 0.1
            row = x.view(-1, 2, 8).transpose(0, 1)
            grown.append(torch.cat([cache, row], 1))
            x = x + grown[-1].mean(1).flatten()
        return x, row, grown

    compiled, close = firesteel.compile(step, fullgraph=True), 1e-4 if dtype.itemsize == 4 else 0.1
    for rows, length in [
        (1, 2),
        (1, 3),
        (1, 4),
        (1, 5),
        (1, 6),
        (3, 6),
        (3, 7),
        (3, 8),
        (1, 9),
        (1, 10),
    ]:
        x, caches = torch.randn(rows, 16, dtype=dtype), torch.randn(8, 2, length, 8, dtype=dtype)
        before = firesteel.stats(compiled)
        with torch.no_grad():
            ours, eager = (side(x, [each.clone() for each in caches]) for side in (compiled, step))
        torch.testing.assert_close(ours, eager, check_stride=rows > 1, rtol=close, atol=close)
        if length in (5, 8, 10):
            assert "the latest is in parts" in description(compiled)
            assert firesteel.stats(compiled).replays == before.replays + 1
            assert firesteel.stats(compiled).dispatched_ops == before.dispatched_ops + 64
