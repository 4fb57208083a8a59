"""`backend=`, under torch.compile's contract."""

import copy
import pickle

import firesteel
import pytest
import torch
import torch.nn.functional as F
from torch import nn

aten = torch.ops.aten


class Collector:
    """Runs each graph on its examples, as some back ends do, and counts the later calls."""

    def __init__(self):
        self.graphs, self.calls = [], 0

    def __call__(self, module, examples, **keywords):
        assert isinstance(module, torch.fx.GraphModule)
        module(*examples)
        self.graphs.append(module)
        self.keywords = keywords

        def run(*inputs):
            self.calls += 1
            return module(*inputs)

        return run

    def phases(self):
        return [graph.meta["phase"] for graph in self.graphs]


def train(model, x, steps=3):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(steps):
        losses.append(model(x + torch.rand_like(x)).float().square().mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    return losses, model.state_dict(), torch.rand(1)


def mlp():
    return nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Dropout(0.25), nn.Linear(8, 2))


MODELS = {
    "mlp": (mlp, (2, 4, 8)),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), (2, 4, 8)),
    "convolution": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
        ),
        (2, 2, 6, 6),
    ),
    "without_rules": (lambda: nn.Sequential(nn.Linear(8, 8), nn.PReLU(), nn.Linear(8, 2)), (4, 8)),
}


@pytest.mark.parametrize("backend", [Collector, "aot_eager"])
@pytest.mark.parametrize("name", MODELS)
def test_training_is_eagers(name, backend):
    make, shape = MODELS[name]
    model, x = make(), torch.randn(shape)
    backend = backend if isinstance(backend, str) else backend()
    compiled = firesteel.compile(copy.deepcopy(model), backend=backend, fullgraph=True)
    torch.testing.assert_close(train(compiled, x), train(model, x))
    assert firesteel.stats(compiled).replays == 2
    if not isinstance(backend, str):
        assert set(backend.phases()) == {"forward", "backward"}
        assert backend.calls == 2 * len(backend.graphs)


def test_each_phase_is_one_graph():
    backend = Collector()
    compiled = firesteel.compile(mlp(), backend=backend, mode="fast", options={"level": 2})
    train(compiled, torch.randn(4, 8))
    with torch.no_grad():
        compiled(torch.randn(4, 8)), compiled(torch.randn(4, 8))
    assert backend.phases() == ["forward", "backward", "inference"]
    assert backend.keywords == {"mode": "fast", "options": {"level": 2}}


def test_a_pass_can_change_the_backward():
    def clip_gradients(module, examples):
        if module.meta["phase"] == "backward":
            output = module.graph.output_node()
            with module.graph.inserting_before(output):
                clipped = [
                    module.graph.call_function(aten.clamp, (g, -1, 1)) for g in output.args[0]
                ]
            output.args = (tuple(clipped),)
            module.recompile()
        return module

    f = firesteel.compile(lambda x: (x * x).sum(), backend=clip_gradients)
    f(torch.ones(3, requires_grad=True))
    x = torch.tensor([-5.0, 0.25, 5.0], requires_grad=True)
    f(x).backward()
    assert x.grad.tolist() == [-1, 0.5, 1]


def test_writes_constants_sizes_and_changing_numbers():
    def f(x, total, scale):
        total.add_(x.sum(), alpha=scale)
        first, second = (x * scale + torch.tensor([1.0, 2.0])).to(torch.float64).unbind(1)
        return torch.where(first > 0, second, 0.5), x[0].mul_(2), torch.zeros(2, dtype=torch.int8)

    backend = Collector()
    compiled = firesteel.compile(f, backend=backend, fullgraph=True)
    for step in range(6):
        arguments = torch.randn(3 + step % 2, 2), torch.ones(()), 0.5 + step
        copies = copy.deepcopy(arguments)
        torch.testing.assert_close((compiled(*arguments), arguments), (f(*copies), copies))
    assert firesteel.stats(compiled).replays == 4 and backend.calls > len(backend.graphs) > 0


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_views_can_be_written_under_autograd(backend):
    def f(x, plain, expanded):
        rows = torch.zeros(2, 3)
        rows[0] = x * 2
        return (
            rows,
            (plain * 2).flatten()[:3],
            F.linear(plain[None], plain, plain[:, 0]),
            expanded.zero_() + 1,
        )

    compiled = firesteel.compile(f, backend=backend)
    for _ in range(3):
        arguments = torch.randn(3, requires_grad=True), torch.randn(3, 3), torch.ones(1).expand(3)
        sides = [[each.add_(arguments[0]) for each in side(*arguments)] for side in (compiled, f)]
        torch.testing.assert_close(*sides)
    assert firesteel.stats(compiled).replays == 2


def test_an_error_on_the_data_is_eagers():
    def f(indices, table):
        try:
            return F.embedding(indices, table.sin())
        except IndexError:
            return None

    compiled = firesteel.compile(f, backend="eager")
    for _ in range(2):
        assert compiled(torch.tensor([0]), torch.ones(2, 2)).shape == (1, 2)
    assert compiled(torch.tensor([5]), torch.ones(2, 2)) is None


@pytest.mark.parametrize(
    ("backend", "error", "message"),
    [
        (lambda module, examples: 1 / 0, ZeroDivisionError, "division"),
        (lambda module, examples: None, TypeError, "must return a callable"),
        (lambda module, examples: lambda x: x, TypeError, "a sequence of 1 tensors"),
    ],
)
def test_a_failing_back_end_is_reported(backend, error, message):
    compiled = firesteel.compile(lambda x: x + 1, backend=backend)
    compiled(torch.ones(2))
    with pytest.raises(error, match=message):
        compiled(torch.ones(2))


def test_an_unknown_name_is_refused_at_once():
    with pytest.raises(ValueError, match="knows no backend 'nope'"):
        firesteel.compile(torch.sin, backend="nope")


def test_a_named_back_end_pickles():
    copied = pickle.loads(pickle.dumps(firesteel.compile(nn.ReLU(), backend="eager")))
    assert copied.__call__._options.backend == "eager"


def test_inductor():
    from torch._inductor import metrics

    model, x = mlp(), torch.randn(4, 8)
    compiled = firesteel.compile(copy.deepcopy(model), backend="inductor", fullgraph=True)
    metrics.reset()
    torch.testing.assert_close(train(compiled, x), train(model, x))
    assert firesteel.stats(compiled).replays == 2
    assert metrics.generated_kernel_count > 0
