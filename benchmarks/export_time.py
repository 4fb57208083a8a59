"""The seconds that exporting 17 architectures takes, with a changing batch and length.

The two sides take turns, each in a process of its own, so that neither warms the other's caches.
Where torch cannot let the length change, it is timed with that fixed.
"""

import contextlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import firesteel
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.package.exported_models import HEAD_OF, arguments_of_export

SIDES = {"firesteel": firesteel.export, "torch.export": torch.export.export}


@torch.no_grad()
def measure(side: str, name: str) -> tuple[float, bool]:
    """The seconds, and whether the length may change."""
    for length_changes in (True, False):
        *arguments, shapes = arguments_of_export(name, length_changes)
        start = time.perf_counter()
        with contextlib.suppress(*[torch._dynamo.exc.UserError] * length_changes):
            SIDES[side](*arguments, dynamic_shapes=shapes)
            break
    return time.perf_counter() - start, length_changes


def main() -> None:
    context = multiprocessing.get_context("spawn")
    processes = {side: ProcessPoolExecutor(1, context) for side in SIDES}
    totals = dict.fromkeys(SIDES, 0.0)
    for name in HEAD_OF:
        line = f"{name:12}"
        for side, process in processes.items():
            seconds, length_changes = process.submit(measure, side, name).result()
            totals[side] += seconds
            line += f"{side:>14} {seconds:5.2f} s{'' if length_changes else ', of one length'}"
        print(line)
    ours, theirs = totals.values()
    print(
        f"all {len(HEAD_OF)}: {ours:.1f} s against {theirs:.1f} s, a share of {ours / theirs:.2f}"
    )


if __name__ == "__main__":
    main()
