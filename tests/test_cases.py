"""The differential cases and the model zoo in cases/, each against plain Python."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cases import calling, run

FOLDER = Path(__file__).parent / "cases"
# These set timers, limit memory and change the number of threads, so each gets a process.
APART = FOLDER / "cases_interruptions.py"
CASES = dict(run.load_cases(sorted(set(FOLDER.glob("cases_*.py")) - {APART})))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    if ("deberta" in name or "onnx" in name) and not hasattr(torch.jit, "script"):
        pytest.skip("it needs torch.jit, which this torch does not have")
    if "strict_export" in name:
        calling.skip_if_dynamo_refuses_modules()
    assert run.judge(CASES[name], "firesteel", results_only=False) == ""


def test_cases_that_need_a_process():
    done = subprocess.run([sys.executable, run.__file__, APART], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
