"""A compiled module and its original share their hooks, and each gets the one it was put on."""

import collections
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from firesteel._tracers import is_guarded_by_dynamo

REGISTERING_METHODS = frozenset(
    name for name in vars(nn.Module) if "register" in name and name.endswith("hook")
)
TABLES = frozenset({"_forward_hooks", "_forward_pre_hooks", "_load_state_dict_post_hooks"})


class OwnedHook:
    """Gives a hook its owner, whichever object over the owner's `__dict__` is called.

    It passes for the hook, because pruning and its like find theirs by class and then change them.
    """

    __slots__ = ("__dict__", "__weakref__", "__wrapped__", "_owner")
    __wrapped__: Any
    _owner: Callable[[], nn.Module | None]

    def __init__(self, hook: Callable[..., Any], owner: nn.Module | None) -> None:
        object.__setattr__(self, "__wrapped__", hook)
        # Weak, or a module with a hook would outlive its last reference.
        object.__setattr__(self, "_owner", type(None) if owner is None else weakref.ref(owner))

    def __call__(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = None if torch.compiler.is_dynamo_compiling() else self._owner()
        if owner is not None and getattr(module, "__dict__", None) is owner.__dict__:
            module = owner
        return self.__wrapped__(module, *args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        # Dynamo's guards would read the fields of a function from C.
        return OwnedHook if is_guarded_by_dynamo() else self.__wrapped__.__class__

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Pickles name this class, so its module, its name and its arguments must stay.
        return OwnedHook, (self.__wrapped__, self._owner())


def register(
    method: Callable[..., Any], owner: nn.Module, /, hook: Any, *args: Any, **kwargs: Any
) -> Any:
    return method(OwnedHook(hook, owner), *args, **kwargs)


def _is_owned(hook: Any, module: nn.Module) -> bool:
    return type(hook) is OwnedHook and hook._owner() is module


class Table(collections.UserDict[int, Any]):
    """A table of hooks as a compiled module shows it: its own are what was registered.

    Quantization, for one, finds its hooks by identity.
    """

    def __init__(self, table: dict[int, Any], compiled: nn.Module) -> None:
        self.data, self._compiled = table, compiled

    def __getitem__(self, key: int) -> Any:
        hook = self.data[key]
        return hook.__wrapped__ if _is_owned(hook, self._compiled) else hook

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.data.__reduce_ex__(protocol)

    def copy(self) -> Any:
        return self.data.copy()

    def move_to_end(self, key: int, last: bool = True) -> None:
        self.data.move_to_end(key, last)  # type: ignore[attr-defined]


class _TableForParent(Table):
    """A parent runs these hooks itself, and passes each the module that it holds."""

    def values(self) -> Any:
        original: Any = self._compiled._orig_mod
        return [OwnedHook(hook, original) for hook in self.data.values()]


def table_for(compiled: nn.Module, name: str, table: dict[int, Any]) -> Any:
    if table and name == "_load_state_dict_post_hooks":
        return _TableForParent(table, compiled)
    if any(_is_owned(hook, compiled) for hook in table.values()) and not is_guarded_by_dynamo():
        return Table(table, compiled)
    return table
