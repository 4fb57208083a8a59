"""Makes a pytest test of each case in a file `cases_*.py`. conftest.py hands such files here."""

import subprocess
import sys

import pytest
import torch
from cases import calling, run
from firesteel import _selective

# These set timers, limit memory and change the number of threads, so each gets a process.
APART = "cases_interruptions.py"


def in_this_process(name, case):
    @pytest.mark.filterwarnings("ignore")
    def test_case():
        if ("deberta" in name or "onnx" in name) and not hasattr(torch.jit, "script"):
            pytest.skip("it needs torch.jit, which this torch does not have")
        if name.startswith("cases_on_device") and not torch.cuda.is_available():
            pytest.skip("it needs a GPU")
        if name.startswith("cases_selective") and not _selective.MODES_COUNT:
            pytest.skip("selective checkpoints run eagerly with this torch")
        if "strict_export" in name:
            calling.skip_if_dynamo_refuses_modules()
        assert run.judge(case, "firesteel", results_only=False) == ""

    return test_case


def each_in_a_process(path):
    def test_cases_that_need_a_process():
        done = subprocess.run([sys.executable, run.__file__, path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return test_cases_that_need_a_process


class CaseFile(pytest.File):
    """Loaded by run.py and not by pytest, which would rewrite the `assert`s that cases compile."""

    def collect(self):
        if self.path.name == APART:
            test = each_in_a_process(self.path)
            yield pytest.Function.from_parent(self, name=test.__name__, callobj=test)
            return
        for name, case in run.load_cases([self.path]):
            test = in_this_process(name, case)
            yield pytest.Function.from_parent(self, name=f"test_case[{name}]", callobj=test)
