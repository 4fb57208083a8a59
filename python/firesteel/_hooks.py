"""A compiled module and its original share their hooks, and each gets the one it was put on."""

import collections
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from firesteel._tracers import is_read_by_dynamo

REGISTERING_METHODS = frozenset(
    name for name in vars(nn.Module) if "register" in name and name.endswith("hook")
)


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
        return OwnedHook if is_read_by_dynamo() else self.__wrapped__.__class__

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


class TableOf(collections.UserDict[int, Any]):
    """A table of the original's, for code that passes each hook the compiled module."""

    def __init__(self, original: nn.Module, table: dict[int, Any]) -> None:
        self.original, self.data = original, table

    def values(self) -> Any:
        return [OwnedHook(hook, self.original) for hook in self.data.values()]
