"""The sides of a measurement: each name gives a `jit`.

The engines come from `pip install onnxruntime onnxscript` and `pip install --no-deps openvino`,
which leaves out its telemetry.
"""

import functools
import os
import types

import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def exported(convert):
    """A `jit` for an engine that takes a whole model in inference, with one input of one size."""

    def jit(model):
        if not isinstance(model, torch.nn.Module) or model.training:
            raise NotImplementedError("inference of a whole module only")
        run = None

        def call(x):
            nonlocal run
            run = run or convert(Logits(model).eval(), x)
            return types.SimpleNamespace(logits=torch.from_numpy(run(x.numpy())))

        return call

    return jit


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


def to_onnxruntime(model, x):
    import onnxruntime

    proto = torch.onnx.export(model, (x,), input_names=["x"], verbose=False).model_proto
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Otherwise its idle threads spin through the other sides' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda array: session.run(None, {"x": array})[0]


def to_openvino(model, x):
    import openvino

    converted = openvino.convert_model(torch.export.export(model, (x,)))
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    compiled = openvino.Core().compile_model(converted, "CPU", settings)
    return lambda array: compiled(array)[0]


def firesteel_with(**options):
    import firesteel

    return functools.partial(firesteel.compile, **options)


def inductor_frozen():
    from torch._inductor import config

    config.freezing = config.cpp_wrapper = True
    return torch.compile


SIDES = {
    "eager": lambda: lambda function: function,
    "firesteel": firesteel_with,
    "firesteel_frozen": functools.partial(firesteel_with, freeze=True),
    "inductor": lambda: torch.compile,
    "inductor_frozen": inductor_frozen,
    "onnxruntime": lambda: exported(to_onnxruntime),
    "openvino": lambda: exported(to_openvino),
}
