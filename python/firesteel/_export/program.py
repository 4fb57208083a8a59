"""From a recording to torch's ExportedProgram."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.exc import UserError
from torch.export import ExportedProgram
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils import _pytree as pytree

from firesteel import _native
from firesteel._export.corrections import correct
from firesteel._export.recording import Recorder, Recording, may_have_cycle
from firesteel._export.segments import Unrollable, refusal
from firesteel._export.symbolic import Symbolic
from firesteel._export.walk import walk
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
    result = walk(symbolic, recording.segments)
    if grad_enabled != torch.is_grad_enabled():
        torch.set_grad_enabled(grad_enabled)
    # A buffer's new tensor may be another's old one.
    new = {
        name: symbolic.own(tensor).detach().clone() for name, tensor in recording.replaced.items()
    }
    for name, tensor in new.items():
        state[name].copy_(tensor)
    return result


def _place_of(model: Any) -> str | None:
    code = code_of(model)
    return code and f"{code.co_filename}:{code.co_firstlineno}"


def _refuse_unknown_results(model: Any, result: Any) -> None:
    for leaf in pytree.tree_leaves(result):
        if not isinstance(leaf, _LEAVES):
            reason = f"it returns a {type(leaf).__name__}, which is no registered pytree node"
            raise refusal(_place_of(model), reason)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A trace makes many objects that last, and each full collection visits all of a process."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def _trace(call: Recorder, recording: Recording) -> ExportedProgram:
    _refuse_unknown_results(call.model, recording.result)
    captured = Captured(call.whole, {})
    passes: list[Symbolic] = []
    errors: list[Exception] = []

    def forward(*args: Any, **kwargs: Any) -> Any:
        state: dict[str, Tensor] = dict(captured.named_parameters(remove_duplicate=False))
        state |= captured.named_buffers(remove_duplicate=False)
        try:
            passes.append(_start(state, recording, (args, kwargs)))
            # The functions of a `cond` may reach the model itself.
            with _reparametrize_module(call.whole, state):
                return _run(passes[0], state, recording)
        except Exception as error:
            # An error that passes through torch 2.11 leaves a hook on every module for good.
            errors.append(error)
            return None

    forward.__signature__ = call.signature  # type: ignore[attr-defined]
    captured.forward = forward
    try:
        program = torch.export.export(
            captured, call.args, call.kwargs, dynamic_shapes=call.shapes, strict=False
        )
    except (UserError, ValueError) as error:
        for site in passes[0].fixed_at.values() if passes else ():
            raise refusal(site, f"this fixes a size that is to change. {error}") from None
        raise
    finally:
        if errors:
            raise errors[0]
    if any(id(each) in passes[0].tensors for each in program.constants.values()):
        raise refusal(
            _place_of(call.model), "a function that torch traces reaches a tensor through an object"
        )
    correct(program, passes[0].conditions)
    return program


def export_program(model: Any, args: Any, kwargs: Any, shapes: Any) -> ExportedProgram:
    model = model._original_callable if isinstance(model, _native.Compiled) else original_of(model)
    if hasattr(shapes, "dynamic_shapes"):
        shapes = shapes.dynamic_shapes(model, args, kwargs)
    call = Recorder(model, args, kwargs, shapes)
    with contextlib.suppress(Unrollable):
        recording = call.record(has_cycles=True)
        try:
            return _trace(call, recording)
        except Exception:
            # torch has many ways to refuse a scan.
            if not may_have_cycle(recording.segments):
                raise
    return _trace(call, call.record(has_cycles=False))
