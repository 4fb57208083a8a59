"""Exported programs are compared with eager on fresh values, at other sizes than were recorded."""

import copy
import subprocess
import sys

import firesteel
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim

from tests.programs.cases_transformers import ARCHITECTURES, build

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


def test_names_writes_and_nested_results():
    model, x = Counting(), torch.randn(3, 4)
    before = copy.deepcopy((model.state_dict(), x))
    program = firesteel.export(model, (x,), dynamic_shapes=BATCH)
    torch.testing.assert_close((model.state_dict(), x), before)
    assert set(program.state_dict) == set(model.state_dict())
    exported = copy.deepcopy(program).module()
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


@pytest.mark.parametrize("function", [prints, branches, appends])
def test_a_refusal_names_the_line(function):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(firesteel.CaptureError, match=rf"test_export.py:{line}\b"):
        firesteel.export(function, (torch.ones(3),))


# It has a Python loop over the tokens.
OF_ONE_LENGTH = {"mamba"}


def inputs_for(head, rows, length):
    if head == "image":
        return {"pixel_values": torch.randn(rows, 3, 32, 32)}
    ids = torch.randint(3, 128, (rows, length))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    inputs["attention_mask"][0, :2] = 0
    if head == "seq2seq":
        inputs["decoder_input_ids"] = ids.flip(1)
    return inputs | ({} if head == "masked" else {"use_cache": False})


def export_model(head, name):
    model, inputs = build(head, name, ARCHITECTURES[head][name]).eval(), inputs_for(head, 3, 7)
    dims = dict.fromkeys(range(1 if head == "image" or name in OF_ONE_LENGTH else 2), Dim.DYNAMIC)
    shapes = {key: dims if torch.is_tensor(value) else None for key, value in inputs.items()}
    with torch.no_grad():
        return model, firesteel.export(model, (), inputs, shapes)


MODELS = [(head, name) for head in ARCHITECTURES for name in ARCHITECTURES[head]]


@pytest.mark.parametrize(("head", "name"), MODELS)
@torch.no_grad()
def test_models(head, name):
    model, program = export_model(head, name)
    for rows, length in ((2, 11), (5, 4)):
        inputs = inputs_for(head, rows, 7 if name in OF_ONE_LENGTH else length)
        got, wanted = program.module()(**inputs), model(**inputs)
        assert type(got) is type(wanted)
        torch.testing.assert_close(got.logits, wanted.logits, rtol=1e-4, atol=1e-5)


def test_torchs_tools_take_the_program(tmp_path):
    model, x = nn.Sequential(nn.Linear(4, 6), nn.GELU()).eval(), torch.randn(5, 4)
    program = firesteel.export(model, (torch.randn(3, 4),), dynamic_shapes=[{0: Dim.DYNAMIC}])
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((x, model(x)), tmp_path / "pair.pt")
    script = """
import sys, torch
x, y = torch.load("pair.pt")
torch.testing.assert_close(torch.export.load("model.pt2").module()(x), y)
assert "firesteel" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    torch.onnx.export(program, f=tmp_path / "model.onnx", input_names=["x"])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    torch.testing.assert_close(torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), model(x))
