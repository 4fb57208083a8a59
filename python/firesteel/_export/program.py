"""From a recording to torch's ExportedProgram."""

import inspect
import operator
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from firesteel import _native
from firesteel._export.recording import Recording, record
from firesteel._export.segments import refusal
from firesteel._export.symbolic import Symbolic
from firesteel._module import original_of
from firesteel._originals import code_of

_LEAVES = (Tensor, int, float, bool, str, type(None))


class Captured(nn.Module):
    """Has a module's parameters and buffers under their names, and none of its code."""

    def __init__(self, module: nn.Module, known: dict[int, "Captured"]) -> None:
        super().__init__()
        known[id(module)] = self
        self._parameters.update(module._parameters)
        self._buffers.update(module._buffers)
        self._non_persistent_buffers_set.update(module._non_persistent_buffers_set)
        for name, child in module._modules.items():
            if child is not None:
                self._modules[name] = known.get(id(child)) or Captured(child, known)


def _run(whole: nn.Module, recording: Recording, inputs: Any) -> tuple[Any, Symbolic]:
    state: dict[str, Tensor] = dict(whole.named_parameters(remove_duplicate=False))
    state |= whole.named_buffers(remove_duplicate=False)
    symbolic = Symbolic({address: state[name] for address, name in recording.names.items()})
    own = dict(pytree.tree_leaves_with_path(inputs))
    for path, seen in pytree.tree_leaves_with_path(recording.inputs):
        if isinstance(seen, Tensor):
            symbolic.tensors[id(seen)] = own[path]
        symbolic.require(own[path], seen, None)
    result = symbolic.run(recording.segments)
    # A buffer's new tensor may be another's old one.
    new = {
        name: symbolic.own(tensor).detach().clone() for name, tensor in recording.replaced.items()
    }
    for name, tensor in new.items():
        state[name].copy_(tensor)
    return result, symbolic


def _refuse_sizes_of_one(program: ExportedProgram, conditions: list[Any]) -> None:
    """torch reasons as if a size were at least 2, and then lets 0 and 1 pass."""
    graph, expressions = program.graph, [each.node.expr for each in conditions]
    inputs = graph.find_nodes(op="placeholder")
    done: set[Any] = set()
    with graph.inserting_before(inputs[-1].next) if inputs else graph.inserting_before():
        for node in inputs:
            value = node.meta.get("val")
            for dim, size in enumerate(value.shape if isinstance(value, Tensor) else ()):
                if not isinstance(size, torch.SymInt) or (symbol := size.node.expr) in done:
                    continue
                done.add(symbol)
                own = [each for each in expressions if each.free_symbols & symbol.free_symbols]
                if not own:
                    continue
                hints = {
                    each: size.node.shape_env.backed_var_to_val[each]
                    for e in own
                    for each in e.free_symbols
                }
                least = 1 if all(each.subs(symbol, 1).subs(hints) for each in own) else 2
                read = graph.call_function(torch.ops.aten.sym_size.int, (node, dim))
                holds = graph.call_function(operator.ge, (read, least))
                message = f"{node.name}.size({dim}) has to be at least {least}"
                check = graph.call_function(torch.ops.aten._assert_scalar.default, (holds, message))
                read.meta["val"], holds.meta["val"], check.meta["val"] = size, size >= least, None
    program.graph_module.recompile()


def export_program(model: Any, args: Any, kwargs: Any, shapes: Any) -> ExportedProgram:
    model = model._original_callable if isinstance(model, _native.Compiled) else original_of(model)
    is_module = isinstance(model, nn.Module)
    signature = inspect.signature(model.forward if is_module else model)
    if hasattr(shapes, "dynamic_shapes"):
        shapes = shapes.dynamic_shapes(model, args, kwargs)
    recording = record(model, signature, args, kwargs, shapes)
    for leaf in pytree.tree_leaves(recording.result):
        if not isinstance(leaf, _LEAVES):
            code = code_of(model)
            place = code and f"{code.co_filename}:{code.co_firstlineno}"
            raise refusal(
                place, f"it returns a {type(leaf).__name__}, which is no registered pytree node"
            )
    captured, conditions = Captured(model if is_module else nn.Module(), {}), []

    def forward(*args: Any, **kwargs: Any) -> Any:
        result, symbolic = _run(captured, recording, (args, kwargs))
        conditions.extend(symbolic.conditions)
        return result

    forward.__signature__ = signature  # type: ignore[attr-defined]
    captured.forward = forward
    program = torch.export.export(captured, args, kwargs, dynamic_shapes=shapes, strict=False)
    _refuse_sizes_of_one(program, conditions)
    return program
