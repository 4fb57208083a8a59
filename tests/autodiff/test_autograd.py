"""Compiled backward graphs inside eager autograd: where nodes are cut, and what they save."""

import copy
import gc
import random
import re

import firesteel
import pytest
import torch
import torch.nn.functional as F
from replaying import assert_replays, description, randn, steps
from torch import nn
from torch.profiler import profile
from torch.utils.checkpoint import checkpoint


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def regions(compiled):
    """For each region, the number of values that it saves."""
    found = re.findall(r"^  region .*saves(.*)$", description(compiled), re.MULTILINE)
    return [saved.count("%") for saved in found]


def agree(make_outcome, function, calls=3, fullgraph=False, **tolerances):
    """Compare `make_outcome(side)` for the compiled function and the plain one, on fresh values."""
    compiled = firesteel.compile(function, fullgraph=fullgraph)
    for seed in range(calls):
        replays, sides = firesteel.stats(compiled).replays, []
        for side in (compiled, function):
            torch.manual_seed(seed)
            sides.append(make_outcome(side))
        torch.testing.assert_close(*sides, equal_nan=True, **tolerances)
    assert firesteel.stats(compiled).replays > replays
    return compiled


def bytes_held_by(make_result):
    with profile(profile_memory=True) as profiler:
        result = make_result()
    assert result is not None
    return sum(event.self_cpu_memory_usage for event in profiler.events())


def test_backward_is_fused_and_inference_builds_none():
    def loss(x, scale):
        return F.silu(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * scale).mean()

    def outcome(side):
        leaves = leaf(300, 200), leaf(200)
        return torch.autograd.grad(side(*leaves), leaves)

    compiled = agree(outcome, loss)
    assert "dispatch" not in steps(compiled)
    assert steps(compiled).count("loop") <= 4
    inference = firesteel.compile(loss)
    with torch.no_grad():
        for _ in range(2):
            assert inference(leaf(3, 4), leaf(4)).grad_fn is None
    assert regions(inference) == []


def test_saves_less_than_eager_and_frees_it_in_backward():
    def function(x):
        return (0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3)))).sum()

    compiled, x = firesteel.compile(function), leaf(100_000)
    compiled(x)
    assert bytes_held_by(lambda: compiled(x)) < 1000 < bytes_held_by(lambda: function(x))

    weight = leaf(300, 300)
    deep = firesteel.compile(lambda x: ((x @ weight).tanh() @ weight).tanh().sum())
    x = torch.randn(500, 300)

    def step(retain):
        loss = deep(x)
        torch.autograd.grad(loss, weight, retain_graph=retain)
        return loss

    step(False)
    assert bytes_held_by(lambda: step(False)) < 1000
    assert bytes_held_by(lambda: step(True)) >= 2 * x.nbytes


def test_a_result_that_saves_itself_is_no_cycle():
    compiled, x = firesteel.compile(lambda x: (x + 1).exp()), leaf(100_000)
    compiled(x)
    gc.disable()
    try:
        assert bytes_held_by(lambda: compiled(x).shape) < 1000
    finally:
        gc.enable()
    assert regions(compiled) == [1]


def test_regions_are_cut_for_the_sake_of_gradient_buckets():
    model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(5)))
    compiled = firesteel.compile(model)
    for _ in range(2):
        compiled(torch.randn(1, 2048)).sum().backward()
    assert len(regions(compiled)) == 3


def test_an_op_with_no_rule_is_taped_between_regions():
    def outcome(side):
        x = leaf(4, 4)
        return torch.autograd.grad(side(x), x)

    compiled = agree(outcome, lambda x: (x.sin() * 2).cumsum(0).cos().sum(), fullgraph=True)
    assert len(regions(compiled)) == 2
    assert "cumsum, taped" in description(compiled)


def test_numbers_that_change_are_saved_with_their_call():
    compiled = firesteel.compile(lambda x, scale: (x * scale).sin().sum())
    leaves = [leaf(3) for _ in range(5)]
    sum(compiled(x, 0.5 + i) for i, x in enumerate(leaves)).backward()
    for i, x in enumerate(leaves):
        torch.testing.assert_close(x.grad, (x.detach() * (0.5 + i)).cos() * (0.5 + i))
    assert firesteel.stats(compiled).replays == 3


def test_third_derivatives():
    def outcome(side):
        x, weight = leaf(5, 3), leaf(3, 3)
        y, found = side(x, weight), []
        for _ in range(3):
            (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
            found.append(y)
        return found, torch.autograd.grad(y.square().sum(), weight)

    agree(outcome, lambda x, w: ((x @ w).tanh() @ w).sigmoid(), rtol=1e-3, atol=1e-4)


def test_batched_gradients_can_arrive():
    agree(
        lambda side: torch.autograd.functional.jacobian(side, leaf(4, 3), vectorize=True),
        lambda x: torch.cat([x[:2].tanh(), x[2:] * 2]).softmax(-1),
    )


def test_sparse_gradients_can_arrive():
    def outcome(side):
        x = leaf(4, 3)
        rows = F.embedding(torch.tensor([1, 1, 3]), side(x), sparse=True)
        return torch.autograd.grad(rows.sum(), x)[0].to_dense()

    agree(outcome, lambda x: x * 3 + 1)


def test_replacing_saved_data_is_an_error_and_no_crash():
    compiled = firesteel.compile(lambda x, y: (x * y).sum())
    for _ in range(2):
        x, y = leaf(1000), torch.randn(1000)
        loss = compiled(x, y)
    y.data = torch.ones(3)
    with pytest.raises(RuntimeError, match="data replaced"):
        loss.backward()


@pytest.mark.parametrize("function", [F.linear, lambda x, w: x @ w.t(), torch.mul])
def test_data_that_is_swapped_back_before_backward(function):
    def outcome(side):
        x, weight = leaf(3, 3), leaf(3, 3)
        full, weight.data = weight.data, weight.data.sign()
        y = side(x, weight)
        weight.data = full
        return torch.autograd.grad(y.sum(), (x, weight))

    assert regions(agree(outcome, function))


def test_tensors_that_eager_does_not_save_may_be_written():
    def function(q, mask, x, weight):
        attended = F.scaled_dot_product_attention(q, q, q, mask[None])
        masked = F.scaled_dot_product_attention(q, q * 2, q, mask).sin()
        return attended, masked, F.linear(x.transpose(0, 1), weight), F.rms_norm(x, (4,), weight[0])

    def outcome(side):
        q, weight = leaf(1, 1, 4, 4), leaf(4, 4)
        mask, x = torch.rand(4, 4) > 0.2, torch.randn(2, 3, 4)
        results = side(q, mask, x, weight)
        results[0].mul_(2)
        mask.logical_not_()
        x.normal_()
        return torch.autograd.grad(sum(each.square().sum() for each in results), (q, weight))

    assert "attention gradient" in description(agree(outcome, function, rtol=1e-4, atol=1e-4))


def test_gradients_taken_inside():
    def energy(a, b):
        value = (a.sin() * b).sum()
        return value, value * 2

    def function(x, weight):
        (slope,) = torch.autograd.grad((x @ weight).tanh().sum(), x, create_graph=True)
        both, aux = torch.func.grad(energy, argnums=(0, 1), has_aux=True)(slope, x.exp())
        return (both[0] * both[1]).sum() + aux

    def outcome(side):
        leaves = leaf(2, 3), leaf(3, 3)
        return torch.autograd.grad(side(*leaves), leaves)

    assert regions(agree(outcome, function, rtol=1e-4, atol=1e-4))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_around_a_compiled_block(reentrant):
    def outcome(side):
        x = leaf(8)
        side(x)
        checkpoint(side, x * 2, use_reentrant=reentrant).sum().backward()
        return x.grad, torch.rand(1)

    agree(outcome, lambda x: F.dropout(x.tanh(), 0.5) * x)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_tensors_are_graph_values(layout):
    def function(matrix, x):
        scaled = matrix * 2
        dense = torch.sparse.mm(scaled, (x * 3).tanh()).sin() + 1
        return dense, scaled, dense.detach().relu().to_sparse(layout=layout)

    def outcome(side):
        matrix, x = torch.randn(6, 6).relu().to_sparse(layout=layout), leaf(6, 2)
        dense, *sparse = side(matrix, x)
        return dense, sparse, torch.autograd.grad(dense.sum(), x)

    compiled = agree(outcome, function, fullgraph=True)
    assert description(compiled).count("segment:") == 1
    assert len(regions(compiled)) == 2


def test_sparse_embedding_gradients():
    table = nn.Embedding(9, 4, sparse=True)

    def outcome(side):
        return torch.autograd.grad(side(torch.randint(9, (5,))), table.weight)

    compiled = agree(outcome, lambda ids: table(ids).tanh().square().sum(), fullgraph=True)
    assert len(regions(compiled)) == 1


def test_one_compiled_model_serves_every_precision_in_any_order():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 2)
    )
    twin, compiled = copy.deepcopy(model), firesteel.compile(model, fullgraph=True)
    scalers = [torch.amp.GradScaler("cpu", init_scale=64) for _ in range(2)]
    half = torch.bfloat16, torch.float16
    settings = [(torch.float32, low) for low in (None, *half)] + [(cast, None) for cast in half]
    settings = [(*each, training) for each in settings for training in (False, True)] * 4
    random.Random(0).shuffle(settings)
    for seed, (cast, low, training) in enumerate(settings):
        twin.to(cast).load_state_dict(model.to(cast).state_dict())
        sides = []
        for side, scaler in zip((compiled, twin), scalers, strict=True):
            torch.manual_seed(seed)
            side.train(training).zero_grad()
            with torch.autocast("cpu", low, low is not None), torch.set_grad_enabled(training):
                y = side(torch.randn(4, 8, dtype=cast))
            if training and low == torch.float16:
                scaler.scale(y.float().square().mean()).backward()
                scaler.step(torch.optim.SGD(side.parameters(), 0.1))
                scaler.update()
            elif training:
                y.float().square().mean().backward()
            sides.append((y, [each.grad for each in side.parameters()], side.state_dict()))
        tolerance = 1e-5 if (cast, low) == (torch.float32, None) else 1e-2
        torch.testing.assert_close(*sides, rtol=tolerance, atol=tolerance)
    assert firesteel.stats(compiled).replays == 30


STATEMENTS = [
    *(f"{{0}}.{name}()" for name in "tanh sigmoid relu sin t clone detach".split()),
    *(f"{{0}} {operator} {{1}}" for operator in "+-*@"),
    *(f"({{0}} + 1).{name}" for name in ["relu_()", "mul_({1})", "add_({1})", "sigmoid_()"]),
    "{0}.mul_(0.5)",
    "{0}.add_({1}.sum(0))",
    "{0}.softmax(-1)",
    "{0}.cumsum(0)",
    "{0}.sum(0).expand(3, 3)",
    "{0} * {1}.mean()",
    "torch.cat([{0}[:1], {1}[1:]])",
    "torch.stack({0}.unbind(1)[::-1])",
    "F.layer_norm({0}, (3,), {1}[0])",
    "F.dropout({0}, 0.4)",
    "torch.where({0} > 0.1, {0}, {1})",
    "torch.no_grad()(torch.mul)({0}, {1})",
]


@pytest.mark.parametrize("seed", [*range(300), 1554, 2396])
def test_random_programs(seed):
    """Any values escape, are written later, and get their own backward: errors included."""
    draw, names, lines = random.Random(seed), ["a", "b", "c"], []
    for index in range(draw.randint(2, 12)):
        operands = (draw.choice(names[-4:] if draw.random() < 0.7 else names) for _ in range(2))
        lines.append(f"    v{index} = {draw.choice(STATEMENTS).format(*operands)}")
        names.append(f"v{index}")
    results = [names[-1], *draw.sample(names[3:], draw.randint(0, 2))]
    scope = {"torch": torch, "F": F}
    source = "\n".join(["def f(a, b, c):", *lines, f"    return {', '.join(results)},"])
    print(source)
    exec(source, scope)
    written, second_order = draw.randrange(12), draw.random() < 0.3

    def outcome(side):
        dtype = torch.float32 if seed % 2 else torch.float64
        leaves, seen = [torch.randn(3, 3, dtype=dtype, requires_grad=True) for _ in range(2)], []
        arguments = [leaves[0] * 1, leaves[1] * 1, torch.randn_like(leaves[0])]
        try:
            values = side(*arguments)
            seen += [(value.detach().clone(), value.requires_grad) for value in values]
            with torch.no_grad():
                for target in [*arguments, *values][written : written + 1]:
                    target.mul_(2)
            for value in values:
                wanted = [*leaves, *(each for each in values if each.requires_grad)]
                options = {"allow_unused": True, "create_graph": second_order}
                found = torch.autograd.grad(value.sin().sum(), wanted, **options)
                seen.append(found)
                if second_order:
                    total = sum(each.square().sum() for each in found if each is not None)
                    seen.append(
                        torch.autograd.grad(total, leaves, None, True, materialize_grads=True)
                    )
        except RuntimeError as error:
            seen.append({str(error)[:40]: None})
        return seen

    agree(outcome, scope["f"], calls=4, rtol=2e-3, atol=2e-3)


def test_a_custom_function_is_inlined_where_it_needs_no_gradient():
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x)
            ctx.gain = gain
            return x * gain + ctx.needs_input_grad[0], x

        @staticmethod
        def backward(ctx, grad, _):
            return grad * 7, None

    def f(x):
        scaled, same = Pair.apply(x, 2)
        return scaled, same, same is x, same.requires_grad

    assert_replays(f, randn(3))
    with torch.no_grad():
        assert_replays(f, lambda: [torch.randn(3, requires_grad=True)])
    compiled = firesteel.compile(f)
    for x in (torch.ones(1), *[torch.ones(1, requires_grad=True) for _ in range(2)]):
        scaled = compiled(x)[0]
    scaled.backward()
    assert x.grad == 7


def test_a_factory_keeps_requires_grad():
    compiled = assert_replays(lambda x: torch.zeros(3, requires_grad=True) + x, randn(3))
    assert compiled(torch.ones(3)).requires_grad


def test_a_write_of_a_tensor_by_itself_has_no_backward():
    compiled = firesteel.compile(lambda x: (y := x + 1).mul_(y).sum())
    for _ in range(2):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            compiled(torch.randn(3, requires_grad=True)).backward()
    assert firesteel.stats(compiled).replays == 1


def test_a_view_shaped_like_a_tensor_that_requires_grad_can_be_written():
    compiled = firesteel.compile(lambda x, like: x.expand_as(like))
    for _ in range(2):
        like = torch.randn(3, requires_grad=True)
        assert compiled(torch.ones(3), like).mul_(like).requires_grad
    assert firesteel.stats(compiled).replays == 1
