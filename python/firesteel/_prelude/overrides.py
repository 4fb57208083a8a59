"""What torch's bindings do about function modes and `__torch_function__`."""

from typing import Any

from torch import Tensor
from torch._C import (
    _disabled_torch_function_impl,
    _is_torch_function_enabled,
    _is_torch_function_mode_enabled,
    _len_torch_function_stack,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)

from firesteel._native import exchange_overrides
from firesteel._prelude.basics import Arguments
from firesteel._prelude.indexing import aten

# As `Overrides` in src/bridge/modes.h.
_OF_MODES, _NONE = 1, 2


class WithoutOverrides:
    def __init__(self, state: int) -> None:
        self.state = state

    def __enter__(self) -> None:
        self.before = exchange_overrides(self.state)
        if self.before > self.state:
            exchange_overrides(self.before)

    def __exit__(self, *_: object) -> None:
        exchange_overrides(self.before)


def without_subclasses() -> WithoutOverrides:
    return WithoutOverrides(_OF_MODES)


def without_any_override() -> WithoutOverrides:
    return WithoutOverrides(_NONE)


def set_function_modes(modes: Arguments) -> None:
    for _ in range(_len_torch_function_stack()):
        _pop_torch_function_stack()
    for mode in modes:
        _push_on_torch_function_stack(mode)


def overridden_property(descriptor: Any, tensor: Tensor) -> Any:
    raise NotImplementedError


def call_overrides(
    function: Any, kinds: Arguments, owners: Arguments, arguments: Arguments, keywords: Any
) -> Any:
    rest = (arguments,) if keywords is None else (arguments, keywords)
    if _is_torch_function_mode_enabled():
        mode = _pop_torch_function_stack()
        try:
            result = mode.__torch_function__(function, kinds, *rest)
        finally:
            _push_on_torch_function_stack(mode)
        if result is not NotImplemented:
            return result
    for owner in owners if _is_torch_function_enabled() else ():
        if owner.__torch_function__ is not _disabled_torch_function_impl:
            result = owner.__torch_function__(function, kinds, *rest)
            if result is not NotImplemented:
                return result
    raise TypeError(
        f"Multiple dispatch failed for '{function.__name__}'; "
        "all __torch_function__ handlers returned NotImplemented"
    )


def call_overrides_of_operator(*parts: Any) -> Any:
    try:
        return call_overrides(*parts)
    except TypeError:
        return NotImplemented


def alias_with_class(tensor: Tensor, kind: type) -> Any:
    with without_any_override():
        return with_class(aten("alias.default", tensor), kind)


def with_class(tensor: Tensor, kind: type) -> Any:
    raise NotImplementedError


def set_class(pair: Arguments) -> Any:
    object.__setattr__(pair[0], "__class__", pair[1])
    return pair[0]
