"""Train a small character-level GPT on this project's manual, with the whole step compiled."""

from pathlib import Path

import torch
import torch.nn.functional as F
from demo import WIDTH, Block
from side_by_side import train
from torch import Tensor, nn

LENGTH, BATCH, BYTES = 64, 8, 256


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(BYTES, WIDTH)
        self.positions = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.body = nn.Sequential(
            nn.Dropout(0.1), Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, BYTES)
        )

    def forward(self, text: Tensor) -> Tensor:
        logits: Tensor = self.body(self.tokens(text) + self.positions)
        return logits


def next_byte_loss(model: GPT, batch: Tensor) -> Tensor:
    return F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


def main() -> None:
    pages = sorted((Path(__file__).parent.parent / "docs").glob("*.md"))
    text = torch.tensor(list(b"".join(page.read_bytes() for page in pages)))
    windows = text.unfold(0, LENGTH + 1, 1)
    torch.manual_seed(0)
    train(
        GPT(),
        next_byte_loss,
        lambda: windows[torch.randint(len(windows), (BATCH,))],
        rate=2e-3,
        steps=300,
    )


if __name__ == "__main__":
    main()
