"""Exported programs are compared with eager on fresh values, at other sizes than were recorded."""

import collections
import copy
import functools

import firesteel
import pytest
import torch
import transformers
from torch import fx, nn
from torch.export import Dim

from tests.package import shipping
from tests.package.exported_models import HEAD_OF

BATCH = {"x": {0: Dim.DYNAMIC}}


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 6), nn.BatchNorm1d(6)
        self.register_buffer("total", torch.zeros(6))

    def forward(self, x):
        y = self.norm(self.linear(x.mul_(2)))
        self.total = self.total + y.detach().sum(0)
        return {"y": y, "more": [y.view(x.shape[0] * 2, 3) / x.shape[0], (y.relu(),)]}


@pytest.mark.parametrize("decomposes", [False, True])
def test_names_writes_and_nested_results(decomposes):
    model, x = Counting(), torch.randn(3, 4)
    before = copy.deepcopy((model.state_dict(), x))
    program = firesteel.export(model, (x,), dynamic_shapes=BATCH)
    torch.testing.assert_close((model.state_dict(), x), before)
    assert set(program.state_dict) == set(model.state_dict())
    exported = copy.deepcopy(program.run_decompositions() if decomposes else program).module()
    for rows in (3, 5, 8):
        x = torch.randn(rows, 4)
        y = x.clone()
        torch.testing.assert_close((exported(x), x), (model(y), y))
        torch.testing.assert_close(exported.state_dict(), model.state_dict())


def test_a_branch_on_a_size_is_a_constraint():
    def function(x):
        return x + 1 if x.shape[0] < 6 else x - 1

    exported = firesteel.export(function, (torch.randn(3),), dynamic_shapes=BATCH).module()
    x = torch.randn(5)
    torch.testing.assert_close(exported(x), x + 1)
    with pytest.raises((RuntimeError, AssertionError)):
        exported(torch.randn(7))


def test_a_size_of_one_is_refused_where_python_would_differ():
    def function(x):
        return x + 1 if x.shape[0] > 1 else x - 1

    exported = firesteel.export(function, (torch.randn(3),), dynamic_shapes=BATCH).module()
    with pytest.raises((RuntimeError, AssertionError)):
        exported(torch.randn(1))


LOG = []


def prints(x):
    print(end="")
    return x


def branches(x):
    return x + 1 if x.sum() > 0 else x


def appends(x):
    LOG.append(x)
    return x


def rotates(x, ring=collections.deque([1.0, 2.0])):
    ring.rotate(1)
    return x * ring[0]


def advances(x, numbers=iter([1.0, 2.0, 3.0])):
    return x * next(numbers)


@pytest.mark.parametrize("function", [prints, branches, appends, rotates, advances])
def test_a_refusal_names_the_line(function):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(firesteel.CaptureError, match=rf"test_export.py:{line}\b"):
        firesteel.export(function, (torch.ones(3),))


def test_the_line_that_fixes_a_size_is_named():
    def function(x):
        y = x + 1
        return y.view(3, 4)

    line = function.__code__.co_firstlineno + 2
    with pytest.raises(firesteel.CaptureError, match=rf"test_export.py:{line}: .* fixes a size"):
        firesteel.export(function, (torch.ones(3, 4),), dynamic_shapes=BATCH)


def test_results_that_are_laid_out_alike_stay_apart():
    def function(x):
        first, second = x + 1, x + 2
        first.t_().mul_(3)
        with torch.no_grad():
            third = second.sin().cos()
        return first, second + torch.tensor([1.0, 2.0]), third, first + 1

    program = firesteel.export(function, (torch.ones(3, 2),), dynamic_shapes=BATCH)
    x = torch.randn(5, 2)
    torch.testing.assert_close(program.module()(x), function(x))
    assert "first, second = x + 1, x + 2" in str(program)


class Layouts(fx.Interpreter):
    """Compares what each node says of its result with the real one."""

    def run_node(self, node):
        result = super().run_node(node)
        if node.op == "call_function" and isinstance(result, torch.Tensor):
            said = node.meta["val"]
            sizes, strides = (
                [n if isinstance(n, int) else n.node.hint for n in each]
                for each in (said.shape, said.stride())
            )
            assert (sizes, said.dtype) == (list(result.shape), result.dtype), node.format_node()
            for size, stride, real in zip(sizes, strides, result.stride()):
                assert size == 1 or stride == real, node.format_node()
        return result


@pytest.fixture(scope="module")
def export():
    return functools.cache(shipping.export)


@pytest.mark.parametrize("name", HEAD_OF)
@torch.no_grad()
def test_models(export, name):
    program, _, pairs = export(name)
    for inputs, logits in pairs:
        got = program.module()(**inputs)
        assert isinstance(got, transformers.utils.ModelOutput)
        torch.testing.assert_close(got.logits, logits, **shipping.TOLERANCE)
    Layouts(program.graph_module).run(*program._graph_module_flat_inputs(*program.example_inputs))


def test_models_load_without_firesteel(export, tmp_path):
    shipping.check_files({name: export(name) for name in ("gpt2", "mamba", "resnet")}, tmp_path)


def test_a_model_with_a_loop_runs_in_onnx_runtime(export, tmp_path):
    program, _, pairs = export("mamba")
    shipping.check_onnx(program, pairs, tmp_path)
