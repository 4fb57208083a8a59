"""A compiled class is a class whose instances are compiled when they are called."""

import abc
import inspect
import types
import weakref
from typing import Any

from firesteel import _native, _pickling
from firesteel._function import compile_function
from firesteel._options import Options

# Each subclass made here, and its options.
_subclasses: weakref.WeakKeyDictionary[type, Options] = weakref.WeakKeyDictionary()


def call_of(kind: type) -> Any:
    """The `__call__` that instances of `kind` get, or None."""
    return next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)


def _passes_its_name_to_super(kind: type) -> bool:
    pending = list(vars(kind).values())
    while pending:
        part = pending.pop()
        if isinstance(part, types.CodeType):
            if {"super", kind.__name__} <= {*part.co_names, *part.co_freevars}:
                return True
            pending += part.co_consts
        elif isinstance(part, types.FunctionType):
            pending += [part.__code__, getattr(inspect.unwrap(part), "__code__", None)]
        elif isinstance(part, staticmethod | classmethod):
            pending.append(part.__func__)
        elif isinstance(part, property):
            pending += [part.fget, part.fset, part.fdel]
    return False


def _would_notice_a_subclass(kind: type) -> bool:
    # Once a decorator has given `Name` to a subclass, `super(Name, self)` would lead in a circle.
    return (
        type(kind) not in (type, abc.ABCMeta)
        or any(
            "__init_subclass__" in vars(base) and base.__module__ not in ("builtins", "typing")
            for base in kind.__mro__
        )
        or _passes_its_name_to_super(kind)
    )


def _compile_call(kind: Any, options: Options) -> None:
    own = vars(kind).get("__call__")
    if isinstance(own, _native.Compiled):
        own = own._original_callable

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if own is None:
            return super(kind, self).__call__(*args, **kwargs)
        method = own.__get__(self, type(self)) if hasattr(type(own), "__get__") else own
        return method(*args, **kwargs)

    call.__name__, call.__qualname__ = "__call__", f"{kind.__qualname__}.__call__"
    if isinstance(inherited := call_of(kind), types.FunctionType):
        vars(call)["__wrapped__"] = inherited  # For its signature.
    kind.__call__ = compile_function(own if isinstance(own, types.FunctionType) else call, options)


def _make_subclass(kind: type, options: Options) -> type:
    def reduce(self: Any, protocol: int) -> Any:
        recipe = super(subclass, self).__reduce_ex__(protocol)
        if isinstance(recipe, str) or _pickling.is_found_by_name(subclass):
            return recipe
        return _pickling.reduce_instance(recipe, subclass, kind, options)

    namespace = {
        "__slots__": (),
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__doc__": kind.__doc__,
        "__reduce_ex__": reduce,
    }
    parameters = getattr(kind, "__parameters__", ())
    base = kind[parameters] if parameters else kind  # type: ignore[index]
    subclass: Any = types.new_class(kind.__name__, (base,), {}, lambda body: body.update(namespace))
    _compile_call(subclass, options)
    _subclasses[subclass] = options
    return subclass  # type: ignore[no-any-return]


def compile_class(kind: type, options: Options) -> type:
    if kind in _subclasses:
        kind = kind.__bases__[0]
    # The instances of a class that is written in C run no Python of their own.
    if isinstance(call_of(kind), types.WrapperDescriptorType | None):
        return kind
    if _would_notice_a_subclass(kind):
        _compile_call(kind, options)
        return kind
    # One for each set of options, so that an instance comes out of a pickle with its own class.
    for subclass, given in list(_subclasses.items()):
        if subclass.__bases__ == (kind,) and given == options:
            return subclass
    return _make_subclass(kind, options)
