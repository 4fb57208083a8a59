"""Finds the torch that the extension is built against, for CMake and for the wheel's metadata."""

import subprocess
import sys
from collections.abc import Mapping
from typing import Any

_QUESTION = (
    "import sys, torch; print(sys.prefix, torch.__path__[0], torch.__version__.split('+')[0], "
    "int(torch.compiled_with_cxx11_abi()), sep=';', end='')"
)


def facts() -> list[str] | None:
    """The environment's prefix, and torch's folder, version and C++ ABI."""
    # pip hides the user's packages from a build through PYTHONPATH, which -E ignores.
    for flags in ([], ["-E"]):
        command = [sys.executable, *flags, "-W", "ignore", "-c", _QUESTION]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            return done.stdout.splitlines()[-1].split(";")
    return None


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    """As an extra, because a plain requirement would have pip replace another torch."""
    found = facts()
    return {"optional-dependencies": {"torch": [f"torch=={found[2]}" if found else "torch"]}}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    return {"optional-dependencies": True}


if __name__ == "__main__":
    print(*facts() or (), sep=";", end="")
