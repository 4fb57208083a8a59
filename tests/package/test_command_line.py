"""The command line and the environment variables, each in a process of its own."""

import os
import py_compile
import subprocess
import sys
import zipapp
from pathlib import Path

import firesteel
import pytest
import torch

SCRIPT = """
import pickle, sys, torch
from torch import nn

class Net(nn.Module):
    def forward(self, x):
        print(end="")
        return (x * 2).tanh().sum()

model, twice = Net(), torch.compile(lambda x: x + x, mode="default")
model.compile()
for size in (2, 2, 3, 4):
    model(twice(torch.ones(size, requires_grad=True))).backward()
pickle.dumps(model)
print(__name__, sys.argv[1:], "torch._dynamo" in sys.modules)
sys.exit(7)
"""


@pytest.fixture
def run(tmp_path):
    def run(script, *arguments, program=(sys.executable, "-m", "firesteel"), **variables):
        (tmp_path / "script.py").write_text(script)
        environment = os.environ | {f"FIRESTEEL_{name}": value for name, value in variables.items()}
        return subprocess.run(
            [*program, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_an_unmodified_script_with_a_report_logs_and_dumps(run, tmp_path):
    options = "--report", "out.html", "--check"
    done = run(SCRIPT, "run", *options, "script.py", "--report", "-h", LOG="all", DUMP="dumps")
    assert (done.returncode, done.stdout) == (7, "__main__ ['--report', '-h'] False\n"), done.stderr
    page = (tmp_path / "out.html").read_text()
    assert "<h1>Net</h1>" in page and "<h1>&lt;lambda&gt;</h1>" in page
    for wanted in (
        "firesteel: 0 of 8 graph runs differ",
        "[firesteel.recordings] recorded a segment of Net in",
        "because this guard failed: x.shape == (2,) (now (3,))",
        "[firesteel.guards] Net:",
        "script.py:7: residual: print is not captured. Print or log",
        "[firesteel.graphs] graph 2 backward 1, from",
    ):
        assert wanted in done.stderr
    dumps = sorted(tmp_path.glob("dumps/*_graph_2_[0-9]*"))
    assert [path.stem.split("_graph_2_")[1] for path in dumps][::13] == [
        "00_recorded",
        "13_plan_memory",
    ]
    assert "aten::tanh" in dumps[0].read_text() and "  loop" in dumps[-1].read_text()


def test_check_names_the_first_graph_that_differs(run):
    script = """
import torch
from torch import nn
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
norm = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(5))
sound = torch.compile(lambda x: norm(layer(x)).square().sum())
frozen = torch.compile(nn.Linear(64, 64), options={"freezing": True})

@torch.compile
def delicate(x):
    part = torch.empty(2, 10_000)
    part[0] = x
    return x.exp().double(), (x - x.mean()).sum(), part.clone(), (x.softmax(0) * 100).sum()

for step in range(4):
    delicate(torch.randn(10_000, requires_grad=True))[3].backward()
    sound(torch.randn(2, 5, 16)).backward()
    with torch.no_grad():
        frozen(torch.ones(8, 64))
    frozen.weight.data[1, 1] += step == 2  # Unseen by a packed copy.
print(norm[1].num_batches_tracked.item())
"""
    done = run(script, "run", "--check", "script.py")
    assert (done.returncode, done.stdout) == (1, "4\n")
    first, summary = done.stderr.splitlines()
    assert "differs from its ops run unfused" in first and "from aten::linear" in first
    assert summary.startswith("firesteel: 1 of ")


def test_an_error_keeps_its_traceback_and_the_report_is_written(run, tmp_path):
    done = run("import os\nos.chdir('/')\n1 / 0", "run", "--report", "out.html", "script.py")
    assert done.returncode == 1 and done.stderr.count("File ") == 1
    assert "Nothing compiled" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["missing.py"], {}, "cannot read missing.py: No such file"),
        (["script.py"], {"LOG": "guards,nope"}, "FIRESTEEL_LOG has no topic 'nope'; the topics"),
        (["script.py"], {"DUMP": "script.py/below"}, "FIRESTEEL_DUMP: cannot write in"),
        (["--report", "no/out.html", "script.py"], {}, "cannot write no/out.html: No such file"),
        (["--report", "script.py", "script.py"], {}, "the report would overwrite script.py"),
    ],
)
def test_bad_input_is_one_line_before_the_script_runs(run, arguments, variables, message):
    done = run("print('ran')", "run", *arguments, **variables)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


SURROUNDINGS = """
import atexit, pickle, sys, threading

class Point:
    pass

def late():
    print(sys.argv, sys.path, type(pickle.loads(pickle.dumps(Point()))) is Point)

print(list(globals()), __file__, __cached__, repr(__package__), __builtins__)
print(type(__loader__), __spec__ and (__spec__.name, __spec__.origin))
atexit.register(late)
threading.Thread(target=lambda: (threading.main_thread().join(), late())).start()
1 / 0
"""

WORKERS = """
import multiprocessing

class Point:
    pass

def make():
    return Point()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(type(pool.apply_async(make).get(60)) is Point)
"""


@pytest.fixture
def assert_runs_as_python(tmp_path):
    def compare(*arguments, program=(sys.executable, "-m", "firesteel")):
        ours, theirs = (
            subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True)
            for command in ([*program, "run"], [sys.executable])
        )
        for stream in ("stderr", "stdout", "returncode"):
            assert getattr(ours, stream) == getattr(theirs, stream)

    return compare


@pytest.mark.parametrize("name", ["./app/__main__.py", "link.py", "app", "app.zip", "app.pyc"])
def test_a_script_has_pythons_surroundings(assert_runs_as_python, tmp_path, name):
    script = tmp_path / "app" / "__main__.py"
    script.parent.mkdir()
    script.write_text(SURROUNDINGS)
    (tmp_path / "link.py").symlink_to(script)
    zipapp.create_archive(script.parent, tmp_path / "app.zip")
    py_compile.compile(script, tmp_path / "app.pyc")
    assert_runs_as_python(name, "--", "--check", "")


def test_the_installed_command_has_them_too(assert_runs_as_python, tmp_path):
    (tmp_path / "script.py").write_text(SURROUNDINGS)
    assert_runs_as_python("--", "script.py", program=[Path(sys.executable).with_name("firesteel")])


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(b"import sys; sys.exit('')", id="empty message"),
        pytest.param(b"raise KeyboardInterrupt", id="interrupt"),
        pytest.param(b"import sys; sys.excepthook = lambda *e: sys.exit(5)\n1 / 0", id="hook"),
        pytest.param(b"def f(:", id="syntax error"),
        pytest.param(b"\xef\xbb\xbfprint(ascii('\xc3\xa9'))\r\n", id="byte order mark"),
        pytest.param(b"# coding: latin-1\nprint(ascii('\xe9'))", id="encoding"),
        pytest.param(WORKERS.encode(), id="workers"),
    ],
)
def test_a_script_runs_and_ends_as_under_python(assert_runs_as_python, tmp_path, source):
    (tmp_path / "script.py").write_bytes(source)
    assert_runs_as_python("script.py")


def test_the_report_has_what_ran_after_the_script_ended(run, tmp_path):
    script = "import atexit, torch\natexit.register(torch.compile(torch.nn.Tanh()), torch.ones(1))"
    assert run(script, "run", "--report", "out.html", "script.py").returncode == 0
    assert "<h1>Tanh</h1>" in (tmp_path / "out.html").read_text()


def test_info(run):
    output = run("", "info", program=[Path(sys.executable).with_name("firesteel")]).stdout
    for wanted in (
        firesteel.__version__,
        torch.__version__,
        firesteel._native.INSTRUCTION_SET,
        "threads",
    ):
        assert wanted in output


def test_disable(monkeypatch):
    monkeypatch.setenv("FIRESTEEL_DISABLE", "1")
    assert firesteel.compile(torch.sin, fullgraph=True) is torch.sin
    assert firesteel.stats(torch.sin).calls == 0


def test_importing_and_compiling_load_nothing_heavy(run):
    script = """
import sys, torch
torch.ones(1, requires_grad=True).sum().backward()  # Which has imports of its own.
before = set(sys.modules)
import firesteel
f = firesteel.compile(lambda x: x * 2)
for size in (2, 2, 3, 4):
    f(torch.ones(size, requires_grad=True)).sum().backward()
print([name for name in set(sys.modules) - before if not name.startswith("firesteel")])
assert not {"torch._dynamo", "sympy", "rich", "jinja2", "firesteel._report"} & set(sys.modules)
"""
    done = run(script, "script.py", program=[sys.executable])
    assert (done.returncode, done.stdout) == (0, "[]\n"), done.stderr
