"""What firesteel costs where it gains nothing: its import, and calls after it has given up."""

import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable

import firesteel
import torch

IMPORT = (
    "import time, torch; t = time.perf_counter(); import firesteel; print(time.perf_counter() - t)"
)
CALLS = 5000


def never_the_same(x: torch.Tensor, key: int) -> torch.Tensor:
    return (x * getattr(x, str(key), 2.0) + 1).relu()


def seconds(function: Callable[[torch.Tensor, int], torch.Tensor], start: int) -> float:
    x = torch.ones(8)
    began = time.perf_counter()
    for key in range(start, start + CALLS):
        function(x, key)
    return (time.perf_counter() - began) / CALLS


def main() -> None:
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(7)]
    print(f"import firesteel, after torch: {statistics.median(imports) * 1e3:.1f} ms")

    warnings.simplefilter("ignore")
    compiled = firesteel.compile(never_the_same)
    seconds(compiled, 0)
    rounds = [
        (seconds(never_the_same, i * CALLS), seconds(compiled, i * CALLS)) for i in range(1, 42)
    ]
    assert firesteel.stats(compiled).replays == 0
    ratio = statistics.median(ours / eager for eager, ours in rounds)
    print(f"after giving up: {ratio:.3f} of eager's {min(rounds)[0] * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
