"""Work that is common but off the transformer's beaten path.

The same contract as in workloads.py.
"""

import itertools

import torch
import workloads
from torch import nn
from workloads import inference, training, workload


def fitting(jit, model, *inputs):
    compiled = jit(model)

    def loss():
        result = compiled(*inputs)
        return (result[0] if isinstance(result, tuple) else result).square().mean()

    return training(model, loss)


@workload("breadth")
def tiny_batched_products(jit):
    return inference(
        jit(lambda a, b, v: (a @ b) @ v), *torch.randn(2, 20000, 3, 3), torch.randn(20000, 3, 1)
    )


@workload("breadth")
def patch_embedding_train(jit):
    return fitting(jit, nn.Conv2d(3, 384, 16, stride=16), torch.randn(8, 3, 224, 224))


@workload("breadth")
def unet_block_train(jit):
    block = nn.Sequential(
        nn.Conv2d(64, 64, 3, stride=2, padding=1),
        nn.GroupNorm(8, 64),
        nn.SiLU(),
        nn.ConvTranspose2d(64, 64, 4, stride=2, padding=1),
        nn.GroupNorm(8, 64),
        nn.SiLU(),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(64, 8, 1),
    )
    return fitting(jit, block, torch.randn(4, 64, 32, 32))


@workload("breadth")
def depthwise_channels_last_train(jit):
    blocks = [
        nn.Sequential(
            nn.Conv2d(32, 192, 1, bias=False),
            nn.BatchNorm2d(192),
            nn.Hardswish(),
            nn.Conv2d(192, 192, 5, padding=2, groups=192, bias=False),
            nn.BatchNorm2d(192),
            nn.Hardswish(),
            nn.Conv2d(192, 32, 1),
        )
        for _ in range(3)
    ]
    last = torch.channels_last
    return fitting(
        jit,
        nn.Sequential(*blocks).to(memory_format=last),
        torch.randn(8, 32, 28, 28).to(memory_format=last),
    )


@workload("breadth")
def audio_conv1d_train(jit):
    layers = [
        nn.Sequential(nn.Conv1d(128, 128, 3, dilation=2**i, padding=2**i), nn.GELU())
        for i in range(4)
    ]
    return fitting(jit, nn.Sequential(*layers), torch.randn(4, 128, 1000))


@workload("breadth")
def volume_conv3d(jit):
    model = nn.Sequential(
        nn.Conv3d(16, 32, 3, padding=1), nn.InstanceNorm3d(32), nn.LeakyReLU(), nn.MaxPool3d(2)
    )
    return inference(jit(model.eval()), torch.randn(1, 16, 32, 32, 32))


@workload("breadth")
def gru_train(jit):
    return fitting(jit, nn.GRU(64, 128, 2, batch_first=True), torch.randn(16, 60, 64))


@workload("breadth")
def message_passing_train(jit):
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(64, 64)

        def forward(self, x, source, target):
            x = self.project(x)
            weight = (x[source] * x[target]).sum(-1, keepdim=True).sigmoid()
            return torch.zeros_like(x).index_add(0, target, x[source] * weight).relu()

    return fitting(jit, Layer(), torch.randn(10000, 64), *torch.randint(10000, (2, 80000)))


@workload("breadth")
def selective_scan(jit):
    def scan(x, step, decay, into, out_of):
        kept = torch.exp(torch.einsum("bld,dn->bdln", step, decay))
        added = torch.einsum("bld,bln,bld->bdln", step, into, x)
        state, outputs = torch.zeros_like(kept[:, :, 0]), []
        for t in range(x.shape[1]):
            state = kept[:, :, t] * state + added[:, :, t]
            outputs.append(torch.matmul(state, out_of[:, t].unsqueeze(-1))[:, :, 0])
        return torch.stack(outputs, 1)

    return inference(
        jit(scan),
        torch.randn(2, 64, 512),
        torch.rand(2, 64, 512),
        -torch.rand(512, 16),
        *torch.randn(2, 2, 64, 16),
    )


@workload("breadth")
def physics_informed_float64(jit):
    net = nn.Sequential(
        nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
    ).double()
    points = torch.rand(2048, 2, dtype=torch.float64, requires_grad=True)

    @jit
    def residual(points):
        u = net(points)
        (slope,) = torch.autograd.grad(u.sum(), points, create_graph=True)
        (curve,) = torch.autograd.grad(slope[:, 0].sum(), points, create_graph=True)
        return (slope[:, 1] + u[:, 0] * slope[:, 0] - 0.01 * curve[:, 0]).square().mean()

    return training(net, lambda: residual(points))


@workload("breadth")
def images_of_new_sizes(jit):
    """A size comes back only after 4,096 others."""
    compiled = jit(workloads.resnet18(10).eval())
    sizes = itertools.cycle([(64 + i * 37 % 64, 64 + (i // 64 + i * 11) % 64) for i in range(4096)])
    image = torch.randn(1, 3, 128, 128)

    def step():
        height, width = next(sizes)
        with torch.no_grad():
            return compiled(image[..., :height, :width].contiguous()).logits

    return step
