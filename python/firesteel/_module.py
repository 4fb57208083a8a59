"""A compiled module is an instance of a subclass, over the original's `__dict__`."""

import copy
import weakref
from typing import Any

from torch import nn

from firesteel import _native, _pickling
from firesteel._function import compile_function
from firesteel._options import Options


class _CompiledForward:
    """Makes `compiled.forward` compiled too, unless the instance has a `forward` of its own."""

    def __get__(self, module: Any, kind: Any) -> Any:
        function = kind.__bases__[1].forward
        if module is None:
            return function
        compiled = module._compiled_forward
        is_current = getattr(compiled._target, "__func__", None) is function
        return compiled if is_current else original_of(module).forward


class CompiledModule:
    __slots__ = ()

    # Slots of each subclass. With the call in a slot, no Python runs on the way to it.
    __call__: _native.Compiled
    _compiled_forward: _native.Compiled

    forward = _CompiledForward()

    @property
    def _orig_mod(self) -> Any:
        """Where programs that were written for torch.compile look for the original."""
        return original_of(self)

    def __init_subclass__(cls) -> None:
        """Keep the subclass out of whatever registry the module's own class has."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _pickling.reduce(original_of(self), self.__call__._options)

    def __copy__(self) -> Any:
        return compile_module(copy.copy(original_of(self)), self.__call__._options)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return compile_module(copy.deepcopy(original_of(self), memo), self.__call__._options)


_subclasses: weakref.WeakValueDictionary[type, type] = weakref.WeakValueDictionary()


def _subclass_of(kind: type) -> type:
    subclass = _subclasses.get(kind)
    if subclass is None:
        namespace = {
            "__slots__": ("__call__", "_compiled_forward"),
            "__module__": kind.__module__,
            "__qualname__": kind.__qualname__,
            "__doc__": kind.__doc__,
        }
        metaclass: Any = type(kind)
        subclass = _subclasses[kind] = metaclass(kind.__name__, (CompiledModule, kind), namespace)
    return subclass


def original_of(module: Any) -> Any:
    return module.__call__._target if isinstance(module, CompiledModule) else module


def compile_module(module: nn.Module, options: Options) -> Any:
    original = original_of(module)
    compiled: Any = object.__new__(_subclass_of(type(original)))
    slots = {
        "__dict__": original.__dict__,
        "__call__": _native.Compiled(original, options),
        "_compiled_forward": compile_function(original.forward, options),
    }
    for name, value in slots.items():
        object.__setattr__(compiled, name, value)
    return compiled
