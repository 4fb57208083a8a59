"""Records one call, and refuses what no exported program could hold."""

import contextlib
import contextvars
import functools
import inspect
from collections import deque
from collections.abc import Iterator
from site import getsitepackages
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from firesteel import _native
from firesteel._errors import CaptureError
from firesteel._export.segments import OBJECT, Call, Segment, Unrollable, refusal
from firesteel._options import Options

_ABSENT = object()
# The methods that a container has beyond these may write it.
_FROZEN: dict[type, type] = {list: tuple, deque: tuple, set: frozenset, dict: MappingProxyType}
# A loop over one may go on in the next segment.
_DICT_ITERATORS: tuple[type, ...] = (
    type(iter({}.keys())),
    type(iter({}.values())),
    type(iter({}.items())),
)


class Recording(NamedTuple):
    segments: list[Segment]
    inputs: Any
    """The copies of (args, kwargs)."""
    names: dict[int, str]
    """Of the parameters and the buffers, by the address of the tensor that stood for each."""
    replaced: dict[str, Tensor]
    """The buffers that were given another tensor."""
    result: Any
    alive: list[Any]


def _mark(value: Any, shapes: Any) -> None:
    if isinstance(value, Tensor):
        for dim, size in shapes.items() if isinstance(shapes, dict) else enumerate(shapes or ()):
            is_static = size is None or isinstance(size, int) or size == torch.export.Dim.STATIC
            if not is_static and -value.dim() <= dim < value.dim():
                _native.mark_dimension(value, dim % value.dim())
    elif isinstance(shapes, dict) and isinstance(value, dict):
        for key in shapes.keys() & value.keys():
            _mark(value[key], shapes[key])
    elif isinstance(shapes, list | tuple) and not pytree.tree_is_leaf(value):
        children = pytree.tree_flatten(value, lambda each: each is not value)[0]
        for child, own in zip(children, shapes, strict=False):
            _mark(child, own)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


@contextlib.contextmanager
def _as_under_torch_export() -> Iterator[None]:
    """Libraries leave out their branches on data when they see these."""
    flags = vars(torch.compiler)
    before = {name: flags[name] for name in ("_is_compiling_flag", "_is_exporting_flag")}
    flags.update(dict.fromkeys(before, True))
    try:
        yield
    finally:
        flags.update(before)


def _can_be_held(stop: dict[str, str]) -> bool:
    return stop["kind"] in ("direct", "cache") or stop["name"] == "python_op"


class _Listener:
    """Sees each segment before its effects."""

    def __init__(self, whole: nn.Module) -> None:
        self.segments: list[Segment] = []
        self.refusals: list[CaptureError] = []
        self._buffer_tables = {id(module._buffers) for module in whole.modules()}
        # An assignment to a buffer also says again whether that is persistent.
        self._name_sets = {id(module._non_persistent_buffers_set) for module in whole.modules()}
        self._made: set[int] = set()
        self._entries: dict[tuple[int, Any], tuple[dict[Any, Any], Any, Any]] = {}

    def __call__(self, segment: Segment | None) -> None:
        if segment is None:
            return self.refusals.append(refusal(None, "a part of the call could not be recorded"))
        if self.segments:
            last = self.segments[-1]
            homes = [at for at, (kind, _) in enumerate(last.carried) if kind == OBJECT]
            homes += [len(last.carried)] if last.call else []
            self._made |= {id(segment.registers[at]) for at in homes}
        self.segments.append(segment)
        for sets_item, call, site in segment.effects:
            callee, operands, _ = segment.build_call(call, {})
            if sets_item:
                table, key, _ = operands
                first = (table, dict.get(table, key, _ABSENT), segment.sites[site])
                self._entries.setdefault((id(table), key), first)
            elif not self._leaves_no_state(callee, operands[0] if operands else None):
                self.refusals.append(refusal(segment.sites[site], "it writes to a Python object"))
        stop = segment.stop
        if stop and not _can_be_held(stop):
            self.refusals.append(refusal(segment.site, stop["message"]))
        elif segment.call and self._call_writes_outside(segment, segment.call):
            self.refusals.append(refusal(segment.site, "it writes to a Python object"))
        return None

    def _call_writes_outside(self, segment: Segment, call: Call) -> bool:
        callee, operands, _ = segment.build_call(call, {})
        if not operands or call.arguments[0][0] == OBJECT or id(operands[0]) in self._made:
            return False
        name, frozen = getattr(callee, "__name__", ""), _FROZEN.get(type(operands[0]))
        if frozen and hasattr(callee, "__objclass__"):
            return not hasattr(frozen, name) and name not in ("copy", "__reversed__")
        return name in ("next", "__next__") and not isinstance(operands[0], _DICT_ITERATORS)

    def _leaves_no_state(self, callee: Any, target: Any) -> bool:
        return (
            callee is torch._C._set_grad_enabled
            or isinstance(callee, functools._lru_cache_wrapper)
            or (callee is next and isinstance(target, _DICT_ITERATORS))
            or isinstance(target, contextvars.ContextVar)
            or id(target) in self._name_sets
            or (callee is list.append and id(target) in self._made)
        )

    def finish(self) -> None:
        for (address, key), (table, before, site) in self._entries.items():
            now = dict.get(table, key, _ABSENT)
            is_buffer = (
                address in self._buffer_tables
                and isinstance(before, Tensor)
                and isinstance(now, Tensor)
            )
            if is_buffer and (now.shape, now.dtype) == (before.shape, before.dtype):
                continue
            if now is not before and not (
                type(now) in (int, float, str) and repr(now) == repr(before)
            ):
                self.refusals.append(refusal(site, f"it writes {key!r} of a Python object"))
        if self.refusals:
            raise self.refusals[0]


def may_have_cycle(segments: list[Segment]) -> bool:
    return any(each.call is None and each.result is None for each in segments)


@contextlib.contextmanager
def _on_copies_of_buffers(whole: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Gives the copies, by each name of their buffer."""
    originals = dict(whole.named_buffers(remove_duplicate=False))
    copies = {id(each): _copy(each) for each in whole.buffers()}

    def put(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        for name, tensor in tensors.items():
            path, _, key = name.rpartition(".")
            whole.get_submodule(path)._buffers[key] = tensor
        return tensors

    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    try:
        with _as_under_torch_export(), torch.random.fork_rng(gpus):
            yield put({name: copies[id(each)] for name, each in originals.items()})
    finally:
        put(originals)


class Recorder:
    def __init__(self, model: Any, args: Any, kwargs: Any, shapes: Any) -> None:
        self.model, self.args, self.kwargs, self.shapes = model, args, kwargs, shapes
        self.whole = model if isinstance(model, nn.Module) else nn.Module()
        self.signature = inspect.signature(model.forward if model is self.whole else model)

    def _inputs(self) -> Any:
        args, kwargs = pytree.tree_map_only(Tensor, _copy, (self.args, self.kwargs))
        bound = self.signature.bind(*args, **kwargs).arguments
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD and isinstance(self.shapes, dict):
                _mark(bound.get(name), self.shapes)
        _mark(dict(bound), self.shapes)
        return args, kwargs

    def record(self, has_cycles: bool) -> Recording:
        try:
            return self._record(has_cycles)
        except (CaptureError, Unrollable) as error:
            # A library may set itself up when it is first used.
            if not str(error).startswith(tuple(getsitepackages())):
                raise
        args, kwargs = self._inputs()
        with _on_copies_of_buffers(self.whole):
            self.model(*args, **kwargs)
        return self._record(has_cycles)

    def _record(self, has_cycles: bool) -> Recording:
        whole, inputs = self.whole, self._inputs()
        listener = _Listener(whole)
        compiled = _native.Compiled(self.model, Options(fullgraph=True))
        _native.export_to(compiled, listener, has_cycles)
        with _on_copies_of_buffers(whole) as copies:
            names = {id(each): name for name, each in (*whole.named_parameters(), *copies.items())}
            try:
                result = compiled(*inputs[0], **inputs[1])
                listener.finish()
            except CaptureError as error:
                first = (listener.refusals or [error])[0]
                is_loops = has_cycles and may_have_cycle(listener.segments)
                raise (Unrollable(first) if is_loops else first) from None
            now = whole.named_buffers(remove_duplicate=False)
            replaced = {name: each for name, each in now if each is not copies[name]}
        return Recording(listener.segments, inputs, names, replaced, result, [*copies.values()])
