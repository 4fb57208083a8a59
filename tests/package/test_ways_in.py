"""What programs that were written for torch.compile do, reaches firesteel and is replayed."""

import copy
import os
import subprocess
import sys
import warnings

import firesteel
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))


def replays_beside(compiled, plain, calls=4, rows=3):
    before = firesteel.stats().replays
    for _ in range(calls):
        x = torch.randn(rows, 4)
        torch.testing.assert_close(compiled(x), plain(x))
    return firesteel.stats().replays - before


def test_install_can_be_undone():
    original, path, model = torch.compile, os.environ.get("PYTHONPATH"), mlp()
    in_place = copy.deepcopy(model)
    with firesteel.install():
        with firesteel.install():
            compiled = torch.compile(model, backend="inductor")
        in_place.compile()
    assert torch.compile is original and os.environ.get("PYTHONPATH") == path
    assert replays_beside(compiled, model) == replays_beside(in_place, model) == 3
    assert firesteel.stats(compiled).fused_ops > 0


WORKER = """
import sys
assert "torch" not in sys.modules or sys.argv[1] == "parent"
import torch
f = torch.compile(lambda x: x.sin() + 1)
for _ in range(3):
    x = torch.randn(4)
    torch.testing.assert_close(f(x), x.sin() + 1)
print(__package__, sys.argv[1:], sys.modules["firesteel"].stats().replays)
"""


def output_of_run(folder, *arguments):
    command = [sys.executable, "-m", "firesteel", "run", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True)


def test_run_takes_a_module(tmp_path):
    (tmp_path / "program").mkdir()
    (tmp_path / "program" / "__main__.py").write_text(WORKER)
    assert (
        output_of_run(tmp_path, "-m", "program", "parent", "-m") == "program ['parent', '-m'] 2\n"
    )


def test_run_reaches_the_workers_of_torchrun(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    launch = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    assert output_of_run(tmp_path, *launch, "worker.py", "child") == "None ['child'] 2\n"


def test_run_reaches_the_workers_of_accelerate(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    launch = "-m", "accelerate.commands.launch", "--cpu", "--num_processes=1"
    assert output_of_run(tmp_path, *launch, "worker.py", "child") == "None ['child'] 2\n"


def test_onnx_export_of_a_warm_module(tmp_path):
    model = mlp().eval()
    compiled = firesteel.compile(model)
    assert replays_beside(compiled, model) == 3
    exported = torch.onnx.export(compiled, (torch.randn(3, 4),), verbose=False)
    replays_beside(lambda x: exported(x)[0], model)
    assert replays_beside(compiled, model) == 4


def test_as_a_back_end_of_dynamo():
    model = mlp()
    assert replays_beside(torch.compile(model, backend="firesteel"), model) == 3
    assert firesteel.stats().fused_ops > 0


def test_stances():
    model = mlp()
    compiled = firesteel.compile(model)
    assert replays_beside(compiled, model) == 3
    with torch.compiler.set_stance("force_eager"):
        assert replays_beside(compiled, model) == 0
    with torch.compiler.set_stance("eager_on_recompile"):
        assert (replays_beside(compiled, model), replays_beside(compiled, model, rows=5)) == (4, 0)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert replays_beside(compiled, model) == 4
        with pytest.raises(RuntimeError, match=r"fail_on_recompile.*shape"):
            compiled(torch.randn(5, 4))
    assert firesteel.stats(compiled).recordings == 1
    assert replays_beside(compiled, model, rows=5) == 3


def test_the_marks_of_dynamo():
    inner = torch.compiler.disable(lambda x: x + 1)
    compiled = firesteel.compile(lambda x: inner(x.sin()) * 2)
    for rows in (3, 5, 7):
        x = torch.randn(rows, 4)
        torch._dynamo.mark_dynamic(x, 0)
        torch.testing.assert_close(compiled(x), (x.sin() + 1) * 2)
    assert firesteel.stats(compiled).residual_calls == 3
    plain = firesteel.compile(lambda x: x.sin())
    for rows in (3, 5, 7):
        x = torch.randn(rows, 4)
        torch._dynamo.mark_dynamic(x, 0)
        torch.testing.assert_close(plain(x), x.sin())
    assert firesteel.stats(plain).replays == 2


@pytest.mark.parametrize("prefix", ["", "0."])
def test_checkpoints_of_torch_compile_load(prefix):
    compiled, source = firesteel.compile(mlp()), mlp()
    whole = nn.Sequential(compiled) if prefix else compiled
    compiled(torch.randn(3, 4))
    saved = {f"{prefix}_orig_mod.{key}": value for key, value in source.state_dict().items()}
    keys = list(saved)
    whole.load_state_dict(saved)
    assert list(saved) == keys and replays_beside(whole, source) == 4


def test_a_method_has_its_parts_compiled_only_while_it_runs():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = mlp()

        def encode(self, x):
            return self.encoder(x) * 2

    model = Pair()
    compiled = firesteel.compile(model)
    assert replays_beside(lambda x: compiled.encode(x), model.encode) == 3
    assert firesteel.stats(compiled).replays == 3
    with pytest.raises(RuntimeError):
        compiled.encode(torch.randn(5))
    assert "_compiled_call_impl" not in vars(model.encoder) and sys.getprofile() is None


def test_what_never_replays_says_so_once():
    compiled = firesteel.compile(lambda x: x.sin())
    with torch.compiler.set_stance("force_eager"), warnings.catch_warnings(action="error"):
        for _ in range(40):
            compiled(torch.randn(3))
    with warnings.catch_warnings(record=True) as caught, FlopCounterMode(display=False):
        warnings.simplefilter("always")
        for _ in range(40):
            compiled(torch.randn(3))
    said = [str(each.message) for each in caught if "replayed none" in str(each.message)]
    assert len(said) == 1 and firesteel.stats(compiled).last_fallback in said[0]


def test_explain_before_any_call():
    assert "never been called" in str(firesteel.explain(firesteel.compile(mlp())))
