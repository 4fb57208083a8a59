import importlib.metadata
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import firesteel
import pytest
import torch
from firesteel import _environment, _pickling
from replaying import assert_replays, randn
from torch import nn


@firesteel.compile
def doubled(x):
    return x * 2


def test_decorator_with_options():
    @firesteel.compile(fullgraph=True)
    def f(x):
        return x + 1

    f(torch.zeros(2))
    assert f(torch.ones(2)).tolist() == [2, 2]
    assert firesteel.stats(f)[:4] == (1, 1, 0, 0)
    assert firesteel.compile(torch.sin, disable=True) is torch.sin


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: firesteel.compile(3), "expects a function, a method or an nn.Module, got int"),
        (
            lambda: firesteel.compile(len, fast=True),
            "keywords 'fullgraph', .* and 'disable', got 'fast'",
        ),
        (lambda: firesteel.compile(len, fullgraph="no"), "True or False for 'fullgraph'"),
        (lambda: firesteel.stats(len), "expected what firesteel.compile returned"),
        (lambda: firesteel.disable(3), "expects a function, a method or a class, got int"),
    ],
)
def test_bad_input_says_what_was_expected(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_other_versions_are_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", "1.0")
        with pytest.raises(ImportError, match=r"built for torch 2\..*torch 1\.0 is installed.*pip"):
            _environment.check()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 15, 0))
        with pytest.raises(
            ImportError, match="3.11 to 3.14 with the GIL, but this is cpython 3.15"
        ):
            _environment.check()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "abiflags", "t")
        with pytest.raises(ImportError, match="but this is free-threaded cpython"):
            _environment.check()


def test_the_package_declares_its_torch_and_replaces_none():
    metadata = importlib.metadata.metadata("firesteel")
    on_torch = [each for each in metadata.get_all("Requires-Dist") if each.startswith("torch")]
    assert on_torch == [f'torch=={torch.__version__.split("+")[0]}; extra == "torch"']
    assert metadata["Version"] == firesteel.__version__
    assert metadata["License-Expression"] == "Apache-2.0"
    folder = Path(firesteel.__file__).parent
    assert (folder / "py.typed").exists() and (folder / "_native.pyi").exists()


def test_torch_compiles_keywords_are_used_or_named_in_one_warning():
    model = nn.Linear(2, 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        quiet = firesteel.compile(model=model, mode="reduce-overhead", options={"freezing": True})
        assert not caught and quiet.__call__._options.freeze and quiet._orig_mod is model
        firesteel.compile(mode="max-autotune", options={"epilogue_fusion": 1}, recompile_limit=3)(
            model
        )
    (warning,) = caught
    assert str(warning.message).endswith(
        "recompile_limit, mode='max-autotune', options['epilogue_fusion']"
    )
    assert warning.filename == __file__


def test_unknown_instruction_set_is_refused():
    command = [sys.executable, "-c", "import firesteel"]
    done = subprocess.run(command, env=os.environ | {"FIRESTEEL_ISA": "z80"}, capture_output=True)
    assert b"FIRESTEEL_ISA must be one of" in done.stderr


def test_each_call_counts_once_and_reset_forgets():
    f = firesteel.compile(lambda x: print(end="") or x * 2)
    for _ in range(3):
        f(torch.ones(2))
    with torch.autograd.graph.save_on_cpu():
        f(torch.ones(2))
    assert firesteel.stats(f)[:5] == (2, 1, 1, 3, "it was called under a saved-tensor hook")
    assert firesteel.stats(f).calls == firesteel.stats().calls == 4
    firesteel.reset()
    assert firesteel.stats(f).calls == firesteel.stats().calls == 0
    f(torch.ones(2))
    assert firesteel.stats(f).recordings == 1


def test_stats_tell_where_the_work_is_done():
    def f(x):
        y = (x * 2).sin().t()
        return y.cumsum(0), y.tolist()

    compiled, other = firesteel.compile(f), assert_replays(torch.cos, randn(2))
    for _ in range(3):
        compiled(torch.randn(2, 2))
    stats = firesteel.stats(compiled)
    assert (stats.replays, stats.residual_calls, stats.direct_calls) == (2, 0, 3)
    assert (stats.fused_ops, stats.dispatched_ops) == (4, 2)
    assert firesteel.stats().fused_ops == 4 + firesteel.stats(other).fused_ops == 6

    losses = [other(torch.randn(2, requires_grad=True)).sum() for _ in range(2)]
    before = firesteel.stats(other).fused_ops
    losses[1].backward()
    assert firesteel.stats(other).fused_ops > before
    firesteel.reset()
    assert firesteel.stats(other).fused_ops == firesteel.stats().dispatched_ops == 0


def test_fullgraph_names_the_line_and_cannot_be_swallowed(capsys):
    def f(x):
        try:
            with torch.no_grad():
                print(x)
        except Exception:
            pass

    line = f.__code__.co_firstlineno + 3
    compiled = firesteel.compile(f, fullgraph=True)
    for _ in range(2):
        with pytest.raises(firesteel.CaptureError, match=f"test_api.py:{line}: print"):
            compiled(torch.ones(1))
    assert torch.is_grad_enabled()
    assert capsys.readouterr().out == ""


def test_fullgraph_refuses_a_fallback():
    mode = torch.autograd.graph.save_on_cpu()
    with mode, pytest.raises(firesteel.CaptureError, match="saved-tensor hook"):
        firesteel.compile(torch.sin, fullgraph=True)(torch.ones(1))


def test_a_replay_runs_no_python():
    model = nn.Sequential(nn.Linear(3, 3), nn.GELU(), nn.LayerNorm(3))
    compiled, x, frames = assert_replays(model, randn(3)), torch.randn(3), []
    sys.setprofile(lambda frame, event, _: frames.append(frame) if event == "call" else None)
    try:
        compiled(x)
    finally:
        sys.setprofile(None)
    assert frames == []


def test_a_compiled_callee_is_inlined():
    compiled = assert_replays(lambda x: doubled(x + 1), randn(3))
    assert firesteel.stats(compiled).residual_calls == 0
    assert firesteel.stats(doubled).calls == 2  # Those of the eager side.


def test_functions_pickle():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    copy = pickle.loads(pickle.dumps(firesteel.compile(torch.nn.functional.relu)))
    copy(torch.zeros(1))
    assert copy(-torch.ones(1)).item() == 0
    assert firesteel.stats(copy).replays == 1


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="stored by a newer firesteel, in format 2"):
        _pickling.restore(2, nn.Identity(), {})
