"""Runs a script in this process as `python script` would.

`runpy.run_path` does not: its `__main__` and `sys.argv[0]` last only as long as the call, so that
threads and exit handlers lose them, and it sets no `__loader__`.
"""

import builtins
import contextlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Iterator
from typing import Any


class Script:
    def __init__(self, name: str) -> None:
        """Raises `OSError` if it cannot be read."""
        self._path = os.getcwd() if name == "." else os.path.join(os.getcwd(), name)
        self._source = None  # For a folder or a zip file.
        if pkgutil.get_importer(self._path) is None:
            with open(self._path, "rb") as file:
                self._source = file.read()

    def run(self, argv: list[str]) -> None:
        """Whatever the script raises must be left to reach the interpreter."""
        sys.argv[:] = argv
        if not sys.flags.safe_path:
            del sys.path[0]
        namespace = _reset_main()
        with _as_the_first_frame():
            if self._source is None:
                sys.path.insert(0, self._path)
                # What the interpreter itself calls.
                runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
            else:
                self._run_file(self._source, namespace)

    def _run_file(self, source: bytes, namespace: dict[str, Any]) -> None:
        if not sys.flags.safe_path:
            sys.path.insert(0, os.path.dirname(os.path.realpath(self._path)))
        loader: Any
        if self._path.endswith(".pyc") or source.startswith(importlib.util.MAGIC_NUMBER):
            loader = importlib.machinery.SourcelessFileLoader("__main__", self._path)
            code = loader.get_code("__main__")
        else:
            loader = importlib.machinery.SourceFileLoader("__main__", self._path)
            code = compile(source, self._path, "exec", dont_inherit=True)
        namespace.update(__loader__=loader, __file__=self._path, __cached__=None)
        exec(code, namespace)


class Module:
    def run(self, argv: list[str]) -> None:
        """As `python -m`."""
        sys.argv[:] = ["-m", *argv[1:]]
        if not sys.flags.safe_path:
            sys.path[0] = os.getcwd()
        _reset_main()
        with _as_the_first_frame():
            runpy._run_module_as_main(argv[0])  # type: ignore[attr-defined]


@contextlib.contextmanager
def _as_the_first_frame() -> Iterator[None]:
    try:
        yield
    except SystemExit:
        raise
    except BaseException as error:
        _hide_own_frames(error.__traceback__)
        raise


def _reset_main() -> dict[str, Any]:
    # The module stays, because multiprocessing already knows it as `__mp_main__`.
    namespace = vars(sys.modules["__main__"])
    namespace.clear()
    namespace.update(vars(types.ModuleType("__main__")))
    if sys.version_info < (3, 14):
        namespace["__annotations__"] = {}
    namespace["__builtins__"] = builtins
    return namespace


def _hide_own_frames(traceback: types.TracebackType | None) -> None:
    """Have the interpreter report the error that is under way from the script's first frame on."""
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, _: object) -> None:
        sys.excepthook, sys.last_traceback = hook, traceback
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = report
