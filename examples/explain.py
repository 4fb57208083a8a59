"""A small model with three habits that slow compiled code down, and the report that finds them.

firesteel run --report report.html examples/explain.py
"""

import random

import firesteel
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(64, 256), nn.Linear(256, 64)
        self.norm, self.dropout = nn.LayerNorm(64), nn.Dropout(0.1)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.down(F.gelu(self.up(self.norm(x))))
        x = self.dropout(x) * random.uniform(0.9, 1.1)
        if x.abs().max() > 100:
            x = x / 100
        return torch.tanh(x).square().mean()


model = firesteel.compile(Net())
for step in range(20):
    model.train(step < 10)
    model(torch.randn(128, 64)).backward()
print(firesteel.explain(model))
