"""A compiled module can be used wherever its original can."""

import io
import tempfile

import torch
from cases.calling import thrice
from torch import nn


def small_model():
    return nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))


def warm(module):
    return [module(torch.ones(2, 4)) for _ in range(3)][-1]


CALLS = 4


def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.GELU(), nn.Linear(8, 4))


def exported(jit, export):
    """Export a warm module that is compiled whole, in place, by its forward or in one part."""
    for place in ("whole", "in place", "forward", "part"):
        model = mlp().eval()
        if place == "whole":
            model = jit(model)
        elif place == "in place":
            model._compiled_call_impl = jit(model._call_impl)  # What Module.compile does.
        elif place == "forward":
            model.forward = jit(model.forward)
        else:
            model[0] = jit(model[0])
        for _ in range(CALLS):
            yield model(torch.randn(3, 4))
        program = export(model, (torch.randn(3, 4),))
        yield (
            place,
            program(torch.randn(3, 4)),
            list(program.state_dict()),
            model(torch.randn(3, 4)),
        )


def case_export_of_a_compiled_module_any(jit):
    """`torch.export` gives a program that computes what the module does."""
    model = jit(small_model())
    yield from thrice(model)
    yield from thrice(torch.export.export(model, (torch.randn(3),)).module())


def case_onnx_export_of_a_compiled_module_any(jit):
    model = jit(small_model())
    yield from thrice(model)
    file = io.BytesIO()
    torch.onnx.export(model, (torch.randn(3),), file, dynamo=False)
    yield len(file.getvalue()) > 0


def case_slice_of_a_compiled_sequential(jit):
    """All but the last layer can be called."""
    model = jit(small_model())
    yield from thrice(model)
    yield from thrice(model[:-1])


def case_new_instance_of_a_compiled_modules_class(jit):
    """`type(model)(...)` makes a module that can be called."""
    model = jit(nn.Linear(3, 2))
    yield from thrice(model)
    yield from thrice(type(model)(3, 4))


def case_weight_norm_applied_after_compiling(jit):
    """A parametrization that is added later takes effect."""
    model = jit(nn.Linear(3, 2))
    yield from thrice(model)
    nn.utils.parametrizations.weight_norm(model)
    with torch.no_grad():
        model.parametrizations.weight.original0.mul_(2)
    yield from thrice(model)


def case_forward_hook_gets_the_module_it_was_put_on_whole(jit):
    """A hook can look its module up in a table."""
    model, seen = jit(nn.Linear(3, 2)), []
    names = {model: "head"}
    model.register_forward_hook(lambda module, args, output: seen.append(names.get(module)))
    yield from thrice(model)
    yield seen


def case_from_pretrained_through_compiled_model(jit):
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    model, ids = jit(BertModel(config).eval()), torch.randint(50, (2, 5))
    for _ in range(3):
        yield model(ids)[0]
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        yield model.from_pretrained(folder)(ids)[0]


def case_class_swapped_after_compile(jit):
    class Doubled:
        def forward(self, x):
            return super().forward(x) * 2

    layer = jit(nn.Linear(4, 4))
    yield warm(layer)
    layer.__class__ = type("DoubledLinear", (Doubled, type(layer)), {})
    yield warm(layer)


def case_fx_graph_edited_after_compile(jit):
    module = jit(torch.fx.symbolic_trace(lambda x: x.sin() + 1))
    yield warm(module)
    for node in module.graph.nodes:
        if node.target == "sin":
            node.target = "cos"
    module.recompile()
    yield warm(module)


def case_export_of_a_warm_module(jit):
    yield from exported(jit, lambda model, example: torch.export.export(model, example).module())


def case_strict_export_of_a_warm_module(jit):
    yield from exported(
        jit, lambda model, example: torch.export.export(model, example, strict=True).module()
    )


def case_symbolic_trace_of_a_warm_module(jit):
    yield from exported(jit, lambda model, example: torch.fx.symbolic_trace(model))
