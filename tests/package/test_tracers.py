"""Under another tracer, whatever is compiled is its original."""

import copy
import functools
import inspect
import io

import firesteel
import pytest
import torch
from cases.calling import skip_if_dynamo_refuses_modules
from torch import nn
from torch.nn import functional as F  # noqa: N812
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

whole = functools.partial(firesteel.compile, fullgraph=True)


def activate(x, slope: float = 0.5):
    return F.leaky_relu(x, slope)


compiled_activate = whole(activate)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)

    def forward(self, x):
        return activate(self.norm(self.layer(x)))


class WithFunction(Block):
    def forward(self, x):
        return compiled_activate(self.norm(self.layer(x)))


class WithMethod(Block):
    def forward(self, x):
        return self.finish(self.norm(self.layer(x)))

    @whole
    def finish(self, x, slope: float = 0.5):
        return F.leaky_relu(x, slope)


class WithForward(Block):
    @whole
    def forward(self, x):
        return activate(self.norm(self.layer(x)))


def doubled(module, inputs: tuple[torch.Tensor], output):
    return output * 2


def build(place, jit):
    """The same model, with or without something compiled in that place."""
    torch.manual_seed(0)
    kinds = {"function": WithFunction, "method": WithMethod, "decorated": WithForward}
    kind = (kinds | {"class": whole(Block)}).get(place, Block) if jit is whole else Block
    model = kind().eval()
    if place == "whole":
        model = jit(model)
    elif place == "in place" and jit is whole:
        model._compiled_call_impl = jit(model._call_impl)
    elif place == "forward" and jit is whole:
        model.forward = jit(model.forward)
    elif place in ("leaf", "hooked"):
        model.layer = jit(model.layer)
    elif place == "part":
        model = nn.Sequential(jit(model), nn.Tanh())
    if place == "hooked":
        model.layer.register_forward_hook(doubled)
    return model


def dynamo(model, example):
    graphs = []
    torch.compiler.reset()
    traced = torch.compile(
        model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for _ in range(2):
        traced(*example)
    assert len(graphs) == 1
    return traced


TRACERS = {
    "export": lambda model, example: torch.export.export(model, example).module(),
    "strict": lambda model, example: torch.export.export(model, example, strict=True).module(),
    "fx": lambda model, example: torch.fx.symbolic_trace(model),
    "dynamo": dynamo,
}
if hasattr(torch.jit, "trace"):
    TRACERS["trace"] = torch.jit.trace
    TRACERS["script"] = lambda model, example: torch.jit.script(model)

PLACES = "whole,in place,forward,leaf,hooked,part,function,method,decorated,class".split(",")


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("place", PLACES)
def test_modules(place, tracer):
    if (place, tracer) == ("in place", "script"):
        pytest.skip("torch cannot script a module after Module.compile")
    if tracer in ("strict", "dynamo") and place in ("whole", "leaf", "hooked", "part"):
        skip_if_dynamo_refuses_modules()
    model, plain = build(place, whole), build(place, lambda module: module)
    for _ in range(2):
        model(torch.randn(2, 3))
    ours, theirs = (TRACERS[tracer](each, (torch.randn(2, 3),)) for each in (model, plain))
    x, replays = torch.randn(2, 3), firesteel.stats().replays
    assert_close(ours(x), theirs(x))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    if isinstance(ours, torch.fx.GraphModule):
        assert ours.code == theirs.code
    # fx keeps torch's own layers as they are.
    assert firesteel.stats().replays == replays + (tracer == "fx" and place in ("leaf", "hooked"))

    model(torch.randn(2, 3))
    replays = firesteel.stats().replays
    assert_close(model(x), plain(x))
    assert firesteel.stats().replays == replays + 1


@pytest.mark.parametrize("tracer", [name for name in TRACERS if name not in ("export", "strict")])
def test_functions(tracer):
    def shifted(x):
        return activate(x) + 1

    traced, x = TRACERS[tracer](whole(shifted), (torch.randn(3),)), torch.randn(3)
    assert_close(traced(x), shifted(x))
    assert firesteel.stats().replays == 0


class Scale:
    def __call__(self, x, factor=3):
        return x * factor


def test_dynamo_inlines_any_callable():
    skip_if_dynamo_refuses_modules()

    def make(offset):
        class Shifted(Block):
            @whole
            def forward(self, x, gain=2):
                return super().forward(x) * gain + offset

        return Shifted().eval()

    inner = whole(Block().eval())
    parts = [whole(each) for each in (torch.sin, Scale(), Scale().__call__)]
    parts += [whole(functools.partial(activate, slope=0.1)), make(1), inner.forward, inner]
    parts += [torch.no_grad()(compiled_activate), whole(Scale)()]

    def chain(x):
        return [part(x) for part in parts], inner.forward(x) * inner.layer.bias

    x = torch.randn(2, 3, requires_grad=True)
    result = dynamo(chain, (x,))(x)
    assert_close(result, chain(x))
    assert not result[0][-2].requires_grad


@pytest.mark.parametrize("make", [lambda layers: layers[:2], copy.copy], ids=["slice", "copy"])
def test_modules_are_made_in_compiled_code_after_dynamo_has_run(make):
    """Dynamo patches `Module.__init__` and `Module.__setstate__` for good."""
    layers = nn.ModuleList([nn.Tanh(), nn.ReLU(), nn.Sigmoid()])

    def run(x):
        for layer in make(layers):
            x = layer(x)
        return x, make(layers)

    compiled = whole(run)
    for x in torch.randn(3, 4):
        torch.compile(activate, backend="eager")(x)
        (result, made), (expected, wanted) = compiled(x), run(x)
        assert_close(result, expected)
        assert vars(made) == vars(wanted)
    counts = firesteel.stats(compiled)
    assert (counts.replays, counts.residual_calls, counts.direct_calls) == (2, 0, 0)


def test_as_a_back_end_of_dynamo():
    traced = torch.compile(activate, backend=lambda graph, _: whole(graph))
    for x in torch.randn(3, 4):
        assert_close(traced(x), activate(x))
    assert firesteel.stats().replays == 2


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this exporter is built on torch.jit")
@pytest.mark.parametrize("place", ["whole", "leaf", "part"])
def test_onnx(place):
    pytest.importorskip("onnx")
    file = io.BytesIO()
    torch.onnx.export(build(place, whole), (torch.randn(2, 3),), file, dynamo=False)
    assert b"LeakyRelu" in file.getvalue()


def test_a_compiled_function_can_be_inspected():
    async def wait(x, y=1):
        pass

    compiled = firesteel.compile(wait)
    assert inspect.iscoroutinefunction(compiled)
    assert inspect.getfullargspec(compiled) == inspect.getfullargspec(wait)
    check = whole(lambda x: x * isinstance(compiled, nn.Module))
    assert not check(torch.ones(1)).any()
