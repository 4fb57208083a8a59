"""A compiled module is a second way into its original, and has no state of its own.

Every attribute is read from the original and written to it, `__class__` too, so the two cannot
differ. A method comes back bound to the compiled module, so that its `self(...)` is compiled. The
call itself runs the original: the trace knows nothing of the compiled module.

Code that goes round `__getattribute__` sees the type, which is a stand-in for the original's class,
and the `__dict__`, which is the original's. Python does not say when an object gets another class
or dict, so each access checks both.
"""

import contextlib
import copy
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

from torch import nn

from firesteel import _checkpoint_keys, _hooks, _native, _pickling
from firesteel._function import compile_function
from firesteel._options import Options
from firesteel._parts import Parts, with_parts
from firesteel._prelude.basics import is_compiled_code
from firesteel._stand_in_class import class_behind, make_stand_in

_read, _write = object.__getattribute__, object.__setattr__

_SLOTS = ("_compiled_call", "_compiled_forward")
_OWN = frozenset({"__call__", "__new__", "__copy__", "__deepcopy__", "__reduce_ex__", "_orig_mod"})
# They pass `self` to hooks, and those that were put on the original must get that.
_RUN_ON_ORIGINAL = frozenset({"_call_impl", "_wrapped_call_impl", "state_dict"})
_OF_ANY_MODULE = frozenset(vars(nn.Module))


class _Layout:
    """An object can change its class only for one that has its slots from the same base."""

    __slots__ = (*_SLOTS, "__dict__", "__weakref__")


class _Overrides:
    """What each stand-in class puts before the methods of the class behind it."""

    def __getattribute__(self: Any, name: str) -> Any:
        if name == "forward":
            # Inline, because this is on the way to a replay.
            forward = _read(self, "_compiled_forward")
            if (
                forward is not None
                and "forward" not in (original := forward.__self__).__dict__
                and type(original).forward is forward.__func__.__wrapped__
            ):
                return forward
            return _forward(self)
        original = _original(self)
        if (
            type(original) is not _read(self, "_behind")
            or _read(self, "__dict__") is not original.__dict__
        ):
            _follow(self)
        if name in _OWN:
            return _read(self, name)
        value = getattr(original, name)
        if name in _hooks.TABLES and isinstance(value, dict):
            return _hooks.table_for(self, name, value)
        is_method = type(value) is types.MethodType and value.__self__ is original
        if not (is_method or value is original) or name in original.__dict__:
            return value
        return _bind(self, name, value) if is_method else self

    def __setattr__(self, name: str, value: Any) -> None:
        original = _original(self)
        if name == "__class__":
            value = class_behind(value)
        elif name in _hooks.TABLES and isinstance(value, _hooks.Table):
            value = value.data
        elif name == "forward" and value is not None and value is _read(self, "_compiled_forward"):
            # A patch is being undone, and the original is to be eager again.
            value = types.MethodType(value.__func__.__wrapped__, value.__self__)
        setattr(original, name, value)
        if name in ("__class__", "__dict__"):
            _follow(self)

    def __delattr__(self, name: str) -> None:
        delattr(_original(self), name)

    @property
    def _orig_mod(self) -> Any:
        """Where programs that were written for torch.compile look for the original."""
        return _original(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _pickling.reduce(_original(self), _options(self))

    def __copy__(self) -> Any:
        return compile_module(copy.copy(_original(self)), _options(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        original = copy.deepcopy(_original(self), memo)
        # The original may lead back here, as through a hook.
        return memo[id(self)] if id(self) in memo else compile_module(original, _options(self))


def _original(compiled: Any) -> Any:
    try:
        return _read(compiled, "_compiled_call")._original_callable
    except AttributeError:
        # The program has made it with `object.__new__`, as some ways of copying do.
        original: Any = object.__new__(class_behind(type(compiled)))
        _write(original, "__dict__", _read(compiled, "__dict__"))
        _attach(compiled, original, Options())
        return original


def _options(compiled: Any) -> Any:
    return _read(compiled, "_compiled_call")._options


def _bind(compiled: Any, name: str, method: Any) -> Any:
    if name in _hooks.REGISTERING_METHODS:
        return functools.partial(_hooks.register, method, compiled)
    if name in _RUN_ON_ORIGINAL or type(method.__func__) is not types.FunctionType:
        return method
    function: Any = method.__func__
    if name == "_load_from_state_dict":
        function = _checkpoint_keys.taking_torch_compile_keys(function)
    elif not (name in _OF_ANY_MODULE or name.startswith("__") or is_compiled_code()):
        if (parts := _parts(compiled)).concerns(name):
            function = with_parts(function, name, parts)
    return types.MethodType(function, compiled)


def _parts(compiled: Any) -> Parts:
    return vars(_read(compiled, "_compiled_call"))["parts"]  # type: ignore[no-any-return]


def _forward(compiled: Any) -> Any:
    """Compiled, unless the instance has been given a `forward` of its own."""
    original = _original(compiled)
    method = original.forward
    if type(method) is not types.MethodType or method.__self__ is not original:
        return method
    forward = _read(compiled, "_compiled_forward")
    if forward is not None and forward.__func__.__wrapped__ is method.__func__:
        return forward
    if method.__func__ is not getattr(type(original), "forward", None):
        return method
    _follow(compiled)
    return _read(compiled, "_compiled_forward") or method


def _follow(compiled: Any) -> None:
    """Catch up with the original's class, its `__dict__` and its class's `forward`."""
    original = _original(compiled)
    _write(compiled, "__dict__", original.__dict__)
    # A class with slots of its own cannot be exchanged. Attributes come from the original anyway.
    with contextlib.suppress(TypeError):
        _write(compiled, "__class__", _stand_in_for(type(original)))
    # Not `getattr`, which gives a function for a static method too.
    holders = (vars(base) for base in type(original).__mro__)
    function = next((each["forward"] for each in holders if "forward" in each), None)
    forward = _read(compiled, "_compiled_forward")
    if not isinstance(function, types.FunctionType):
        forward = None
    elif forward is None or forward.__func__.__wrapped__ is not function:
        forward = types.MethodType(compile_function(function, _options(compiled)), original)
    _write(compiled, "_compiled_forward", forward)


# Compiled code that meets a module that is behind must not count this as the program's Python.
_native.mark_direct(_follow)


def _through_attribute(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: getattr(self, name)(*args, **kwargs)


_stand_ins: weakref.WeakValueDictionary[type, type] = weakref.WeakValueDictionary()


def _stand_in_for(kind: type) -> type:
    stand_in = _stand_ins.get(kind)
    if stand_in is not None:
        return stand_in
    found = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
    # CPython takes special methods from the type, which may be behind the original's.
    namespace = {"__hash__": found["__hash__"]} | {
        name: _through_attribute(name)
        for name, value in found.items()
        if name.startswith("__") and name != "__getattr__" and type(value) is types.FunctionType
    }
    namespace |= {
        name: value
        for name, value in vars(_Overrides).items()
        if isinstance(value, types.FunctionType | property)
    }
    if "__del__" in found:
        namespace["__del__"] = lambda self: None  # The original has its own end.
    try:
        stand_in = make_stand_in(kind, (_Layout,), namespace | {"__slots__": ()})
    except TypeError:
        stand_in = make_stand_in(kind, (), namespace | {"__slots__": _SLOTS})
    # With the call in a slot, no Python runs on the way to it.
    type.__setattr__(stand_in, "__call__", type.__getattribute__(stand_in, "_compiled_call"))
    _stand_ins[kind] = stand_in
    return stand_in


def _attach(compiled: Any, original: nn.Module, options: Options) -> None:
    call = _native.Compiled(original, options)
    vars(call).update(__name__="__call__", __qualname__="__call__", module=weakref.ref(compiled))
    vars(call)["parts"] = Parts(original, options)
    _write(compiled, "_compiled_call", call)
    _write(compiled, "_compiled_forward", None)
    _follow(compiled)


def compile_module(module: nn.Module, options: Options) -> Any:
    """The original may still be without its state, while a pickle with a cycle is loaded."""
    original = original_of(module)
    compiled: Any = object.__new__(_stand_in_for(type(original)))
    _attach(compiled, original, options)
    return compiled


def is_compiled_module(value: Any) -> bool:
    return class_behind(type(value)) is not type(value)


def original_of(value: Any) -> Any:
    return _original(value) if is_compiled_module(value) else value


def calls_of(compiled: Any) -> list[_native.Compiled]:
    forward = _read(compiled, "_compiled_forward")
    own = [compiled.__call__, *([] if forward is None else [forward.__func__])]
    return [*own, *_parts(compiled).calls.values()]


def _module_of(call: _native.Compiled) -> Any:
    reference = vars(call).get("module")
    return reference() if isinstance(reference, weakref.ref) else None


def class_changed(call: _native.Compiled) -> None:
    """The extension says so when the original of `call` has changed its class while it ran."""
    if (compiled := _module_of(call)) is not None:
        _follow(compiled)


def call_to_trace(call: _native.Compiled) -> Any:
    """What the extension runs under fx and jit, which know a module by its place in the parent."""
    compiled, method = _module_of(call), type(call._original_callable).__call__
    if compiled is None or not isinstance(method, types.FunctionType):
        return call._original_callable
    return types.MethodType(method, compiled)
