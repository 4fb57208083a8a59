"""What cases with gradients share."""

import torch
from torch import nn

CALLS = 5


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def mlp(inputs=4, outputs=4, *middle):
    return nn.Sequential(nn.Linear(inputs, 8), *middle, nn.Tanh(), nn.Linear(8, outputs))


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


def attempt(function, *args):
    """The result, or the error's type and the opening of its message, which names no node."""
    try:
        return function(*args)
    except Exception as error:
        return type(error).__name__, str(error)[:48]
