"""Peak memory of a warm step, eager and compiled, each in a fresh process. Linux only.

The figure is the most resident memory that the process has during three warm steps, beyond what it
had before its first step, and without the pages of libraries. So it includes the trace, the plans
and the arenas. The allocator is told to return freed memory at once.

    memory.py WORKLOAD_OR_GROUP ...
"""

import ctypes
import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import firesteel
import full_size  # noqa: F401
import reach  # noqa: F401
from workloads import WORKLOADS

RETURN_AT_ONCE = {"MALLOC_MMAP_THRESHOLD_": "32768", "MALLOC_TRIM_THRESHOLD_": "0"}


def mebibytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def trim():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def peak(name, side):
    step = WORKLOADS[name][1](
        firesteel.compile if side == "firesteel" else lambda function: function
    )
    trim()
    before = mebibytes("RssAnon")
    for _ in range(4):
        step()
    trim()
    resting = mebibytes("RssAnon")
    Path("/proc/self/clear_refs").write_text("5")
    for _ in range(3):
        step()
    most = mebibytes("VmHWM") - mebibytes("RssFile") - mebibytes("RssShmem")
    return max(most, resting) - before, resting - before


def main():
    if sys.argv[1:2] == ["--here"]:
        print(*peak(*sys.argv[2:]))
        return
    for name in [
        name for name, (group, _) in WORKLOADS.items() if {name, group} & set(sys.argv[1:])
    ]:
        print(f"{name:20}", end="")
        for side in ("eager", "firesteel"):
            command = [sys.executable, "-B", __file__, "--here", name, side]
            output = subprocess.check_output(command, env=os.environ | RETURN_AT_ONCE)
            most, resting = map(float, output.split())
            print(f" | {side} {most:5.1f} MiB, {resting:5.1f} between steps", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
