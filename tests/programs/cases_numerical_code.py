"""Loops of changing length, branches and NumPy, as numerical code has them."""

import math

import numpy as np
import torch
from cases.networks import CALLS, gradients, leaf, mlp
from torch import nn


def case_cond_module_whole(jit):
    a, b = mlp(), mlp()
    f = jit(lambda x: torch.cond(x.sum() > 0, a, b, (x,)))
    for s in (1, -1) * CALLS:
        with torch.no_grad():
            yield f(torch.rand(3, 4) * s)


def case_cond_closure_grad_whole(jit):
    a, b = mlp(), mlp()
    f = jit(lambda x: torch.cond(x.sum() > 0, lambda z: a(z), lambda z: b(z), (x,)))
    for s in (1, -1) * 3:
        a.zero_grad()
        b.zero_grad()
        y = f(torch.rand(3, 4) * s)
        y.sum().backward()
        yield y, gradients(a), gradients(b)


def case_while_grad_whole(jit):
    f = jit(
        lambda x: torch.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, y.sin() * 2), (torch.tensor(0), x)
        )[1]
    )
    for _ in range(CALLS):
        x = leaf(3)
        y = f(x)
        y.sum().backward()
        yield y, x.grad


def case_flex_attention_with_groups_whole(jit):
    from torch.nn.attention.flex_attention import and_masks, create_block_mask, flex_attention

    mask = create_block_mask(
        and_masks(lambda b, h, i, j: i >= j, lambda b, h, i, j: i - j < 5),
        None,
        None,
        16,
        16,
        device="cpu",
    )
    f = jit(
        lambda q, k, v: flex_attention(
            q, k, v, lambda s, b, h, i, j: 20 * torch.tanh(s / 20), mask, enable_gqa=True, scale=0.3
        )
    )
    for _ in range(CALLS):
        yield f(torch.randn(2, 4, 16, 16), *torch.randn(2, 2, 2, 16, 16))


def case_numpy_creation_whole(jit):
    @jit
    def f(x):
        pos = np.arange(x.shape[0])[:, None] / np.power(100, np.arange(0, 4, 2) / 4)
        table = np.zeros((x.shape[0], 4), dtype=np.float32)
        table[:, 0::2] = np.sin(pos)
        table[:, 1::2] = np.cos(pos)
        return (
            x
            + torch.tensor(table)
            + torch.as_tensor(np.linspace(0, 1, 4))
            * torch.from_numpy(np.eye(4)[0] + np.ones(4) * np.array([1, 2, 3, 4]))
        )

    for _ in range(CALLS):
        yield f(torch.randn(3, 4))


def case_numpy_kmeans_whole(jit):
    @jit
    def f(x, c):
        d = np.linalg.norm(x[:, None] - c[None], axis=2)
        k = np.argmin(d, axis=1)
        return (
            k,
            np.einsum("ij,ik->jk", x, x),
            np.sum(d**2, axis=-1, keepdims=True),
            float(d.min()),
            np.prod(c, 0),
            np.tensordot(x, c.T, 1),
            np.vstack([x, c]),
            np.sign(c),
            np.abs(c),
            np.mean(x > 0),
            c[k],
            x[x > 0].sum(),
        )

    for _ in range(CALLS):
        yield f(np.random.randn(6, 3), np.random.randn(2, 3))


def case_numpy_sizes_whole(jit):
    f = jit(lambda a: ((a - a.mean(0)) / a.std(0)).T @ a)
    for i in range(CALLS + 4):
        yield f(np.random.randn(4 + i, 3))


def case_loop_ode_whole(jit):
    model = mlp()

    @jit
    def f(x, n):
        t, out = 0.0, []
        for _ in range(n):
            x = x + model(x) * 0.1 * math.cos(t)
            t += 0.1
            out.append(x)
        return torch.stack(out)

    for n in (3, 4, 7, 2, 9, 5, 11, 6):
        x = leaf(2, 4)
        y = f(x, n)
        y.sum().backward()
        yield y, x.grad


def case_loop_zip_reversed_whole(jit):
    @jit
    def f(r, v):
        adv, last = torch.zeros_like(r), 0
        for t in reversed(range(len(r))):
            adv[t] = last = r[t] - v[t] + 0.9 * last
        total = 0
        for a, b in zip(adv, v):
            total = total + a * b
        return adv, total

    for n in range(2, 150):
        yield f(torch.randn(n, 2), torch.randn(n, 2))


def case_loop_comprehension_whole(jit):
    model = mlp()
    f = jit(lambda x: torch.stack([model(x[:, t]) for t in range(x.shape[1])], 1))
    for n in range(2, 150):
        yield f(torch.randn(2, n, 4))


def case_loop_list_arg_whole(jit):
    model = mlp()

    @jit
    def f(xs):
        h = torch.zeros(4)
        for x in xs:
            h = model(h + x)
        return h

    for n in range(2, 150):
        yield f([torch.randn(4) for _ in range(n)])


def case_loop_lstm_cell_whole(jit):
    cell = nn.LSTMCell(4, 4)

    @jit
    def f(x):
        h = c = x.new_zeros(2, 4)
        out = x.new_empty(x.shape)
        for t in range(x.size(0)):
            h, c = cell(x[t], (h, c))
            out[t] = h
        return out

    for n in range(2, 140):
        with torch.no_grad():
            yield f(torch.randn(n, 2, 4))
