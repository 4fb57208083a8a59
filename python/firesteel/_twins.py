"""Gives torch a custom autograd function whose forward compiled code has run already.

Its twin only hands over what that forward made. So torch itself checks the results, saves the
tensors and makes the node, and the node calls the function's own backward, compiled.
"""

import threading
from typing import Any

import torch

from firesteel import _native

_under_way = threading.local()
_OF_ANY_CONTEXT = ("metadata", "_forward_cls", "needs_input_grad")
_SWITCHES = ("boxed_grads_call", "clear_saved_tensors_on_access")


def _forward(context: Any, *_: Any) -> Any:
    stand_in, results = vars(_under_way).pop("parts")
    attributes = vars(stand_in)
    for name, value in attributes.items():
        if name not in _OF_ANY_CONTEXT:
            setattr(context, name, value)
    if attributes["metadata"]:
        context.metadata.update(attributes["metadata"])
    context._firesteel_owner = _native.calling_function()
    # The program may have kept the stand-in, and write to it later.
    stand_in.__dict__ = context.__dict__
    return results


def _twin_of(kind: Any) -> Any:
    def backward(context: Any, *gradients: Any) -> Any:
        return _native.call_back(context._firesteel_owner, kind.backward, context, *gradients)

    if "_firesteel_twin" not in vars(kind._backward_cls):
        members = {name: getattr(kind, name) for name in _SWITCHES if hasattr(kind, name)}
        members |= {"forward": staticmethod(_forward), "backward": staticmethod(backward)}
        kind._backward_cls._firesteel_twin = type(
            kind.__name__, (torch.autograd.Function,), members
        )
    return kind._backward_cls._firesteel_twin


def join(kind: Any, stand_in: Any, arguments: tuple[Any, ...], results: Any) -> Any:
    _under_way.parts = stand_in, results
    return super(torch.autograd.Function, _twin_of(kind)).apply(*arguments)
