"""From a recording to torch's ExportedProgram."""

import contextlib
import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.exc import UserError
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from firesteel import _native
from firesteel._export.corrections import correct
from firesteel._export.recording import Recording, may_have_cycle, record
from firesteel._export.segments import Unrollable, refusal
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


def _start(state: dict[str, Tensor], recording: Recording, inputs: Any) -> Symbolic:
    own = dict(pytree.tree_leaves_with_path(inputs))
    symbolic = Symbolic(
        {address: state[name] for address, name in recording.names.items()},
        [each for each in own.values() if isinstance(each, Tensor)],
    )
    for path, seen in pytree.tree_leaves_with_path(recording.inputs):
        if isinstance(seen, Tensor):
            symbolic.tensors[id(seen)] = own[path]
        symbolic.require(own[path], seen, None)
    return symbolic


def _run(symbolic: Symbolic, state: dict[str, Tensor], recording: Recording) -> Any:
    grad_enabled = torch.is_grad_enabled()
    result = symbolic.run(recording.segments)
    if grad_enabled != torch.is_grad_enabled():
        torch.set_grad_enabled(grad_enabled)
    # A buffer's new tensor may be another's old one.
    new = {
        name: symbolic.own(tensor).detach().clone() for name, tensor in recording.replaced.items()
    }
    for name, tensor in new.items():
        state[name].copy_(tensor)
    return result


def _refuse_unknown_results(model: Any, result: Any) -> None:
    for leaf in pytree.tree_leaves(result):
        if not isinstance(leaf, _LEAVES):
            code = code_of(model)
            place = code and f"{code.co_filename}:{code.co_firstlineno}"
            raise refusal(
                place, f"it returns a {type(leaf).__name__}, which is no registered pytree node"
            )


def _trace(
    model: Any, recording: Recording, signature: Any, args: Any, kwargs: Any, shapes: Any
) -> ExportedProgram:
    captured = Captured(model if isinstance(model, nn.Module) else nn.Module(), {})
    passes: list[Symbolic] = []

    def forward(*args: Any, **kwargs: Any) -> Any:
        state: dict[str, Tensor] = dict(captured.named_parameters(remove_duplicate=False))
        state |= captured.named_buffers(remove_duplicate=False)
        passes.append(_start(state, recording, (args, kwargs)))
        return _run(passes[0], state, recording)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    captured.forward = forward
    try:
        program = torch.export.export(captured, args, kwargs, dynamic_shapes=shapes, strict=False)
    except (UserError, ValueError) as error:
        for site in passes[0].fixed_at.values() if passes else ():
            raise refusal(site, f"this fixes a size that is to change. {error}") from None
        raise
    correct(program, passes[0].conditions)
    return program


def export_program(model: Any, args: Any, kwargs: Any, shapes: Any) -> ExportedProgram:
    model = model._original_callable if isinstance(model, _native.Compiled) else original_of(model)
    signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
    if hasattr(shapes, "dynamic_shapes"):
        shapes = shapes.dynamic_shapes(model, args, kwargs)
    call = signature, args, kwargs, shapes
    with contextlib.suppress(Unrollable):
        recording = record(model, *call, has_cycles=True)
        _refuse_unknown_results(model, recording.result)
        try:
            return _trace(model, recording, *call)
        except Exception:
            # torch has many ways to refuse a scan.
            if not may_have_cycle(recording.segments):
                raise
    recording = record(model, *call, has_cycles=False)
    _refuse_unknown_results(model, recording.result)
    return _trace(model, recording, *call)
