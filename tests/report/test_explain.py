import functools
import inspect
import json
import random
import time
import types

import firesteel
import numpy as np
import pytest
import torch
from firesteel import _native
from torch import nn
from torch.utils.checkpoint import checkpoint

SCALE = 2


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (found,) = [first + index for index, line in enumerate(lines) if text in line]
    return found


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Dropout(0.5), nn.Linear(4, 4)])
        self.settings = {"shift": 1.0, "tags": []}

    def forward(self, x, flag=False):
        for layer in self.layers:
            x = layer(x)
        x = torch.tanh(x * SCALE + self.settings["shift"]) + len(self.settings["tags"])
        print(end="")
        if x.sum() > 1000 or flag:
            x = -x
        return x.exp()


def test_it_calls_once_and_finds_the_lines():
    calls = []
    model = Net().eval()
    model.register_forward_hook(lambda *_: calls.append(1))
    report = firesteel.explain(model, torch.randn(2, 4))
    assert calls == [1] and report.stats["recordings"] == 1
    assert [(each.kind, each.site.file, each.site.line) for each in report.breaks] == [
        ("residual", __file__, line_of(Net, "print")),
        ("branch", __file__, line_of(Net, "if x.sum")),
    ]
    forward, backward = report.graphs[:2]
    assert (forward.phase, backward.phase) == ("forward", "backward")
    groups = [[op.name for op in step.ops] for step in forward.fused_groups]
    assert ["linear"] in groups and ["mul", "add", "tanh", "add"] in groups
    assert line_of(Net, "tanh") in {op.site.line for step in backward.steps for op in step.ops}
    assert report.saved_bytes > 0 and {"recording", "fuse"} <= set(report.compile_seconds)
    text = str(report)
    assert f"{__file__}:{line_of(Net, 'print')}" in text and "Print or log outside" in text
    assert json.loads(report.to_json())["breaks"][0]["site"]["line"] == line_of(Net, "print")
    assert report._repr_html_().startswith("<iframe")


def test_a_warm_callable_is_not_called_and_has_times():
    compiled = firesteel.compile(lambda x, w: (x @ w).relu().sum(0) @ w)
    for _ in range(3):
        compiled(torch.randn(8, 16), torch.randn(16, 16))
    report = firesteel.explain(compiled)
    assert firesteel.stats(compiled).calls == 3 and not report.breaks
    (graph,) = report.graphs
    assert [op.name for op in graph.steps[0].ops] == ["matmul", "relu"]
    assert [step.after for step in graph.steps] == [[], [0], [1]]
    assert all(step.seconds > 0 for step in graph.steps) and graph.arena_bytes >= 8 * 16 * 4
    assert set(report.replay_seconds) == {"guards", "inference"}


def test_saved_bytes_are_those_of_one_path():
    compiled = firesteel.compile(lambda x: (print(end=""), x.exp().sum())[1], dynamic=False)
    for size in (100, 300, 200):
        compiled(torch.ones(size, requires_grad=True))
    assert firesteel.explain(compiled).saved_bytes == 300 * 4


def test_guards_are_python_that_holds():
    model, x = Net().eval(), torch.randn(2, 4)
    guards = [guard.text for guard in firesteel.explain(model, x, flag=True).segments[0].guards]
    scope = {"self": model, "x": x, "flag": True} | globals()
    for wanted in (
        "self.layers[0].training is False",
        "self.settings['shift'] == 1.0",
        "len(self.settings['tags']) == 0",
        "SCALE == 2",
        "flag is True",
        "torch.is_grad_enabled() is True",
        "'forward' not in vars(self)",
        next(guard for guard in guards if guard.startswith("x.shape == (2, 4) and")),
        next(guard for guard in guards if guard.startswith("self.layers[1].weight.shape")),
    ):
        assert wanted in guards and eval(wanted, scope)


X = torch.ones(2, 4)


@pytest.mark.parametrize(
    ("again", "guard", "old", "new"),
    [
        (lambda m: m.train()(X), "self.layers[0].training is False", "False", "True"),
        (lambda m: m(X[:1]), "x.shape == (2, 4)", "(2, 4)", "(1, 4)"),
        (lambda m: m(X.clone().requires_grad_()), "x.requires_grad is False", "False", "True"),
        (
            lambda m: m.settings.update(shift=2.5) or m(X),
            "self.settings['shift'] == 1.0",
            "1.0",
            "2.5",
        ),
        (
            lambda m: m.settings.update(shift=X) or m(X),
            "self.settings['shift'] == 1.0",
            "1.0",
            "<a Tensor>",
        ),
        (
            lambda m: m.settings["tags"].append(1) or m(X),
            "len(self.settings['tags']) == 0",
            "0",
            "1",
        ),
        (lambda m: m.layers.append(nn.ReLU()) and m(X), "len(self.layers._modules) == 2", "2", "3"),
        (lambda m: torch.no_grad()(m)(X), "torch.is_grad_enabled() is True", "True", "False"),
    ],
)
def test_a_rerecording_names_its_guard(again, guard, old, new):
    model = firesteel.compile(Net().eval())
    model(X)
    again(model)
    first = firesteel.explain(model).rerecordings[0]
    assert (first.guard, first.old, first.new) == (guard, old, new)


def test_closures_and_computed_guards_are_spelled():
    limit = 3

    def f(x, n):
        return x + 1 if n * 2 > limit else x

    compiled = firesteel.compile(f)
    for n in (5, 6, 1):
        compiled(X, n)
    report = firesteel.explain(compiled)
    assert "limit == 3" in [guard.text for guard in report.segments[0].guards]
    assert report.rerecordings[-1].guard == "((n * 2) > limit) is True"
    assert report.rerecordings[-1].site.line == line_of(f, "return")


def test_giving_up_warns_once_with_the_line_and_the_reason():
    def f(x):
        return x + 1

    compiled = firesteel.compile(f, dynamic=False)
    with pytest.warns(RuntimeWarning) as caught:
        for size in range(1, 301):
            compiled(torch.ones(size))
    (warning,) = caught
    assert str(warning.message).startswith(f"{__file__}:{line_of(f, 'return')}: firesteel stops")
    assert "too many different paths" in str(warning.message) and "x.shape ==" in str(
        warning.message
    )
    (fallback,) = firesteel.explain(compiled).breaks
    assert (fallback.kind, fallback.count) == ("fallback", 300 - 128)


def test_a_fallback_under_a_mode():
    def f(x):
        return x + 1

    with torch.autograd.graph.save_on_cpu():
        report = firesteel.explain(f, X)
    (fallback,) = report.breaks
    assert fallback.site.line == line_of(f, "def") and "outside that context" in fallback.hint
    assert 'class="fallback"' in report.to_html()


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)


@pytest.mark.parametrize(
    ("function", "hint"),
    [
        (lambda x: x.cumsum(0).sum().backward(), "that backward is compiled"),
        (lambda x: Doubling.apply(x), "its backward only computes"),
        (lambda x: checkpoint(torch.sin, x, use_reentrant=False, debug=True), "selectively"),
        (lambda x: random.random(), "Draw from torch"),
        (lambda x: np.random.rand(), "Draw from torch"),
        (lambda x: np.sort([2, 1]), "NumPy"),
        (lambda x: time.time(), "Take the time"),
        (lambda x: firesteel.graph_break(), "Remove the graph_break"),
        (lambda x: locals(), "explicitly"),
        (lambda x: (x + 1).tolist(), "Keep the value in a tensor"),
        (lambda x: x.nonzero(), "keep the shape fixed"),
        (lambda x: [torch.rand(3)[torch.zeros(1).long()] for _ in range(40)], "In a long loop"),
        (lambda x: x.detach().index_add_(0, torch.arange(2), x + 1), "before random draws"),
        (lambda x: type("Made", (), {}), "allow_in_graph"),
    ],
)
def test_hints_fit_their_reasons(function, hint):
    found = firesteel.explain(function, torch.ones(2, requires_grad=True)).breaks
    hints = {row["name"]: row["hint"] for row in _native.tables()["reasons"]}
    assert any(hint in each.hint and each.hint == hints[each.name] for each in found), found


def test_graphs_and_groups_appear_in_the_profiler():
    compiled = firesteel.compile(lambda x, w: (x * w + 1).tanh().sum())
    x, w = torch.randn(64), torch.randn(64, requires_grad=True)
    for _ in range(3):
        compiled(x, w).backward()
    with torch.profiler.profile() as profile:
        compiled(x, w).backward()
    names = {event.key for event in profile.key_averages()}
    graph = firesteel.explain(compiled).graphs[0].name
    assert {f"firesteel::{graph}", f"firesteel::{graph} backward 1"} <= names
    assert any(name.startswith("firesteel::loop mul add tanh") for name in names)
    assert firesteel.stats(compiled).replays == 3


class Callable:
    __call__ = staticmethod(lambda first, second=0: first + 1)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        (Callable(), "first"),
        (functools.partial(lambda other, x: x + 1, 0), "x"),
        (types.MethodType(functools.partial(lambda self, x: x + 1), object()), "args[0]"),
        (torch.sin, "args[0]"),
    ],
)
def test_odd_callables(target, name):
    report = firesteel.explain(target, X)
    assert any(guard.text.startswith(f"{name}.shape") for guard in report.segments[0].guards)
    assert report.name in str(report) and "<svg" in report.to_html()


def test_bad_input():
    with pytest.raises(TypeError, match="expects a callable, got int"):
        firesteel.explain(3)


def test_a_step_with_its_backward_inside():
    weight = torch.randn(4, 3, requires_grad=True)

    @firesteel.compile
    def step(x, labels):
        loss = torch.nn.functional.cross_entropy(x @ weight, labels)
        loss.backward()
        return loss

    for _ in range(3):
        weight.grad = None
        step(torch.randn(8, 4), torch.randint(3, (8,)))
    (graph,) = firesteel.explain(step).graphs
    assert [each.kind for each in graph.steps].count("product") == 2
