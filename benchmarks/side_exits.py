"""Time 40 tensor ops with a print and a branch on a tensor, both three calls deep inside a loop."""

import io
import itertools
import statistics
import time
from collections.abc import Callable

import firesteel
import torch

ROUNDS, CALLS = 11, 200
log = io.StringIO()


def leaf(x: torch.Tensor, trip: int) -> torch.Tensor:
    print("trip", trip, file=log)
    if x.sum() > 0:
        return (x * 0.9 + 0.1).tanh()
    return (x * 1.1 - 0.1).sin()


def inner(x: torch.Tensor, trip: int) -> torch.Tensor:
    return leaf(x * 0.5, trip) + x


def outer(x: torch.Tensor, trip: int) -> torch.Tensor:
    return inner(x.clamp(-2, 2), trip) * 0.7


def program(x: torch.Tensor) -> torch.Tensor:
    """Four trips of ten ops each."""
    for trip in range(4):
        x = outer(x, trip)
    return x


def main() -> None:
    inputs = [(torch.rand(64) + 0.5) * sign for sign in (1, -1, -1, 1)]
    sides: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "eager": program,
        "firesteel": firesteel.compile(program),
        "torch.compile": torch.compile(program),
    }
    for side, x in itertools.product(sides.values(), inputs * 3):
        torch.testing.assert_close(side(x), program(x))

    times: dict[str, list[float]] = {name: [] for name in sides}
    for _, (name, side) in itertools.product(range(ROUNDS), sides.items()):
        log.seek(0)
        start = time.perf_counter()
        for x in itertools.islice(itertools.cycle(inputs), CALLS):
            side(x)
        times[name].append((time.perf_counter() - start) / CALLS * 1e6)
    eager = statistics.median(times["eager"])
    for name, rounds in times.items():
        median = statistics.median(rounds)
        print(f"{name:14} {median:7.1f} us  {eager / median:5.2f}x eager")


if __name__ == "__main__":
    main()
