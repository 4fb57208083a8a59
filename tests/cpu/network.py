"""A small network with each kind of convolution and epilogue."""

import torch.nn.functional as F
from torch import nn


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 24, 3, 2), nn.BatchNorm2d(24), nn.ReLU(inplace=True))
        self.by_channel = nn.Sequential(
            nn.Conv2d(24, 24, 3, groups=24), nn.BatchNorm2d(24), nn.ReLU6()
        )
        self.mix = nn.Sequential(nn.Conv2d(24, 24, 1, bias=False), nn.BatchNorm2d(24))
        self.last = nn.Sequential(
            nn.Conv2d(24, 70, 3, padding=1), nn.SiLU(), nn.AdaptiveAvgPool2d(1)
        )
        self.head = nn.Linear(70, 5)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 3, 2, 1, ceil_mode=True)
        y = self.mix(self.by_channel(F.pad(x, (1, 1, 0, 2))))
        y += x
        return self.head(self.last(y.relu_()).flatten(1)).tanh()
