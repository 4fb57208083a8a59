"""The differential cases and the model zoo in cases/, each against plain Python."""

from pathlib import Path

import pytest
import torch
from cases import run

CASES = dict(run.load_cases([Path(__file__).parent / "cases"]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    if "deberta" in name and not hasattr(torch.jit, "script"):
        pytest.skip("transformers cannot import this model under this torch")
    assert run.judge(CASES[name], "firesteel", results_only=False) == ""
