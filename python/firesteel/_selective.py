"""Selective checkpoints, whose policy is a dispatch mode that sees each op and keeps some results.

An op that it keeps is a direct call, under the mode. Plans run the others unseen, in both runs.
That cannot show if the policy only looks up the op, so any other policy leaves its code eager.
"""

import dis
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.utils import checkpoint

from firesteel._checkpoints import cells_of, innermost

NONE = -1
_MODES = (checkpoint._CachingTorchDispatchMode, checkpoint._CachedTorchDispatchMode)
# Older ones pair their results another way.
MODES_COUNT = hasattr(checkpoint, "_RECOMPUTE")
_KEEPING = (True, checkpoint.CheckpointPolicy.MUST_SAVE, checkpoint.CheckpointPolicy.PREFER_SAVE)
_MAY_ACT = (
    *("CALL", "BINARY_OP", "FOR_ITER", "UNPACK", "IMPORT", "YIELD", "WITH", "EXTEND", "UPDATE"),
    *("DELETE", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF"),
)

_ops_in_recordings: set[Any] = set()
_selections: dict[frozenset[Any], int] = {}


@functools.lru_cache(maxsize=64)
def _only_looks_up_the_op(code: CodeType) -> bool:
    parts = inspect.getargs(code)
    if len(parts.args) != 2 or "op_output" in code.co_names:
        return False
    for instruction in dis.get_instructions(code):
        named = instruction.argval if "FAST" in instruction.opname else ()
        if {parts.varargs, parts.varkw} & set(named if isinstance(named, tuple) else [named]):
            return False
        if instruction.argrepr != "[]" and any(part in instruction.opname for part in _MAY_ACT):
            return False
    return not code.co_cellvars


def _number_for(policy: Callable[..., Any]) -> int:
    if type(policy) is not FunctionType or not _only_looks_up_the_op(policy.__code__):
        return NONE
    context = checkpoint.SelectiveCheckpointContext(is_recompute=False)
    try:
        kept = frozenset(op for op in tuple(_ops_in_recordings) if policy(context, op) in _KEEPING)
    except Exception:
        return NONE
    return _selections.setdefault(kept, len(_selections))


def _mode() -> Any:
    return torch._C._get_dispatch_stack_at(0)


def selection() -> int:
    """Equal for policies that keep the same ops. NONE unless the only mode is such a policy's."""
    is_alone = MODES_COUNT and torch._C._len_torch_dispatch_stack() == 1
    if not is_alone or type(mode := _mode()) not in _MODES:
        return NONE
    frame = innermost()[0]
    second_mode = cells_of(frame.recompute_fn).get("recompute_context")
    if (
        second_mode is None
        or type(second_mode) not in _MODES
        or second_mode.storage is not mode.storage
    ):
        return NONE
    if "firesteel_selection" not in vars(frame):
        frame.firesteel_selection = _number_for(getattr(mode, "policy_fn", selection))
    return int(frame.firesteel_selection)


def kept_so_far() -> int:
    """How many results the policy has kept in this run."""
    mode = _mode()
    _ops_in_recordings.update(mode.func_counter)
    return sum(
        count
        for op, count in mode.func_counter.items()
        if mode.storage.get(op, {}).get(0, checkpoint._RECOMPUTE) is not checkpoint._RECOMPUTE
    )


def call_selectively(compiled: Any, plain: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Other contexts may differ between the two runs in any way."""
    is_served = torch.is_grad_enabled() and selection() != NONE
    return (compiled if is_served else plain)(*arguments, **keywords)
