"""Install and test firesteel on each supported Python, and on the oldest and the newest torch.

Each row has an environment of its own outside the checkout, which micromamba makes. Arguments
choose rows by their Python or their compiler, such as 3.13 or clang++.
What is tested is the last commit.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "firesteel" / "matrix"


class Row(NamedTuple):
    python: str
    installer: str  # Of torch.
    torch: str
    route: str  # By which firesteel is installed.
    compiler: str = "c++"

    def is_among(self, wanted: list[str]) -> bool:
        return (self.python if self.compiler == "c++" else self.compiler) in wanted


ROWS = [
    Row("3.11", "pip", "2.13.0", "wheel"),
    Row("3.12", "conda", "2.13.0", "git"),
    Row("3.13", "pip", "2.11.0", "sdist"),
    Row("3.14", "pip", "2.16.0", "wheel"),
    Row("3.11", "pip", "2.13.0", "wheel", "clang++"),
]


def run(*command: str | Path, folder: Path = ROOT) -> None:
    subprocess.run(command, cwd=folder, check=True)


def make_environment(row: Row) -> Path:
    prefix = CACHE / "-".join(row[:3])
    python = prefix / "bin" / "python"
    by_conda = [f"pytorch={row.torch}=cpu*"] if row.installer == "conda" else []
    if not python.exists():
        packages = [f"python={row.python}", "pip", *by_conda]
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages)
    by_pip = [] if by_conda else [f"torch=={row.torch}"]
    run(python, "-m", "pip", "install", "-q", "-r", "requirements-test.txt", *by_pip)
    return python


def install(row: Row, python: Path, clone: Path) -> None:
    # A fixed place for the build lets ccache serve the next run.
    settings = [
        f"-Cbuild-dir=build/{'-'.join([*row[:3], row.compiler])}",
        "-Ccmake.define.FIRESTEEL_WERROR=ON",
    ]
    if row.compiler != "c++":
        settings.append(f"-Ccmake.define.CMAKE_CXX_COMPILER={row.compiler}")
    source: str | Path = f"git+{clone.as_uri()}"
    if row.route != "git":
        run(python, "-m", "build", "--no-isolation", f"--{row.route}", *settings, folder=clone)
        (source,) = (clone / "dist").iterdir()
    run(python, "-m", "pip", "uninstall", "-qy", "firesteel")
    run(python, "-m", "pip", "install", "-q", "--no-cache-dir", source, *settings)


def passes(row: Row) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder) / "firesteel"
        try:
            python = make_environment(row)
            run("git", "clone", "-q", ROOT, clone)
            install(row, python, clone)
            same_torch = f"import torch; assert torch.__version__.split('+')[0] == '{row.torch}'"
            run(python, "-c", same_torch)
            run(python, "-m", "pytest", "--quiet", folder=clone)
        except subprocess.CalledProcessError as error:
            print(error)
            return False
    return True


def main(wanted: list[str]) -> int | str:
    for name in wanted:
        if not any(row.is_among([name]) for row in ROWS):
            return f"no row has the Python or the compiler {name}"
    rows = [row for row in ROWS if row.is_among(wanted) or not wanted]
    for row in rows:
        if shutil.which(row.compiler) is None:
            return f"the matrix needs {row.compiler}; please install it, or choose other rows"
    if shutil.which("micromamba") is None:
        return "the matrix needs micromamba, to install each Python"
    results = {row: passes(row) for row in rows}
    for row, passed in results.items():
        print(
            f"Python {row.python}, torch {row.torch} from {row.installer}, by {row.route},",
            f"with {row.compiler}:",
            "passed" if passed else "FAILED",
        )
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
