"""What the CUDA target needs of Python: its settings, its libraries' names, and torch's graphs."""

import atexit
import contextlib
import functools
import os
import warnings
from pathlib import Path
from typing import Any

import torch

from firesteel import _native
from firesteel._options import TIERS, Options


def default_tier() -> int:
    given = os.environ.get("FIRESTEEL_CUDA_TIER") or "0"
    if given not in map(str, TIERS):
        raise ValueError(f"FIRESTEEL_CUDA_TIER must be 0, 1 or 2, got {given!r}")
    return int(given)


def tier_and_wait(options: Options) -> tuple[int, bool]:
    own = (options.options or {}) if options.backend is None else {}
    tier = own.get("cuda_tier", 2 if options.mode == "reduce-overhead" else default_tier())
    waits = os.environ.get("FIRESTEEL_CUDA_WAIT", "0").lower() not in ("", "0", "false")
    return tier, own.get("cuda_wait", waits)


def cache_folder() -> str:
    if folder := os.environ.get("FIRESTEEL_CACHE_DIR"):
        return os.path.abspath(folder)
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(caches, "firesteel")


def nvrtc_library(major: str) -> str:
    """The one in torch's wheels, if it is there."""
    name = f"libnvrtc.so.{major}"
    packages = Path(torch.__path__[0]).parent
    return str(next(packages.glob(f"nvidia/*/lib/{name}"), name))


@functools.cache
def _stream_for_captures(device: int, replays_on: int) -> Any:
    """cuBLAS has working memory for each stream, which graphs on two streams must not share."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class Capture:
    """One CUDA graph. Unlike `torch.cuda.graph`, it neither waits nor empties the cache."""

    def __init__(self, device: int, sharing: "Capture | None") -> None:
        self._device = device
        self._pool: Any = sharing._pool if sharing else torch.cuda.graph_pool_handle()
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.current_stream(device)
        self._side = _stream_for_captures(device, self._stream.cuda_stream)
        with contextlib.ExitStack() as entered:
            # The start of a capture sets the generator's tensors, which earlier replays read.
            self._side.wait_stream(self._stream)
            entered.enter_context(torch.cuda.stream(self._side))
            torch.cuda.current_blas_handle()  # type: ignore[no-untyped-call]
            self._begin(self._graph, self._pool)
            self._entered = entered.pop_all()

    @staticmethod
    def _begin(graph: Any, pool: Any) -> None:
        # Those tensors outlive the mode.
        with torch.inference_mode(False):
            graph.capture_begin(pool, capture_error_mode="thread_local")

    def end(self) -> None:
        with self._entered:
            try:
                self._graph.capture_end()
            except RuntimeError:
                self._recover()
                raise
        self._stream.wait_stream(self._side)

    def _recover(self) -> None:
        """After a failure, torch may leave its allocator and its generator within the capture."""
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(self._device, self._pool)
        with warnings.catch_warnings(action="ignore"):
            self._begin(empty := torch.cuda.CUDAGraph(), None)
            empty.capture_end()

    def replay(self) -> None:
        self._graph.replay()


@functools.cache
def prepare() -> None:
    """Starts nothing on the device, so the process can still fork."""
    if torch.version.cuda is not None:
        nvrtc = nvrtc_library(torch.version.cuda.split(".")[0])
        folder = os.fsencode(cache_folder())
        _native.open_cuda("cuda", "libcuda.so.1", nvrtc, "libtorch_cuda.so", folder, Capture)
        atexit.register(_native.close_cuda)


def status() -> str:
    """For `firesteel info`."""
    prepare()
    if (failure := _native.cuda_failure()) is None:
        return "none: this build of torch has no CUDA"
    if failure:
        return f"tier 0, and no higher one: {failure}"
    tier = default_tier()
    higher = "" if tier == TIERS[-1] else ", unless FIRESTEEL_CUDA_TIER or an option asks for more"
    return f"tier {tier}{higher}; kernels are kept in {cache_folder()}"
