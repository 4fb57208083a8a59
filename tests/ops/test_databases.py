"""A seeded sample of torch's databases. `make test-long` runs them whole.

They run in another process, because importing them patches torch.
"""

import re
import subprocess
import sys
from pathlib import Path


def run(*arguments):
    folder = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_a_sample():
    done = run("-m", "tests.ops.databases", "--sample")
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"samples: .*'one graph': (\d+)", done.stdout)[1]) > 1000


def test_half_precision_is_as_accurate_as_eagers():
    done = run("-m", "tests.ops.half_accuracy", "4")
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) replays", done.stdout)[1]) > 1000


def test_a_mismatch_would_show():
    script = """
import firesteel
from tests.ops import databases
compile = firesteel.compile
firesteel.compile = lambda f: compile(lambda *arguments: f(*arguments) * 1.01)
print(*databases.check("op:sin")[1])
"""
    assert "op:sin, torch.float32, sample 0, spread=False: result" in run("-c", script).stdout
