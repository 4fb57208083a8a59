"""Solve u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0, by a network that is trained on the equation.

The loss holds a second derivative, so each step differentiates three times.
"""

import math

import torch
from side_by_side import train
from torch import Tensor, nn


def residual_loss(model: nn.Module, points: Tensor) -> Tensor:
    x = points.detach().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    inside = curvature + math.pi**2 * torch.sin(math.pi * points)
    ends: Tensor = model(torch.tensor([[-1.0], [1.0]]))
    return inside.square().mean() + ends.square().mean()


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    )
    train(model, residual_loss, lambda: torch.rand(128, 1) * 2 - 1, rate=3e-3, steps=1000)
    x = torch.linspace(-1, 1, 101)[:, None]
    with torch.no_grad():
        error = (model(x) - torch.sin(math.pi * x)).abs().max()
    print(f"largest distance from sin(pi x): {error:.3f}")


if __name__ == "__main__":
    main()
