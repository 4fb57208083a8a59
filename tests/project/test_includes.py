"""The order of the folders is the one that docs/architecture.md gives."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src"
TABLE = (ROOT / "docs/architecture.md").read_text().split("| Folder in `src/` |")[1]
ORDER = re.findall(r"^\| `(\w+)/` \|", TABLE, re.MULTILINE)
FOR_ANY_DEVICE = ORDER[: ORDER.index("cpu")]


def files_of(folder):
    files = sorted(path for path in (SOURCE / folder).rglob("*") if path.suffix in (".h", ".cpp"))
    assert files
    return files


def code_of(path):
    return re.sub(r"//.*", "", path.read_text())


def includes_against_order(folder, code):
    allowed = ORDER[: ORDER.index(folder) + 1]
    names = re.findall(r'#\s*include "([^"]+)"', code)
    names += [name for name in re.findall(r"#\s*include <(.+)>", code) if (SOURCE / name).exists()]
    return [name for name in names if name.split("/")[0] not in allowed]


def words_of_the_cpu(code):
    """Its namespaces, and the types that only it defines."""

    def types_in(folders):
        code = "".join(code_of(path) for folder in folders for path in files_of(folder))
        return set(re.findall(r"^(?:class|struct) (\w+)[^;\n]*\{", code, re.MULTILINE))

    own = "|".join(types_in(["cpu"]) - types_in(FOR_ANY_DEVICE))
    return re.findall(
        rf"\b(?:cpu|simd)::|namespace [\w:]*(?:cpu|simd)|(?:class|struct) (?:{own});", code
    )


def test_the_table_has_every_folder():
    assert sorted(ORDER) == sorted(path.name for path in SOURCE.iterdir() if path.is_dir())
    assert {"graph", "ops", "passes", "autodiff", "plan", "runtime"} == set(FOR_ANY_DEVICE)


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_includes_only_those_above_it(folder):
    found = {path.name: includes_against_order(folder, code_of(path)) for path in files_of(folder)}
    assert not {name: wrong for name, wrong in found.items() if wrong}


@pytest.mark.parametrize("folder", FOR_ANY_DEVICE)
def test_nothing_above_the_cpu_declares_anything_of_it(folder):
    assert not words_of_the_cpu("".join(map(code_of, files_of(folder))))


@pytest.mark.parametrize("folder", [*FOR_ANY_DEVICE, "cpu", "cuda"])
def test_the_tensor_half_knows_no_python(folder):
    assert not re.findall(r"Python\.h|PyObject|pybind", "".join(map(code_of, files_of(folder))))


def test_the_checks_find_what_they_look_for():
    assert includes_against_order("plan", '#include "cpu/threads.h"\n#include "ops/forms.h"') == [
        "cpu/threads.h"
    ]
    assert includes_against_order("graph", '#include "../cpu/threads.h"\n#include <ops/forms.h>')
    for line in ["class PackedWeights;", "namespace firesteel::cpu {", "simd::Routine routine;"]:
        assert words_of_the_cpu(line), line
