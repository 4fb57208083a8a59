"""Steps that take their own gradients."""

import torch
import torch.nn.functional as F
from cases.networks import CALLS, gradients, leaf, mlp
from torch import nn


def case_gan_step_whole(jit):
    g, d = mlp(), mlp(4, 1)
    og, od = torch.optim.Adam(g.parameters()), torch.optim.RMSprop(d.parameters())

    @jit
    def step(real):
        fake = g(torch.randn(len(real), 4))
        od.zero_grad()
        ld = F.softplus(-d(real)).mean() + F.softplus(d(fake.detach())).mean()
        ld.backward()
        od.step()
        og.zero_grad()
        lg = F.softplus(-d(fake)).mean()
        lg.backward()
        og.step()
        return ld.detach(), lg.item()

    for _ in range(CALLS + 2):
        yield step(torch.randn(5, 4)), g.state_dict(), d.state_dict(), gradients(d)


def case_accumulate_micro_whole(jit):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    @jit
    def step(xs):
        for x in xs.chunk(3):
            (model(x).square().mean() / 3).backward()
        nn.utils.clip_grad_value_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    for _ in range(CALLS + 2):
        step(torch.randn(6, 4))
        yield model.state_dict(), gradients(model)


def case_fgsm_whole(jit):
    model = mlp(4, 3)

    @jit
    def attack(x, y):
        for _ in range(3):
            x = x.detach().clone()
            x.requires_grad = True
            F.cross_entropy(model(x), y).backward()
            x = x + 0.01 * x.grad.sign()
        return x.detach()

    for _ in range(CALLS):
        yield attack(torch.randn(5, 4), torch.randint(3, (5,))), gradients(model)


def case_langevin_whole(jit):
    model = mlp(4, 1)

    @jit
    @torch.no_grad()
    def sample(x):
        for _ in range(3):
            with torch.enable_grad():
                x = x.detach().requires_grad_(True)
                (g,) = torch.autograd.grad(model(x).sum(), x)
            x = x - 0.1 * g + 0.01 * torch.randn_like(x)
        return x

    for _ in range(CALLS):
        yield sample(torch.randn(5, 4))


def case_amp_step_whole(jit):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scaler = torch.amp.GradScaler("cpu")

    @jit
    def step(x):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach().bfloat16()

    for _ in range(CALLS + 2):
        yield step(torch.randn(3, 4))


def case_functional_jacobian_whole(jit):
    model = mlp(3, 2)
    f = jit(lambda x: torch.autograd.functional.jacobian(model, x))
    for _ in range(CALLS):
        yield f(torch.randn(3))


def case_functional_hvp_whole(jit):
    f = jit(lambda x, v: torch.autograd.functional.hvp(lambda z: z.sin().pow(2).sum(), x, v))
    for _ in range(CALLS):
        yield f(torch.randn(3), torch.randn(3))


def case_backward_with_gradient_inputs_whole(jit):
    a, b = leaf(4), leaf(4)

    @jit
    def f(x, v):
        y = (x * a + b).tanh()
        y.backward(v, inputs=[a], retain_graph=True)
        torch.autograd.backward([y], [v * 2])
        return y

    for _ in range(CALLS):
        yield f(torch.randn(4), torch.randn(4)), a.grad, b.grad


def case_retain_grad_inside_whole(jit):
    a = leaf(4)

    @jit
    def f(x):
        h = (x * a).tanh()
        h.retain_grad()
        h.square().sum().backward()
        return h.grad

    for _ in range(CALLS):
        yield f(torch.randn(4)), a.grad


def case_embedding_conv_step_whole(jit):
    model = nn.Sequential(
        nn.Embedding(10, 8),
        nn.Conv1d(5, 4, 3),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.LayerNorm(24),
        nn.Linear(24, 3),
    )
    optimizer = torch.optim.AdamW(model.parameters())

    @jit
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        return loss

    for i in range(CALLS + 4):
        yield (
            step(torch.randint(10, (3 + i % 3, 5)), torch.randint(3, (3 + i % 3,))),
            model.state_dict(),
        )


def case_transformer_step_whole(jit):
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

    @jit
    def step(x):
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    for i in range(CALLS + 2):
        yield step(torch.randn(2, 5, 16)), model.state_dict()
