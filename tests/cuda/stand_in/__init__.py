"""Lets the CUDA target serve CPU tensors, with stand-ins for the driver, NVRTC and CUDA graphs.

It tests indexing, reductions, rounding and the pool. It is no hardware.
"""

import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

import firesteel
import torch
from firesteel import _cuda, _native

from tests.cuda.stand_in.capture import Capture

HERE = Path(__file__).parent
WHEELS = Path(torch.__path__[0]).parent / "nvidia" / "cu13"
KEPT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "firesteel-tests"
SAVED = set()
# A device faults at a misaligned pack too.
FLAGS = "-std=c++20 -O1 -w -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique"
SANITIZERS = (
    "-g1 -fsanitize=address,undefined -fno-sanitize=float-cast-overflow -fno-sanitize-recover=all"
    if "libasan" in os.environ.get("LD_PRELOAD", "")
    else "-fsanitize=alignment -fsanitize-undefined-trap-on-error -nostdlib -lgcc -static-libgcc"
)


@functools.cache
def digest():
    sources = sorted([*HERE.glob("*.h"), *HERE.glob("*.cpp")])
    return hashlib.sha1(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


@functools.cache
def library():
    path = KEPT / f"stand_in_{digest()}.so"
    if not path.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        sources = [HERE / "driver.cpp", HERE / "nvrtc.cpp"]
        command = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{WHEELS / 'include'}"]
        subprocess.run([*command, *sources, "-o", draft], check=True)
        draft.rename(path)
    Capture.driver = ctypes.CDLL(str(path))
    return Capture.driver


def switch_on(cache, *, flags="", nvrtc=None, driver=None):
    """`flags` are for the host's compiler, to spoil kernels with."""
    own = library()
    _cuda.prepare()
    firesteel.reset()
    _native.close_cuda()
    command = (
        f"env -u LD_PRELOAD c++ {FLAGS} -DVERSION={digest()} -include {HERE / 'builtins.h'} {flags}"
    )
    own.stand_in_compile_with(command.encode(), SANITIZERS.encode(), os.fsencode(KEPT))
    _native.open_cuda(
        "cpu", driver or own._name, nvrtc or own._name, own._name, os.fsencode(cache), Capture
    )
    return own


def switch_off():
    own = library()
    for knob in (
        own.stand_in_hold_compiler,
        own.stand_in_be_busy,
        own.stand_in_refuse_launches,
        own.stand_in_use_stream,
    ):
        knob(0)
    Capture.refused = ()
    firesteel.reset()
    _native.close_cuda()


def retirements():
    """A retired kernel would otherwise hide behind the dispatcher's results."""
    return [
        f"{reason}:\n{source[source.index('INLINE void loop0') :] if 'loop0' in source else ''}"
        for source, reason in _native.cuda_kernels()
        if reason
    ]


def follow_environment():
    """For whole runs of other tests. All their processes leave their kernels in one folder."""
    if tier := os.environ.get("FIRESTEEL_TEST_STAND_IN"):
        os.environ.update(FIRESTEEL_CUDA_TIER=tier, FIRESTEEL_CUDA_WAIT="1")
        switch_on(KEPT / "kernels")


def settle_accounts():
    """Saves the sources for NVRTC, and gives the retirements since the last time."""
    kernels = _native.cuda_kernels()
    if folder := os.environ.get("FIRESTEEL_TEST_SOURCES"):
        for source in {source for source, _ in kernels} - SAVED:
            Path(folder, f"{hashlib.sha1(source.encode()).hexdigest()}.cu").write_text(source)
            SAVED.add(source)
    # A bad index is an error that the dispatcher has the words for.
    retired = [each for each in retirements() if "error 710" not in each]
    if retirements():
        follow_environment()
    return retired
