"""Models on tensor subclasses, and on torchao's quantised weights."""

import torch
from cases.networks import CALLS, gradients, mlp
from torch import nn
from torch.utils._pytree import tree_map, tree_map_only


class Two(torch.Tensor):
    @staticmethod
    def __new__(cls, a, b):
        return torch.Tensor._make_wrapper_subclass(
            cls,
            a.shape,
            strides=a.stride(),
            dtype=a.dtype,
            device=a.device,
            requires_grad=a.requires_grad,
        )

    def __init__(self, a, b):
        self.a, self.b = a, b

    def __tensor_flatten__(self):
        return ["a", "b"], None

    @staticmethod
    def __tensor_unflatten__(i, model, s, t):
        return Two(i["a"], i["b"])

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        a = op(
            *tree_map_only(Two, lambda t: t.a, args), **tree_map_only(Two, lambda t: t.a, kwargs)
        )
        b = op(
            *tree_map_only(Two, lambda t: t.b, args), **tree_map_only(Two, lambda t: t.b, kwargs)
        )
        return tree_map(lambda p, q: Two(p, q) if isinstance(p, torch.Tensor) else p, a, b)


def case_two_tensor_whole(jit):
    model = mlp().requires_grad_(False)
    f = jit(lambda x: (model(x) * 2 + 1).softmax(-1).sum(0))
    for _ in range(CALLS):
        y = f(Two(torch.randn(3, 4), torch.randn(3, 4)))
        yield type(y).__name__, y.a, y.b


def case_two_tensor_grad_whole(jit):
    f = jit(lambda x: (x.sin() * x).sum())
    for _ in range(CALLS):
        x = Two(torch.randn(3), torch.randn(3)).requires_grad_()
        y = f(x)
        y.backward()
        yield y.a, x.grad.a, x.grad.b


def case_two_tensor_inplace_whole(jit):
    f = jit(lambda x: x.mul_(2).add(1))
    for _ in range(CALLS):
        x = Two(torch.randn(3), torch.randn(3))
        y = f(x)
        yield y.a, y.b, x.a, x.b


def case_ducktyped_whole(jit):
    class Diag:
        def __init__(self, v):
            self.v = v

        @classmethod
        def __torch_function__(cls, f, types, args=(), kwargs=None):
            return f(*[a.v.diag() if isinstance(a, Diag) else a for a in args], **(kwargs or {}))

    f = jit(lambda d, x: torch.add(torch.matmul(d, x), 1))
    for _ in range(CALLS):
        yield f(Diag(torch.randn(3)), torch.randn(3, 2))


def case_plain_subclass_model_whole(jit):
    class Img(torch.Tensor):
        pass

    model = nn.Sequential(
        nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2)
    )
    f = jit(model)
    for _ in range(CALLS):
        y = f(torch.randn(2, 2, 4, 4).as_subclass(Img))
        y.sum().backward()
        yield type(y).__name__, y.as_subclass(torch.Tensor), gradients(model)


def case_set_default_device_inside_whole(jit):
    @jit
    def f(x):
        torch.set_default_device("meta")
        a = torch.ones(2)
        torch.set_default_device(None)
        return a, x + torch.ones(3)

    for _ in range(CALLS):
        yield f(torch.randn(3))


def quantised(jit, config, dtype=torch.float32):
    from torchao.quantization import quantize_

    model = nn.Sequential(nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 16, bias=False)).to(dtype)
    quantize_(model, config)
    f = jit(model)
    for i in range(CALLS + 3):
        with torch.no_grad():
            yield f(torch.randn(2, 3 + i % 3, 64, dtype=dtype))


def case_torchao_int8_whole(jit):
    from torchao.quantization import Int8WeightOnlyConfig

    yield from quantised(jit, Int8WeightOnlyConfig())


def case_torchao_int8_bf16_whole(jit):
    from torchao.quantization import Int8WeightOnlyConfig

    yield from quantised(jit, Int8WeightOnlyConfig(), torch.bfloat16)


def case_torchao_int8_dynamic_whole(jit):
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig

    yield from quantised(jit, Int8DynamicActivationInt8WeightConfig())


def case_torchao_intx_whole(jit):
    from torchao.quantization import IntxWeightOnlyConfig, PerGroup

    yield from quantised(jit, IntxWeightOnlyConfig(torch.int4, PerGroup(32)))


def case_wrapper_with_named_results_or_a_new_flag_whole(jit):
    seen = []

    class Counted(Two):
        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            seen.append(op.__name__)
            return Two.__torch_dispatch__(op, types, args, kwargs)

    f = jit(lambda x: (x.max(1).values.a, (x * 2).requires_grad_().requires_grad))
    for _ in range(CALLS):
        yield f(Counted(torch.randn(3, 4), torch.randn(3, 4))), seen


def case_operator_that_no_override_takes_whole(jit):
    class Plain(torch.Tensor):
        pass

    f = jit(lambda x: (x == None, (x + 1).as_subclass(torch.Tensor)))  # noqa: E711
    for _ in range(CALLS):
        yield f(torch.randn(3).as_subclass(Plain))
