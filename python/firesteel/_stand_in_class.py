"""The class of a compiled module, which stands in for the original's class.

CPython finds `__call__` on an object's type, so a compiled module needs a type of its own. Programs
reach that type through `type(module)`, and it must never be more than another name for the class
behind it: calling it, deriving from it, and reading or setting its attributes all go there.
"""

import abc
import copyreg
import functools
import operator
import sys
import types
from typing import Any

# Callers look the methods up on the type, and then pass them the type or its instance.
_OWN = frozenset({"__new__", "__copy__", "__deepcopy__", "__reduce_ex__", "__mro__"})


def _caller_module() -> str:
    return str(sys._getframe(2).f_globals.get("__name__"))


def class_behind(kind: Any) -> Any:
    return type.__getattribute__(kind, "_behind") if isinstance(kind, _StandIn) else kind


class _StandIn(type):
    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **keywords: Any
    ) -> Any:
        """Derive from the class behind."""
        bases = tuple(map(class_behind, bases))
        caller = {"__module__": _caller_module()}
        return types.prepare_class(name, bases, keywords)[0](
            name, bases, caller | namespace, **keywords
        )

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return class_behind(cls)(*args, **kwargs)

    def __getattribute__(cls, name: str) -> Any:
        if name in _OWN:
            return type.__getattribute__(cls, name)
        # Dynamo looks for the base that defines a name, and its guards then read that from C.
        if name == "__dict__" and _caller_module().startswith("torch._dynamo"):
            return types.MappingProxyType({})
        return getattr(class_behind(cls), name)

    def __setattr__(cls, name: str, value: Any) -> None:
        # The original will use it too, and `super(stand_in, original)` is an error.
        if type(fields := getattr(value, "__dict__", None)) is dict:
            fields.update({key: class_behind(cls) for key in fields if fields[key] is cls})
        setattr(class_behind(cls), name, value)

    def __delattr__(cls, name: str) -> None:
        delattr(class_behind(cls), name)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, class_behind(cls))

    def __subclasscheck__(cls, subclass: type) -> bool:
        # Not `issubclass`: an abstract class asks each of its subclasses, and so this one.
        return type.__subclasscheck__(class_behind(cls), subclass)

    def __eq__(cls, other: object) -> bool:
        return bool(class_behind(cls) == class_behind(other))

    def __hash__(cls) -> int:
        return hash(class_behind(cls))

    def __repr__(cls) -> str:
        return repr(class_behind(cls))


class _Unannounced:
    __slots__ = ()

    def __init_subclass__(cls) -> None:
        """Keep the stand-in out of whatever registry the class behind it has."""


@functools.cache
def _metaclass_over(metaclass: type) -> Any:
    # With ABCMeta among its bases, a program can derive from a stand-in and an abstract class.
    bases = (_StandIn, abc.ABCMeta if metaclass is type else metaclass)
    derived = type(metaclass.__name__, bases, {})
    copyreg.pickle(derived, lambda kind: (operator.getitem, ((class_behind(kind),), 0)))
    return derived


def _allocate(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    return class_behind(kind).__new__(class_behind(kind), *args, **kwargs)


def make_stand_in(kind: type, mixins: tuple[type, ...], namespace: dict[str, Any]) -> type:
    """A subclass of `kind` and then `mixins`, made without the knowledge of any hook of `kind`."""
    own = {
        "_behind": kind,
        "__new__": _allocate,
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
    }
    bases = (_Unannounced, kind, *mixins)
    metaclass: type[type] = _metaclass_over(type(kind))
    return type.__new__(metaclass, kind.__name__, bases, namespace | own)
