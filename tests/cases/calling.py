"""How cases call what they have compiled."""

import torch


def attempt(function, *args):
    """The result, or the error."""
    try:
        return function(*args)
    except Exception as error:
        return error


def thrice(function, *args):
    for _ in range(3):
        yield attempt(function, torch.randn(3), *args)
