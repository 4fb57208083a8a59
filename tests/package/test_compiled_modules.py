"""A compiled module or class can be used wherever its original can, and never differs from it."""

import abc
import copy
import gc
import inspect
import pickle
import weakref
from pathlib import Path
from typing import Generic, TypeVar

import firesteel
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.testing import assert_close


def assert_replays_as(compiled, reference, counted=None):
    """Warm up, then compare a replay on fresh values."""
    for _ in range(2):
        compiled(torch.randn(2, 3))
    counted = compiled if counted is None else counted
    x, replays = torch.randn(2, 3), firesteel.stats(counted).replays
    result = compiled(x)
    assert firesteel.stats(counted).replays == replays + 1
    assert_close(result, reference(x))


def pair(module=None, **options):
    module = nn.Linear(3, 3) if module is None else module
    return firesteel.compile(module, **options), module


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


class Net(nn.Module):
    def __init__(self, gain=2):
        super().__init__()
        self.layer, self.gain = nn.Linear(3, 3), gain

    def forward(self, x):
        return self.layer(x) * self.gain

    def generate(self, x):
        return self(self(x))

    @classmethod
    def made(cls):
        return cls(5)

    @property
    def base(self):
        return self


def test_it_is_its_original_which_stays_eager():
    compiled, model = pair(Net())
    assert isinstance(compiled, Net) and compiled.__class__ is Net and compiled.base is compiled
    assert vars(compiled) is vars(model) and compiled._orig_mod is model
    assert (repr(compiled), dir(compiled)) == (repr(model), dir(model))
    assert compiled.eval() is compiled and not model.training
    assert inspect.signature(compiled.forward) == inspect.signature(model.forward)
    model.generate(torch.ones(3))
    assert firesteel.stats().calls == 0
    assert_replays_as(compiled.forward, model, compiled)
    compiled.generate(torch.ones(3))
    assert firesteel.stats(compiled).calls == 5


def test_its_type_is_another_name_for_the_class():
    kind = type(firesteel.compile(Net()))
    assert kind == Net and {Net: 1}[kind] and round_trip(kind) is Net
    assert isinstance(Net(), kind) and issubclass(Net, kind) and issubclass(kind, Net)
    assert vars(kind) == vars(Net)
    kind.note = 1
    assert Net.note == 1
    del kind.note
    assert not hasattr(Net, "note")


@pytest.mark.parametrize(
    "make",
    [
        lambda module: type(module)(5),
        lambda module: module.__class__(5),
        lambda module: module.made(),
        lambda module: type(module).made(),
        lambda module: module._replicate_for_data_parallel(),
    ],
)
def test_what_it_makes_is_an_ordinary_module(make):
    made = make(firesteel.compile(Net(5)))
    assert type(made) is Net
    assert_close(made(torch.ones(3)), made.layer(torch.ones(3)) * 5)
    assert firesteel.stats().calls == 0


@pytest.mark.parametrize("allocate", [lambda kind: kind.__new__(kind), object.__new__])
def test_a_copy_made_by_hand(allocate):
    compiled, model = pair(Net())
    made = allocate(type(compiled))
    made.__dict__.update(vars(compiled), gain=4)
    assert_close(made(torch.ones(3)), model(torch.ones(3)) * 2)


def test_containers():
    compiled, model = pair(nn.Sequential(nn.Linear(3, 3), nn.Tanh()))
    assert type(compiled[:1]) is nn.Sequential and list(compiled) == list(model)
    same = compiled
    compiled += nn.Sequential(nn.Sigmoid())
    assert compiled is same and len(model) == 3
    assert_replays_as(compiled, model)


def test_deriving_from_its_type():
    class Contract(abc.ABC):
        @abc.abstractmethod
        def forward(self, x): ...

    class Negated(type(firesteel.compile(Net())), Contract):
        def forward(self, x):
            return -super().forward(x)

    assert Negated.__bases__ == (Net, Contract) and type(Negated) is abc.ABCMeta
    module = Negated(1)
    assert_replays_as(firesteel.compile(module), lambda x: -module.layer(x))
    assert not isinstance(Net(), Negated) and not isinstance(3, Contract)
    assert type("Made", (type(firesteel.compile(module)),), {}).__module__ == __name__


def test_the_class_is_not_told_of_compiling():
    events = []

    class Registry(type):
        def __init__(cls, *parts):
            events.append(cls.__name__)

    class Watched(Net, metaclass=Registry):
        def __init_subclass__(cls):
            events.append("subclass")

        def __del__(self):
            events.append("end")

    model = Watched()
    assert_replays_as(firesteel.compile(model), model)
    gc.collect()
    assert events == ["Watched"]
    del model
    assert events == ["Watched", "end"]


def test_slots_and_a_replaced_dict():
    class Slotted(Net):
        __slots__ = ("gain",)

    compiled, model = pair(Slotted())
    compiled.gain = 7
    assert model.gain == 7
    model.__dict__ = vars(Net()).copy()
    assert compiled.layer is model.layer
    assert_replays_as(compiled, lambda x: model.layer(x) * 7)


@pytest.mark.parametrize("adding", [0, 1, None], ids=["add on compiled", "on original", "before"])
@pytest.mark.parametrize("removing", [0, 1], ids=["remove on compiled", "on original"])
def test_parametrizations(adding, removing):
    model = nn.Linear(3, 3)
    both = pair(parametrizations.weight_norm(model) if adding is None else model)
    outer = firesteel.compile(lambda x: both[0].forward(x) @ both[0].weight, fullgraph=True)

    def check():
        assert_replays_as(outer, lambda x: model(x) @ model.weight)
        assert_replays_as(both[0], model)
        assert type(both[0]) == type(model) and repr(both[0]) == repr(model)  # noqa: E721

    check()
    if adding is not None:
        parametrizations.weight_norm(both[adding])
    model.parametrizations.weight.original0.data.mul_(2)
    check()
    assert_replays_as(copy.deepcopy(both[0]), model)
    parametrize.remove_parametrizations(both[removing], "weight")
    check()
    assert type(model) is nn.Linear


@pytest.mark.parametrize("side", [0, 1], ids=["compiled", "original"])
def test_another_class(side):
    class Other(Net):
        def forward(self, x):
            return super().forward(x) + 1

        def generate(self, x):
            return super().generate(x) * 0

    compiled, model = both = pair(Net())
    assert_replays_as(compiled.forward, model, compiled)
    both[side].__class__ = Other
    assert type(model) is Other and not compiled.generate(torch.ones(3)).any()
    for call in (compiled, compiled.forward):
        assert_replays_as(call, lambda x: model.layer(x) * 2 + 1, compiled)
    both[side].__class__ = Net
    assert repr(compiled) == repr(model) and not isinstance(compiled, Other)


def test_a_lazy_module():
    compiled, model = pair(nn.LazyLinear(4))
    compiled(torch.ones(2, 3))
    assert type(compiled).__name__ == "Linear" and type(model) is nn.Linear
    assert_replays_as(compiled, model)


@pytest.mark.parametrize("side", [0, 1], ids=["compiled", "original"])
def test_an_edited_graph(side):
    compiled, model = both = pair(torch.fx.symbolic_trace(lambda x: x.sin()))
    assert_replays_as(compiled, torch.sin)
    list(model.graph.nodes)[1].target = "cos"
    both[side].recompile()
    assert_replays_as(compiled, torch.cos)
    assert_replays_as(compiled.forward, torch.cos, compiled)
    assert_replays_as(copy.deepcopy(compiled), torch.cos)
    assert_close(model(torch.zeros(1)), torch.ones(1))


def test_a_static_forward():
    class Static(nn.Module):
        @staticmethod
        def forward(x):
            return x.sin()

    compiled = firesteel.compile(Static())
    assert_replays_as(compiled, compiled.forward)


def test_a_patched_forward():
    compiled, model = pair()
    forward = compiled.forward
    compiled.forward = lambda x: forward(x) * 2
    assert_replays_as(compiled, lambda x: nn.Linear.forward(model, x) * 2)
    compiled.forward = forward
    assert_replays_as(compiled.forward, model, compiled)
    firesteel.reset()
    model(torch.ones(3))
    assert firesteel.stats().calls == 0


# Hooks


def note(module, *_):
    module.seen.append(id(module))


HOOKS = [
    "forward_hook",
    "forward_pre_hook",
    "full_backward_hook",
    "full_backward_pre_hook",
    "state_dict_pre_hook",
    "state_dict_post_hook",
    "load_state_dict_pre_hook",
    "load_state_dict_post_hook",
]


@pytest.mark.parametrize("kind", HOOKS)
def test_a_hook_gets_the_object_it_was_put_on(kind):
    def assert_owners(compiled):
        owners = [id(compiled._orig_mod), id(compiled), id(compiled._orig_mod)]
        for module in (compiled, compiled, compiled, compiled._orig_mod, nn.Sequential(compiled)):
            compiled.seen.clear()
            module(torch.randn(3, requires_grad=True)).sum().backward()
            module.load_state_dict(module.state_dict())
            assert compiled.seen == owners
        assert firesteel.stats(compiled).replays >= 2

    model = nn.Linear(3, 3)
    model.seen = []
    getattr(model, f"register_{kind}")(note)
    compiled = firesteel.compile(model, fullgraph="backward" not in kind)
    handles = [getattr(each, f"register_{kind}")(hook=note) for each in (compiled, model)]
    for each in (compiled, copy.deepcopy(compiled), round_trip(compiled)):
        assert_owners(each)
    assert type(round_trip(model)) is type(copy.deepcopy(model)) is nn.Linear
    for handle in handles:
        handle.remove()
    model.seen.clear()
    compiled(torch.randn(3, requires_grad=True)).sum().backward()
    compiled.load_state_dict(compiled.state_dict())
    assert model.seen == [id(model)]


def test_a_hook_keeps_nothing_alive_and_outlives_the_compiled_module():
    compiled, model = pair()
    seen = []
    compiled.register_forward_hook(lambda module, *_: seen.append(type(module)))
    references = weakref.ref(compiled), weakref.ref(model)
    del compiled
    model(torch.ones(3))
    del model
    assert seen[0] is nn.Linear and [each() for each in references] == [None, None]


@pytest.mark.parametrize("side", [0, 1], ids=["compiled", "original"])
def test_hooks_that_are_found_by_their_class(side):
    compiled, model = both = pair()
    for _ in range(2):
        prune.l1_unstructured(compiled, "weight", 2)
    assert prune.is_pruned(both[side])
    assert_replays_as(compiled, model)
    prune.remove(both[side], "weight")
    assert (model.weight == 0).sum() == 4 and not model._forward_pre_hooks


def test_hooks_that_are_found_by_identity():
    compiled, model = pair()
    handle = compiled.register_forward_hook(note)
    table = compiled._forward_hooks
    assert [hook is note for hook in table.values()] == [True]
    compiled._forward_hooks = table
    assert model._forward_hooks is handle.hooks_dict_ref()
    table.pop(handle.id)
    assert not model._forward_hooks


def test_inside_other_compiled_code():
    inner, names = firesteel.compile(Net()), []
    table = {inner: "inner"}
    inner.register_forward_hook(lambda module, *_: names.append(table[module]))

    def step(x):
        inner.last = x
        assert isinstance(inner, Net) and not isinstance(inner, nn.Linear)
        scale = sum(each.sum() for each in inner.parameters())
        return inner.generate(x) + inner.forward(x) * inner.layer.bias * scale

    assert_replays_as(firesteel.compile(step, fullgraph=True), step)
    assert names == ["inner"] * 8


# Copies


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, round_trip])
def test_a_copy_is_compiled(duplicate):
    compiled, model = pair(Net(), fullgraph=True)
    made = duplicate(compiled)
    assert made._orig_mod is not model and made.__call__._options.fullgraph
    assert (made.layer is model.layer) == (duplicate is copy.copy)
    assert_replays_as(made, model)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, round_trip])
def test_a_copy_keeps_its_cycles(duplicate):
    compiled = firesteel.compile(Net())
    compiled.callbacks = [compiled]
    made = duplicate(compiled)
    assert made.callbacks[0] is made


@pytest.mark.parametrize("name", ["module_format_1", "module_format_1_with_all_options"])
def test_format_1_opens(name):
    path = Path(__file__).parent / "data" / f"{name}.pickle"
    compiled = pickle.loads(path.read_bytes())
    compiled(torch.zeros(2))
    assert compiled(torch.tensor([1.0, 10.0])).tolist() == [21.5]
    assert firesteel.stats(compiled).replays == 1


# Classes


@firesteel.compile(fullgraph=True)
class Decorated(Net):
    pass


class Scale(Generic[TypeVar("T")]):
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor


@pytest.mark.parametrize("original", [Net, Scale])
def test_a_compiled_class_leaves_its_original_eager(original):
    kind = firesteel.compile(original, fullgraph=True)
    assert issubclass(kind, original) and kind.__name__ == original.__name__
    original(3)(torch.ones(3))
    assert firesteel.stats().calls == 0
    instance = kind(3)
    for each in (instance, copy.deepcopy(instance), round_trip(instance)):
        assert type(each) is kind
        assert_replays_as(each, lambda x: original.__call__(instance, x))
    assert firesteel.stats(kind)[:3] == (8, 1, 0)
    assert original.__name__ in str(firesteel.explain(kind))


def test_a_decorated_class():
    class Derived(Decorated):
        def forward(self, x):
            return -super().forward(x)

    assert type(round_trip(Decorated())) is Decorated
    module = Derived(1)
    assert_replays_as(module, lambda x: -module.layer(x), Decorated)
    assert_replays_as(firesteel.compile(module), lambda x: -module.layer(x))


def test_a_class_that_would_notice_a_subclass_is_compiled_in_place():
    @firesteel.compile
    class Named(Net):
        def __init__(self):
            super(Named, self).__init__()  # noqa: UP008

    names = []

    class Base(Net):
        def __init_subclass__(cls, *, name):
            names.append(name)

    @firesteel.compile
    class Registered(Base, name="one"):
        pass

    assert names == ["one"]
    for module in (Named(), Registered()):
        assert_replays_as(module, module.forward)


def test_a_class_with_nothing_to_call_is_left_alone():
    for kind in (dict, Path):
        assert firesteel.compile(kind) is kind and firesteel.stats(kind).calls == 0


def test_marks():
    class Marked(Net):
        pass

    inner, kind = firesteel.compile(Net()), firesteel.compile(Marked)
    firesteel.disable(inner), firesteel.disable(kind)
    for module in (inner, kind()):
        module(torch.ones(3))
        assert "is marked" in firesteel.stats(module).last_fallback
