"""The differential cases and the model zoo in cases/, each against plain Python."""

from pathlib import Path

import pytest
from cases import run

CASES = dict(run.load_cases([Path(__file__).parent / "cases"]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    assert run.judge(CASES[name], "firesteel", results_only=False) == ""
