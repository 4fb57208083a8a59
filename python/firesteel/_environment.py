"""Checks, before the extension is loaded, that it was built for this Python and this torch."""

import importlib.util
import os
import sys


def _rebuild_command() -> str:
    import importlib.metadata
    import json
    import shlex

    try:
        origin = json.loads(
            importlib.metadata.distribution("firesteel").read_text("direct_url.json") or "{}"
        )
    except importlib.metadata.PackageNotFoundError:
        origin = {}
    url = origin.get("url", ".whl")
    source = "<firesteel's source folder, sdist or git URL>"
    if "vcs_info" in origin:
        source = shlex.quote(f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}")
    elif not url.endswith(".whl"):
        source = "--editable " * origin.get("dir_info", {}).get("editable", False) + shlex.quote(
            url
        )
    return f"{sys.executable} -m pip install --no-deps --no-cache-dir --force-reinstall {source}"


def _check_python() -> None:
    name, (major, minor) = sys.implementation.name, sys.version_info[:2]
    free_threaded = "t" in getattr(sys, "abiflags", "")
    if name != "cpython" or free_threaded or not (3, 11) <= (major, minor) <= (3, 14):
        raise ImportError(
            "firesteel needs CPython 3.11 to 3.14 with the GIL, but this is "
            f"{'free-threaded ' * free_threaded}{name} {major}.{minor}"
        )


def check() -> None:
    _check_python()
    extension = importlib.util.find_spec("firesteel._native")
    if extension is None or extension.origin is None:
        raise ImportError(f"firesteel is not built for this Python. Run: {_rebuild_command()}")
    with open(os.path.join(os.path.dirname(extension.origin), "built_for.txt")) as record:
        built_for = record.read().strip()
    if importlib.util.find_spec("torch") is None:
        raise ImportError(
            f"firesteel was built for torch {built_for}, and no torch is installed. "
            f"Run: {sys.executable} -m pip install torch=={built_for}"
        )
    import torch

    # The CPU and CUDA builds of one release have the same interface.
    if built_for != str(torch.__version__).split("+")[0]:
        raise ImportError(
            f"firesteel was built for torch {built_for}, but torch {torch.__version__} is "
            f"installed. To build it for this torch, run: {_rebuild_command()}"
        )
