"""Compile a small transformer, and compare it with eager. Downloads nothing."""

import statistics
import time
from collections.abc import Callable

import firesteel
import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, LAYERS, VOCABULARY, LENGTH = 128, 4, 4, 1000, 32


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.project(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(heads[0], heads[1], heads[2], is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


def tokens() -> torch.Tensor:
    return torch.randint(VOCABULARY, (1, LENGTH))


def milliseconds(model: Callable[[torch.Tensor], torch.Tensor]) -> float:
    batch = tokens()
    start = time.perf_counter()
    model(batch)
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    blocks = [Block() for _ in range(LAYERS)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.Linear(WIDTH, VOCABULARY))
    with torch.no_grad():
        model.eval()(tokens())
        compiled = firesteel.compile(model, fullgraph=True)
        first = milliseconds(compiled)
        rounds = [(milliseconds(model), milliseconds(compiled)) for _ in range(200)]
        eager, replay = (statistics.median(side) for side in zip(*rounds, strict=True))
        batch = tokens()
        difference = (compiled(batch) - model(batch)).abs().max()

    print(f"start-up            {first - eager:.1f} ms beyond an eager call")
    print(f"eager               {eager:.2f} ms a call")
    print(f"firesteel           {replay:.2f} ms a call, {eager / replay:.1f} times as fast")
    print(f"largest difference  {difference:.1e}")
    counts = firesteel.stats(compiled)
    print(f"calls               {counts.recordings} recorded, {counts.replays} replayed")


if __name__ == "__main__":
    main()
