"""Rules for the C++ source that no compiler checks."""

import re
from pathlib import Path

import firesteel

ROOT = Path(__file__).parents[2]
TENSOR_FOLDERS = ["graph", "ops", "passes", "autodiff", "plan", "runtime", "cpu"]


def lines_matching(pattern):
    files = [path for name in TENSOR_FOLDERS for path in (ROOT / "src" / name).rglob("*.[ch]*")]
    assert all((ROOT / "src" / name).is_dir() for name in TENSOR_FOLDERS)
    return [
        f"{path.name}: {line}"
        for path in files
        for line in path.read_text().splitlines()
        if re.search(pattern, line.split("//")[0])
    ]


def test_no_switch_has_a_default():
    """Without one, the compiler names each enumerator that a switch has missed."""
    assert not lines_matching(r"\bdefault\s*:")


def test_the_only_threads_are_torchs():
    assert not lines_matching(r"at::parallel_(for|reduce)|pragma omp (?!simd)|<omp\.h>")
    extension = Path(firesteel._native.__file__).read_bytes()
    assert not re.findall(rb"GOMP_\w+|__kmpc_\w+|lib[gi]?omp[\w-]*\.so", extension)
