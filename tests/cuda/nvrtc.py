"""Compiles kernels with the real NVRTC, which needs no device, and reads ptxas's report.

python -m tests.cuda.nvrtc FOLDER    (of files `*.cu`)
"""

import ctypes
import functools
import os
import re
import sys
import time
from concurrent import futures
from pathlib import Path

import torch
from firesteel import _cuda, _native

ARCHITECTURES = (80, 90)


@functools.cache
def library():
    return ctypes.CDLL(_cuda.nvrtc_library((torch.version.cuda or "13").split(".")[0]))


def compile_for(architecture, source):
    """Gives the log, the PTX and the seconds."""
    nvrtc, program, start = library(), ctypes.c_void_p(), time.perf_counter()
    assert (
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"k.cu", 0, None, None)
        == 0
    )
    options = [
        each.encode() for each in (*_native.nvrtc_options(architecture), "--ptxas-options=-v")
    ]
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )
    seconds = time.perf_counter() - start

    def read(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        getattr(nvrtc, f"nvrtcGet{what}")(program, text := ctypes.create_string_buffer(size.value))
        return text.value.decode()

    log, ptx = read("ProgramLog"), read("PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log
    return log, ptx, seconds


def check(sources):
    """Gives those that spill, and a line on all."""
    jobs = [(architecture, source) for source in sources for architecture in ARCHITECTURES]
    with futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        done = list(pool.map(lambda job: compile_for(*job), jobs))
    spilling, registers = [], []
    for (architecture, source), (log, _, _) in zip(jobs, done):
        spills = re.findall(r"(\d+) bytes spill", log)
        assert spills, log
        registers.append(int(re.search(r"Used (\d+) registers", log)[1]))
        if any(map(int, spills)):
            spilling.append(f"sm_{architecture}: {log}\n{source.rpartition('down_block(Pack')[2]}")
    times = sorted(seconds * 1e3 for _, _, seconds in done)
    summary = (
        f"{len(jobs) // len(ARCHITECTURES)} kernels for {ARCHITECTURES}: {len(spilling)} spill"
    )
    return (
        spilling,
        f"{summary}; at most {max(registers)} registers; "
        f"{times[len(times) // 2]:.0f} ms each, at most {times[-1]:.0f}",
    )


if __name__ == "__main__":
    spilling, summary = check([path.read_text() for path in Path(sys.argv[1]).glob("*.cu")])
    print(*spilling[:3], summary, sep="\n")
    sys.exit(bool(spilling))
