"""The wrapper seen from outside: how it binds, how it is copied, and what it keeps alive."""

import copy
import gc
import inspect
import pickle
import weakref

import torch
from torch import nn


def thrice(function, *args):
    for _ in range(3):
        yield function(torch.randn(3), *args)


def small_model():
    return nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))


def case_inputs_and_outputs_are_freed_whole(jit):
    """No call, not even the first, keeps its arguments or results alive."""

    class Batch:
        def __init__(self, size):
            self.x = torch.randn(size)

    f = jit(lambda batch: batch.x.sin() * 2)
    for size in (3, 3, 3, 4, 4, 4, 3):
        batch = Batch(size)
        y = f(batch)
        yield y.clone()
        refs = [weakref.ref(thing) for thing in (batch, batch.x, y)]
        del batch, y
        gc.collect()
        yield [ref() is None for ref in refs]


def case_models_are_freed_whole(jit):
    """A model dies with its last user, whether it was wrapped or passed as an argument."""
    apply = jit(lambda x, model: model(x))
    for _ in range(3):
        model = small_model()
        compiled = jit(model)
        yield [y.detach().clone() for y in (*thrice(compiled), *thrice(apply, model))]
        refs = [weakref.ref(thing) for thing in (model, model[0], model[0].weight)]
        del model, compiled
        gc.collect()
        yield [ref() is None for ref in refs]


def case_deepcopy_of_a_compiled_module_whole(jit):
    """A deep copy computes with its own parameters."""
    original = jit(small_model())
    yield from thrice(original)
    twin = copy.deepcopy(original)
    with torch.no_grad():
        for parameter in twin.parameters():
            parameter.add_(1)
    for model in (twin, original, twin):
        yield from thrice(model)


def case_pickle_of_a_compiled_module_whole(jit):
    """A compiled module survives pickling, before and after its first call."""
    original = jit(small_model())
    cold = pickle.loads(pickle.dumps(original))
    yield from thrice(original)
    warm = pickle.loads(pickle.dumps(original))
    with torch.no_grad():
        next(warm.parameters()).mul_(2)
    for model in (cold, warm, original):
        yield from thrice(model)


def case_state_dict_keys_unchanged_whole(jit):
    """Checkpoints pass between plain and compiled modules, also for a compiled child."""
    compiled = jit(small_model())
    parent = nn.Sequential(compiled, nn.Tanh())
    yield list(compiled.state_dict()), [name for name, _ in parent.named_parameters()]
    first, second = small_model().state_dict(), small_model().state_dict()
    for checkpoint in (first, second, first):
        yield tuple(compiled.load_state_dict(checkpoint))
        yield from thrice(parent)
        yield parent.state_dict()


def case_decorated_methods_whole(jit):
    """The wrapper binds like a function, also under classmethod and staticmethod."""

    class Scaler:
        shift = 1

        def __init__(self, gain):
            self.gain = gain

        @jit
        def act(self, x):
            return x * self.gain

        moved = classmethod(jit(lambda cls, x: x + cls.shift))
        negated = staticmethod(jit(lambda x: -x))

    class Child(Scaler):
        shift = 5

    for thing in (Scaler(2), Scaler(3), Child(4), Scaler(2)):
        for method in (thing.act, thing.moved, thing.negated):
            yield from thrice(method)
        yield Scaler.act(thing, torch.randn(3)), thing.act.__self__ is thing


def case_metadata_kept_whole(jit):
    """The wrapper has the function's name, docstring, attributes and signature."""

    def scale(x: torch.Tensor, /, gain: float = 2.0, *rest, shift=0) -> torch.Tensor:
        """Scale and shift."""
        return x * gain + shift

    scale.tag = "mine"
    f = jit(scale)
    yield from thrice(f)
    yield f.__name__, f.__qualname__, f.__module__, f.__doc__, f.tag
    yield str(inspect.signature(f)), inspect.unwrap(f) is scale, weakref.ref(f)() is f
