"""An op that raises after a random draw or a write stays in its graph, and has an exit."""

import contextlib
import copy
import traceback

import firesteel
import pytest
import torch
import torch.nn.functional as F
import transformers
from replaying import description
from torch import nn


def outcome(function, *arguments):
    try:
        return function(*arguments), None
    except Exception as error:
        lines = [(each.name, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
        return None, (type(error), str(error), lines, repr(error.__context__))


def assert_one_graph(compiled):
    stats = firesteel.stats(compiled)
    assert (stats.direct_calls, stats.residual_calls, stats.fallbacks) == (0, 0, 0)
    assert description(compiled).count("\nplan") == 1


def compare(make, inputs, *, warm_up=1):
    """`make` gives a function and what tells its state. Each input after the first must replay."""
    (function, state), (twin, twin_state) = make(), make()
    compiled = firesteel.compile(twin)
    errors = []
    for index, arguments in enumerate(inputs):
        sides = []
        for side, tell in ((compiled, twin_state), (function, state)):
            torch.manual_seed(index)
            own = copy.deepcopy(arguments)
            result, error = outcome(side, *own)
            sides.append((error, (result, own, tell(), torch.rand(2))))
        assert sides[0][0] == sides[1][0]
        torch.testing.assert_close(sides[0][1], sides[1][1])
        assert torch.is_grad_enabled()
        errors.append(sides[0][0])
        if index == warm_up:
            assert firesteel.stats(compiled).replays >= 1
            assert firesteel.stats(compiled).direct_calls == 0
    return compiled, errors


def labelled(*labels):
    return [(torch.randn(4, 3), torch.tensor([0, 1, 2, label])) for label in labels]


def bert():
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
    )
    return transformers.BertForMaskedLM(config), lambda: torch.randint(50, (2, 6)), (2, 6)


def gpt2():
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2)
    return transformers.GPT2LMHeadModel(config), lambda: torch.randint(50, (2, 6)), (2, 6)


def resnet():
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[32, 64], depths=[1, 1], num_labels=50
    )
    model = transformers.ResNetForImageClassification(config)
    return model, lambda: torch.randn(4, 3, 32, 32), (4,)


@pytest.mark.parametrize("make", [bert, gpt2, resnet])
def test_a_model_trains_as_one_graph_and_refuses_a_bad_label_as_in_eager(make):
    model, draw, label_sizes = make()
    outcome(lambda: model.train()(draw(), labels=torch.zeros(label_sizes, dtype=torch.long)))
    twin = copy.deepcopy(model)
    compiled = firesteel.compile(twin, fullgraph=True)
    for step, is_bad in enumerate([False, False, True, False, True, False]):
        x, labels = draw(), torch.randint(50, label_sizes)
        labels.view(-1)[-1] += 50 * is_bad
        sides = []
        for side in (compiled, model):
            torch.manual_seed(step)
            side.zero_grad()
            loss, error = outcome(lambda: side(x, labels=labels).loss)
            assert (error is not None) == is_bad
            if not is_bad:
                loss.backward()
            gradients = [each.grad for each in side.parameters()]
            sides.append((error and error[:2], (loss, gradients, side.state_dict(), torch.rand(2))))
        assert sides[0][0] == sides[1][0]
        torch.testing.assert_close(sides[0][1], sides[1][1], rtol=1e-3, atol=1e-4)
        if step == 1:
            assert_one_graph(compiled)
    # The way on from the exit is recorded once, like any other.
    assert firesteel.stats(compiled)[:2] == (4, 2)
    assert firesteel.stats(compiled).direct_calls == 0


def test_what_comes_before_shows_and_what_comes_after_does_not():
    def make():
        norm, log, total = nn.BatchNorm1d(3), [], torch.zeros(3)

        def f(x, labels):
            h = F.dropout(norm(x), 0.5)
            total.add_(h.detach().sum(0))
            entry = [h.exp(), 1]
            log.append(entry)
            loss = F.cross_entropy(h, labels)
            entry.append(2)
            total.mul_(2)
            log.append([torch.rand(3)])
            return loss

        return f, lambda: (norm.state_dict(), log, total)

    compiled, errors = compare(make, labelled(0, 1, 7, 2, 7, 7))
    assert [error is not None for error in errors] == [False, False, True, False, True, True]
    assert firesteel.stats(compiled)[:2] == (4, 2)


def test_a_handler_sees_the_variables_with_their_history():
    def make():
        weight = torch.ones(3, requires_grad=True)

        def loss_of(h, labels):
            return F.cross_entropy(h.tanh(), labels)

        def f(x, labels):
            try:
                parts = {"h": F.dropout(x * weight, 0.5).sin()}
                h = parts["h"] * 2
                h += 1
                loss = loss_of(h, labels)
                parts["h"] = loss
                h = h.cos()
            except IndexError:
                loss = h.mean() + parts["h"].sum()
            return torch.autograd.grad(loss + h.sum(), weight)

        return f, tuple

    compiled, errors = compare(make, labelled(0, 1, 7, 2, 7, 7), warm_up=None)
    assert not any(errors) and firesteel.stats(compiled)[:2] == (4, 2)
    assert "exit" in description(compiled).split("\nexit:")[0].split("\nplan")[1]


def test_cleanups_run_and_the_error_has_its_context():
    def make():
        log = []

        def lines():
            try:
                yield 1
            finally:
                log.append(0)

        def f(x, labels):
            try:
                raise KeyError("first")
            except KeyError:
                with torch.no_grad():
                    try:
                        for _ in lines():
                            x = F.dropout(x, 0.5)
                            x = F.nll_loss(x, labels)
                    finally:
                        log.append(x + 1)
            return x

        return f, lambda: [each for each in log if torch.is_tensor(each)] + [len(log)]

    _, errors = compare(make, labelled(0, 1, 7, 2, 7))
    assert "first" in errors[-1][3]


def test_a_loop_over_a_dict_goes_on_after_a_caught_error():
    def make():
        tables = {name: torch.arange(size + 0.0) for name, size in zip("abc", (9, 3, 9))}

        def f(x, labels):
            found = []
            for table in tables.values():
                with contextlib.suppress(IndexError):
                    found.append(torch.rand(1) + table[labels])
                try:
                    found.append(torch.rand(1) + table[labels])
                except IndexError:
                    found.append(x)
            return found

        return f, tuple

    compare(make, labelled(0, 1, 7, 2, 7, 11, 11), warm_up=None)


@pytest.mark.parametrize(
    "op",
    [
        lambda x, i: x.index_add_(0, i, torch.ones(4, 3)),
        lambda x, i: x.index_copy_(0, i, x.flip(0)),
        lambda x, i: x.__setitem__((i, 0), 5.0),
        lambda x, i: torch.multinomial(3.5 - i, 2),
        lambda x, i: torch.rand(4) + 14 // (i - 7),
        lambda x, i: F.embedding(i, x.mul_(2)),
    ],
)
def test_an_op_that_itself_writes_or_draws_is_not_run_twice(op):
    compiled, errors = compare(lambda: (op, tuple), labelled(3, 3, 7, 3, 7))
    assert errors[2] and errors[4] and not errors[3]
    assert_one_graph(compiled)


def test_an_op_without_a_row_raises_for_itself():
    def f(x, shift):
        noise = torch.rand(3)
        return torch.linalg.cholesky(torch.eye(3) * shift) + noise, x.add_(1)

    inputs = [(torch.zeros(2), torch.tensor(shift)) for shift in (1.0, 2.0, -1.0, 3.0, -2.0)]
    _, errors = compare(lambda: (f, tuple), inputs)
    assert errors[2][0] is errors[4][0] is torch.linalg.LinAlgError


def test_an_op_without_a_row_may_change_the_sizes_of_its_result():
    def f(x, counts):
        scaled = F.dropout(x.add_(1), 0.5) * 2
        return scaled.sum() + torch.ops.aten._dim_arange(x, 0).sum() + x.tensor_split(counts)[1]

    inputs = [(torch.ones(6), torch.tensor([start])) for start in (2, 2, 3, 4, 1)]
    _, errors = compare(lambda: (f, tuple), inputs, warm_up=None)
    assert not any(errors)


def test_a_bound_that_changes():
    def f(x, low):
        return F.hardtanh(F.dropout(x, 0.5), low, 1.0) if low < 0 else x

    def g(x, low):
        return torch.ops.aten.hardtanh(x.mul_(2), low, 1.0)

    for function in (f, g):
        inputs = [(torch.randn(5), low) for low in (-1.0, -0.5, -0.25, 2.0, -0.1)]
        compare(lambda: (function, tuple), inputs, warm_up=2)


def test_layers_keep_their_exits_and_a_loop_over_time_becomes_a_cycle():
    def layers(x, labels, tables):
        for table in tables:
            x = F.dropout(x, 0.1) + table[labels]
        return x

    tables = [torch.randn(8, 3) for _ in range(100)]
    compiled, _ = compare(lambda: (layers, tuple), [(*each, tables) for each in labelled(0, 1)])
    assert_one_graph(compiled)

    def sample(weights, count):
        for _ in range(count):
            weights = weights + torch.multinomial(weights, 1)
        return weights

    inputs = [(torch.ones(4), count) for count in range(3, 300, 2)]
    compiled, _ = compare(lambda: (sample, tuple), inputs, warm_up=None)
    assert firesteel.stats(compiled).fallbacks == 0 and firesteel.stats(compiled).replays > 130
