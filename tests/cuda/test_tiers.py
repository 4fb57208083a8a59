"""Compiling in the background, the disk cache, first launches, and each drop to a lower tier."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import firesteel
import pytest
import torch
import torch.nn.functional as F
from firesteel import _cuda
from replaying import randn

from tests.cuda import stand_in
from tests.cuda.serving import assert_like_eager, compile_for, tiers


def chain(x, y):
    y.mul_(0.5)
    return (x.tanh() * y).sum(0), x.exp() + y


ARGUMENTS = randn((20, 16), (20, 16))


def serve_until(compiled, words):
    deadline = time.monotonic() + 60
    while words not in tiers(compiled)[0]:
        assert time.monotonic() < deadline, tiers(compiled)
        assert_like_eager(compiled, chain, ARGUMENTS, calls=1)


def test_tiers_run_only_when_asked_for(driver, monkeypatch):
    def served(**keywords):
        firesteel.reset()
        assert_like_eager(compiled := firesteel.compile(chain, **keywords), chain, ARGUMENTS)
        return tiers(compiled)[0]

    monkeypatch.setenv("FIRESTEEL_CUDA_WAIT", "1")
    before = driver.stand_in_compilations()
    assert served() == "tier 0: generated kernels were not asked for"
    assert driver.stand_in_compilations() == before
    assert served(options={"cuda_tier": 1}).endswith("1 of 1 loops; CUDA graphs were not asked for")
    for keywords in ({"mode": "reduce-overhead"}, {"options": {"triton.cudagraphs": True}}):
        assert served(**keywords).endswith("would repay a CUDA graph")
    monkeypatch.setenv("FIRESTEEL_CUDA_TIER", "1")
    assert served().startswith("tier 1")
    assert served(options={"cuda_tier": 0}).startswith("tier 0")
    assert served(backend="eager") == "tier 0: a back end has its ops"
    torch.use_deterministic_algorithms(True)
    try:
        assert served() == "tier 0: a mode of torch asks for eager's own ops"
    finally:
        torch.use_deterministic_algorithms(False)


def test_bad_settings(monkeypatch):
    for tier in (3, True, "1"):
        with pytest.raises(ValueError, match="0, 1 or 2 for 'cuda_tier'"):
            firesteel.compile(chain, options={"cuda_tier": tier})
    with pytest.raises(TypeError, match="cuda_wait"):
        firesteel.compile(chain, options={"cuda_wait": 1})
    monkeypatch.setenv("FIRESTEEL_CUDA_TIER", "all")
    with pytest.raises(ValueError, match="FIRESTEEL_CUDA_TIER must be 0, 1 or 2, got 'all'"):
        firesteel.compile(chain)


def test_nobody_waits_for_the_compiler_or_for_the_device(driver):
    driver.stand_in_hold_compiler(True)
    driver.stand_in_be_busy(True)
    launches, waits = driver.stand_in_launches(), driver.stand_in_waits()
    assert_like_eager(compiled := compile_for(1, chain, wait=False), chain, ARGUMENTS)
    assert tiers(compiled)[0].startswith(
        "tier 0: generated kernels serve 0 of 1 loops; 1 are being"
    )
    assert driver.stand_in_launches() == launches
    assert firesteel.stats(compiled)[-2:] == (0, 12)

    driver.stand_in_hold_compiler(False)
    while driver.stand_in_launches() == launches:
        assert_like_eager(compiled, chain, ARGUMENTS, calls=1)
    assert_like_eager(compiled, chain, ARGUMENTS)
    assert driver.stand_in_launches() == launches + 1
    assert tiers(compiled)[0].startswith("tier 0")

    driver.stand_in_be_busy(False)
    assert_like_eager(compiled, chain, ARGUMENTS, calls=2)
    assert driver.stand_in_launches() == launches + 3
    assert tiers(compiled)[0].startswith("tier 1")
    assert firesteel.stats(compiled).fused_ops == 12
    assert driver.stand_in_waits() == waits


@pytest.mark.parametrize("wait", [False, True])
def test_a_kernel_that_differs_is_retired_and_never_shows(switch_on, wait, capfd, recwarn):
    switch_on(flags="-D__builtin_tanhf=__builtin_sinf")
    assert_like_eager(compiled := compile_for(1, chain, wait=wait), chain, ARGUMENTS)
    serve_until(compiled, "is retired")
    assert_like_eager(compiled, chain, ARGUMENTS)
    named = (
        "the kernel for mul_ tanh mul sum exp add is retired, because its first results differed"
    )
    assert named in capfd.readouterr().err + "".join(str(each.message) for each in recwarn)
    assert named in " ".join(str(firesteel.explain(compiled).graphs[0].status).split())
    assert "On CUDA" in str(firesteel.explain(compiled))
    assert firesteel.stats(compiled).fused_ops == 0


def test_a_kernel_that_does_not_compile(switch_on):
    switch_on(flags="-include no_such_header.h")
    assert_like_eager(compiled := compile_for(1, chain), chain, ARGUMENTS)
    assert "retired, because it does not compile" in tiers(compiled)[0]
    assert "no_such_header.h" in tiers(compiled)[0]


def test_a_launch_that_is_refused(switch_on):
    driver = switch_on()
    assert_like_eager(compiled := compile_for(1, chain), chain, ARGUMENTS)
    driver.stand_in_refuse_launches(True)
    assert_like_eager(compiled, chain, ARGUMENTS)
    assert "cuLaunchKernel failed with error 701" in tiers(compiled)[0]


@pytest.mark.parametrize("missing", ["nvrtc", "driver"])
def test_a_library_that_is_missing(switch_on, missing):
    switch_on(**{missing: "libmissing.so"})
    text = assert_like_eager(compiled := compile_for(2, chain), chain, ARGUMENTS)
    assert tiers(compiled)[0].startswith("tier 0: libmissing.so: cannot open")
    assert "  loop " not in text
    assert _cuda.status().startswith("tier 0, and no higher one: libmissing.so")


def test_a_bad_index_is_an_assertion_on_the_device(switch_on):
    switch_on()
    function = lambda table, rows: F.embedding(rows, table) * 2
    compiled = compile_for(1, function)
    assert_like_eager(compiled, function, lambda: (torch.randn(5, 8), torch.randint(5, (3,))))
    with pytest.raises(IndexError):
        compiled(torch.randn(5, 8), torch.tensor([1, 5, 2]))
    assert "error 710" in stand_in.retirements()[0]


def test_launches_follow_the_stream_and_work_on_new_threads(driver):
    assert_like_eager(compiled := compile_for(1, chain), chain, ARGUMENTS)
    before, results, (x, y) = driver.stand_in_launches(), [], ARGUMENTS()

    def work(stream):
        driver.stand_in_use_stream(stream)
        results.extend(compiled(x, y.clone()) for _ in range(20))

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(results, [chain(x, y)] * 80)
    assert driver.stand_in_launches() == before + 80


def compilations_with(switch_on, *cache):
    driver = switch_on(*cache)
    before = driver.stand_in_compilations()
    assert_like_eager(compiled := compile_for(1, chain), chain, ARGUMENTS)
    assert tiers(compiled)[0].startswith("tier 1")
    return driver.stand_in_compilations() - before


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:-3], lambda data: b"", lambda data: data[:-9] + b"X" + data[-8:]]
)
def test_the_cache_survives_a_torn_file(switch_on, tmp_path, spoil):
    assert [compilations_with(switch_on) for _ in range(2)] == [1, 0]
    [file] = tmp_path.iterdir()
    file.write_bytes(spoil(file.read_bytes()))
    assert [compilations_with(switch_on) for _ in range(2)] == [1, 0]


def test_a_cache_that_cannot_be_written(switch_on, tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file" / "below", Path("/proc/firesteel"), Path("/proc")):
        assert [compilations_with(switch_on, folder) for _ in range(2)] == [1, 1]


def test_where_the_cache_is(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/caches")
    monkeypatch.delenv("FIRESTEEL_CACHE_DIR", raising=False)
    assert _cuda.cache_folder() == "/caches/firesteel"
    monkeypatch.setenv("FIRESTEEL_CACHE_DIR", "here")
    assert _cuda.cache_folder() == os.path.abspath("here")


def test_processes_fill_one_cache_at_once(switch_on, tmp_path):
    stand_in.library()
    script = """
import sys
from tests.cuda import stand_in, test_tiers as t
print("ready", flush=True)
input()
t.compilations_with(stand_in.switch_on, sys.argv[1])
"""
    root = Path(__file__).parents[2]
    start = lambda: subprocess.Popen(
        [sys.executable, "-c", script, tmp_path],
        cwd=root,
        env=os.environ | {"PYTHONPATH": "tests"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    processes = [start() for _ in range(3)]
    assert all(process.stdout.readline() == b"ready\n" for process in processes)
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert [file.suffix for file in tmp_path.iterdir()] == [".kernel"]
    assert compilations_with(switch_on) == 0
