"""No module of the package imports itself by way of others, not even inside a function."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "python" / "firesteel"


def modules_of(package):
    paths = [*package.rglob("*.py"), *package.rglob("*.pyi")]
    dotted = (".".join(path.relative_to(package.parent).with_suffix("").parts) for path in paths)
    return {name.removesuffix(".__init__"): path for name, path in zip(dotted, paths, strict=True)}


def imports_of(name, modules):
    home = name if modules[name].stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(modules[name].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), home)
            for alias in node.names:
                # To import a submodule is to ask nothing of its package.
                yield inner if (inner := f"{source}.{alias.name}") in modules else source


def in_order(package):
    """Each module after those that it imports. Raises CycleError, with the circle."""
    modules = modules_of(package)
    graph = {name: set(imports_of(name, modules)) & set(modules) for name in modules}
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_imports_go_one_way():
    order = in_order(PACKAGE)
    assert order.index("firesteel._options") < order.index("firesteel._compile")


@pytest.mark.parametrize(
    "way_back", ["import ring.a", "from ring import a", "from .a import x", "from ring import name"]
)
def test_a_circle_is_found_inside_a_function(tmp_path, way_back):
    package = tmp_path / "ring"
    package.mkdir()
    (package / "__init__.py").write_text("from ring.a import name")
    (package / "a.py").write_text("from ring import b")
    (package / "b.py").write_text(f"def later():\n    {way_back}")
    with pytest.raises(graphlib.CycleError):
        in_order(package)
