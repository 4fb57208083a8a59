"""Finds out what one of torch's bindings would hand to Python, by letting it get that far."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from firesteel import _native

Arguments = tuple[Any, ...]


class _Seen(BaseException):
    pass


class _FunctionSpy(TorchFunctionMode):
    def __torch_function__(self, *given: Any) -> Any:
        raise _Seen(*given)


def find_override(
    binding: Callable[..., Any], arguments: Arguments, keywords: Any, skipped: int, state: int
) -> Arguments:
    """The function and the classes that an override gets, and whether it gets keywords.

    For a binding that asks none, which has then run: None and its result.
    """
    before = _native.exchange_overrides(state)
    try:
        with _FunctionSpy():
            return None, binding(*arguments, **keywords) if keywords else binding(*arguments)
    except _Seen as seen:
        function, kinds, passed, *rest = seen.args
        is_as_given = len(passed) == len(arguments) - skipped and all(
            a is b for a, b in zip(passed, arguments[skipped:], strict=True)
        )
        # No operand has this class, so the interpreter leaves the call to torch.
        return function, kinds if is_as_given else (object,), bool(rest)
    finally:
        _native.exchange_overrides(before)


class _DispatchSpy(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, results: Arguments) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.results = list(results)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Eager opens a composite op above autograd, which inference mode leaves out.
        composite = DispatchKey.CompositeImplicitAutograd
        if (
            kinds
            and not torch.is_inference_mode_enabled()
            and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), composite)
        ):
            with self:
                return op._op_dk(composite, *args, **kwargs)
        if self.results:
            return self.results.pop(0)
        tensors = tuple(each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each))
        raise _Seen(op, args, kwargs or {}, tensors, op._schema.is_mutable)


def find_dispatched(
    binding: Callable[..., Any], arguments: Arguments, keywords: Any, results: Arguments
) -> Arguments:
    """The op that follows those whose results are given; or None and the binding's result."""
    try:
        with torch._C._AutoDispatchBelowADInplaceOrView(), _DispatchSpy(results):
            return None, binding(*arguments, **keywords)
    except _Seen as seen:
        return seen.args
