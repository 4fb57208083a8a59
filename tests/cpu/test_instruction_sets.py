"""The tests of kernels and plans again, on each instruction set below this processor's best."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from firesteel import _native

TESTS = Path(__file__).parents[1]
FILES = [
    TESTS / "cpu" / "test_half_precision.py",
    TESTS / "cpu" / "test_loops.py",
    TESTS / "cpu" / "test_products.py",
    TESTS / "passes" / "test_rewrites.py",
    TESTS / "plan" / "test_fusion.py",
]


@pytest.mark.parametrize("name", ["avx2", "portable"])
def test_other_instruction_sets(name):
    if _native.INSTRUCTION_SET not in itertools.takewhile(name.__ne__, ["avx512", "neon", "avx2"]):
        pytest.skip("not below this processor's best set")
    if name == "avx2" and _native.INSTRUCTION_SET == "neon":
        pytest.skip("not an x86 processor")
    command = [sys.executable, "-m", "pytest", "-q", *FILES]
    done = subprocess.run(command, env=os.environ | {"FIRESTEEL_ISA": name}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
