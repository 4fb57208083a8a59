"""Trains a model compiled and a copy of it eagerly, on the same batches, and prints both losses."""

import argparse
import copy
import time
from collections.abc import Callable

import firesteel
import torch
from torch import Tensor, nn

Step = Callable[[Tensor], Tensor]


def trainer(model: nn.Module, loss_of: Callable[..., Tensor], rate: float) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), rate)

    def step(batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return step


def train(
    model: nn.Module,
    loss_of: Callable[..., Tensor],
    next_batch: Callable[[], Tensor],
    *,
    rate: float,
    steps: int,
) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=steps)
    steps = parser.parse_args().steps
    eager = trainer(copy.deepcopy(model), loss_of, rate)
    compiled = firesteel.compile(trainer(model, loss_of, rate))
    seconds = [0.0, 0.0]
    print(" step   firesteel       eager")
    for index in range(steps):
        batch, losses = next_batch(), []
        for side, step in enumerate((compiled, eager)):
            torch.manual_seed(index)  # The same dropout on both sides.
            start = time.perf_counter()
            losses.append(float(step(batch)))
            seconds[side] += time.perf_counter() - start
        if index % max(1, steps // 10) == 0 or index == steps - 1:
            print(f"{index:5} {losses[0]:11.5f} {losses[1]:11.5f}")
    counts = firesteel.stats(compiled)
    print(f"seconds, with start-up: firesteel {seconds[0]:.2f}, eager {seconds[1]:.2f}")
    print(f"steps: {counts.recordings} recorded, {counts.replays} replayed")
