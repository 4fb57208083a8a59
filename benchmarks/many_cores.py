"""How evenly a step's kernels would share their work among 64 threads, by counting and not by time.

For each kernel, the work of its busiest thread is added up. That sum is given over the mean work of
a thread. A kernel that is too small to repay waking them all counts as it runs, on fewer.

    many_cores.py WORKLOAD_OR_GROUP ...
"""

import sys

import firesteel
import full_size  # noqa: F401
import torch
from firesteel import _native
from workloads import WORKLOADS

THREADS = 64


def main():
    usual = torch.get_num_threads()
    for name, (group, build) in WORKLOADS.items():
        if not {name, group} & set(sys.argv[1:]):
            continue
        torch.set_num_threads(usual)
        step = build(firesteel.compile)
        for _ in range(2):
            step()
        torch.set_num_threads(THREADS)
        _native.count_work()
        step()
        everything, busiest = _native.count_work()
        print(f"| `{name}` | {busiest * THREADS / everything:.2f} |", flush=True)


if __name__ == "__main__":
    main()
