"""How cases call what they have compiled."""

import pytest
import torch


def attempt(function, *args):
    """The result, or the error."""
    try:
        return function(*args)
    except Exception as error:
        return error


def skip_if_dynamo_refuses_modules():
    from torch._dynamo import utils

    if hasattr(utils, "has_custom_metaclass_accessor"):
        pytest.skip("this Dynamo refuses the metaclass of a compiled module: see docs/limits.md")


def thrice(function, *args):
    for _ in range(3):
        yield attempt(function, torch.randn(3), *args)


def attempt_briefly(function, *args):
    """The result, or the error's type and the opening of its message, which names no node."""
    try:
        return function(*args)
    except Exception as error:
        return type(error).__name__, str(error)[:48]
