"""Function modes and tensor subclasses."""

import torch
import torch.nn.functional as F
from cases.networks import CALLS, attempt, gradients, leaf, mlp
from torch import nn
from torch.overrides import TorchFunctionMode


def case_default_device_whole(jit):
    """New tensors follow the default device as it is set, changed and taken away."""

    @jit
    def f(x):
        return x.sin() * 2, torch.arange(3) + 1, torch.ones(2, device="cpu")

    try:
        for device in ("cpu", "meta", "cpu"):
            torch.set_default_device(device)
            for _ in range(CALLS):
                yield f(torch.randn(3, device="cpu"))
    finally:
        torch.set_default_device(None)
    yield f(torch.randn(3))


def case_device_context_around_whole(jit):
    model = mlp()

    @jit
    def f(x):
        return model(x + torch.randn(x.shape)) * torch.linspace(0, 1, 4)

    for _ in range(CALLS):
        with torch.device("cpu"):
            y = f(torch.randn(3, 4))
        y.sum().backward()
        yield y, gradients(model), torch.get_rng_state()


def case_device_context_inside_whole(jit):
    """A draw on the meta device takes nothing from the random stream."""

    @jit
    def f(x):
        with torch.device("meta"):
            sketch = torch.randn(x.shape) @ torch.ones(4, 2)
            kept = x.cos()
        return sketch, kept + torch.randn(sketch.shape[0], 1)

    for _ in range(CALLS):
        yield f(torch.randn(3, 4)), torch.get_default_device(), torch.get_rng_state()


class Scaling(TorchFunctionMode):
    """Scales what `linear` returns, and lists the calls that it sees."""

    def __init__(self, factor):
        super().__init__()
        self.factor, self.seen = factor, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function.__name__)
        result = function(*args, **(kwargs or {}))
        return result * self.factor if function is F.linear else result


def case_function_mode_around_whole(jit):
    """The mode sees every call once, its state is read anew, and it is gone afterwards."""
    model, mode = mlp(), Scaling(2.0)
    compiled = jit(model)
    for factor in (2.0, 0.5):
        mode.factor = factor
        for _ in range(CALLS):
            x = leaf(3, 4)
            with mode:
                y = compiled(x)
            y.sum().backward()
            yield y, x.grad, mode.seen
            mode.seen.clear()
    yield compiled(x), mode.seen


def case_function_mode_inside_whole(jit):
    model = mlp()

    @jit
    def f(x):
        with Scaling(3.0) as mode:
            inner = model(x)
        return inner + model(x), mode.seen

    for _ in range(CALLS):
        x = leaf(3, 4)
        y, seen = f(x)
        y.sum().backward()
        yield y, seen, x.grad


def case_parameter_subclass_whole(jit):
    """Results are plain tensors, and an attribute of the parameter is read anew."""

    class Tagged(nn.Parameter):
        gain = 1.0

    layer = nn.Linear(4, 4)
    layer.weight = Tagged(layer.weight.detach())

    @jit
    def f(x):
        return layer(x).tanh() * layer.weight.gain, isinstance(layer.weight, Tagged)

    for gain in (1.0, 3.0):
        layer.weight.gain = gain
        for _ in range(CALLS):
            y, is_tagged = f(torch.randn(3, 4))
            y.sum().backward()
            yield y, is_tagged, gradients(layer)


def case_torch_function_subclass_whole(jit):
    """The class spreads to results, replaces one op and sees each call once."""
    seen = []

    class Leaky(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            if function is torch.relu:
                function = F.leaky_relu
            return super().__torch_function__(function, types, args, kwargs)

    @jit
    def f(x, weight):
        return torch.relu(x @ weight) + 1, torch.relu(weight)

    for _ in range(CALLS):
        x, weight = torch.randn(3, 4).as_subclass(Leaky), leaf(4, 2)
        seen.clear()
        y, plain = f(x, weight)
        calls = list(seen)
        y.sum().backward()
        yield type(y).__name__, y.as_subclass(torch.Tensor), plain, calls, weight.grad


class Int8Weight(torch.Tensor):
    """Looks like a float matrix, and holds bytes with a scale for each row."""

    @staticmethod
    def __new__(cls, codes, scales, transposed=False):
        shape = codes.shape[::-1] if transposed else codes.shape
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=scales.dtype)

    def __init__(self, codes, scales, transposed=False):
        self.codes, self.scales, self.transposed = codes, scales, transposed

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __tensor_flatten__(self):
        return ["codes", "scales"], self.transposed

    @staticmethod
    def __tensor_unflatten__(inner, transposed, size, stride):
        return Int8Weight(inner["codes"], inner["scales"], transposed)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        aten = torch.ops.aten
        if op in (aten.detach.default, aten.t.default):
            (weight,) = args
            return cls(weight.codes, weight.scales, weight.transposed != (op is aten.t.default))
        if op in (aten.mm.default, aten.addmm.default):
            *others, weight = args
            dense = weight.codes * weight.scales[:, None]
            return op(*others, dense.t() if weight.transposed else dense)
        raise NotImplementedError(op)


def case_int8_weight_whole(jit):
    """The inner tensors are written and replaced between calls, and gradients pass through."""
    model = mlp()
    for layer in model[::2]:
        scales = layer.weight.detach().abs().amax(1) / 127
        codes = (layer.weight.detach() / scales[:, None]).round().to(torch.int8)
        layer.weight = nn.Parameter(Int8Weight(codes, scales), requires_grad=False)
    compiled = jit(model)
    for _ in range(CALLS + 1):
        x = leaf(3, 4)
        y = compiled(x)
        y.square().sum().backward()
        yield y, x.grad, model[0].bias.grad
        model[0].weight.scales.mul_(1.25)
        model[2].weight.codes = model[2].weight.codes.flip(0)


def case_modes_see_properties_and_survive_exits(jit):
    """A real call and an error come while two modes are on the stack, above a default device."""

    @jit
    def f(x, fails):
        with Scaling(2.0) as outer, Scaling(3.0) as inner:
            y = F.linear(x, torch.ones(2, x.shape[1]))[1:]
            print(torch._C._len_torch_function_stack(), y.sum().item() > 0)
            with torch.no_grad():
                y = y.view(-1, 7 if fails else 1) + x.T.size(0)
        return y, outer.seen, inner.seen

    for fails in (False, False, True, False, True):
        with torch.device("cpu"):
            yield attempt(f, torch.randn(3, 4), fails), torch._C._len_torch_function_stack()


def case_subclass_with_attributes_in_lists_whole(jit):
    class Labelled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            if isinstance(result, cls):
                result.label = function.__name__
            return result

    @jit
    def f(parts):
        joined = torch.cat(parts, dim=1)
        return joined.label, joined.shape, joined.mul_(2).sort(1).values, joined.sum().item()

    for rows in (2, 2, 3, 4, 4):
        results = f([torch.randn(rows, 2), torch.randn(rows, 3).as_subclass(Labelled)])
        label, shape, values, total = results
        yield label, shape, values.as_subclass(torch.Tensor), total, type(values).__name__
        yield torch._C._is_torch_function_enabled()


def case_wrapper_that_escapes_or_refuses_whole(jit):
    def make():
        return Int8Weight(torch.randint(9, (3, 4), dtype=torch.int8), torch.rand(3))

    transposes, refuses = jit(lambda weight: weight.t()), jit(lambda weight: weight.sin())
    for _ in range(CALLS):
        weight = make()
        result = transposes(weight)
        yield (
            result.shape,
            result.transposed,
            result.codes is weight.codes,
            attempt(refuses, weight),
        )
