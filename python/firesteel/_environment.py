"""Checks, before the extension is loaded, that it was built for this Python and this torch."""

import importlib.util
import os
import sys

import torch

_PYTHON = (3, 11)
_REBUILD = "pip install --no-build-isolation --no-deps --force-reinstall ."


def check() -> None:
    if sys.implementation.name != "cpython" or sys.version_info[:2] != _PYTHON:
        running = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
        raise ImportError(
            f"firesteel needs CPython {_PYTHON[0]}.{_PYTHON[1]}, but this is {running}"
        )
    extension = importlib.util.find_spec("firesteel._native")
    if extension is None or extension.origin is None:
        raise ImportError(f"firesteel is not built. In its source folder, run: {_REBUILD}")
    with open(os.path.join(os.path.dirname(extension.origin), "built_for.txt")) as record:
        built_for = record.read().strip()
    if built_for != str(torch.__version__):
        raise ImportError(
            f"firesteel was built for torch {built_for}, but torch {torch.__version__} is "
            f"installed. In its source folder, run: {_REBUILD}"
        )
