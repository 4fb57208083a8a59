"""A seeded sample of raising.py. `make test-long` runs it whole."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_ops_that_cannot_raise():
    # In another process, because importing the op database patches torch.
    command = [sys.executable, "-m", "tests.ops.raising", "--sample"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"'refused for some values': (\d+)", done.stdout)[1]) > 100
