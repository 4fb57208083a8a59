"""Python runs this at its start in each process that `firesteel.install` has a parent of.

It imports neither torch nor firesteel, because most children need neither, and a script may have to
set variables first.
"""

from __future__ import annotations  # The child may be an older Python.

import functools
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


def _serve_from_now_on(torch: Any) -> None:
    original = torch.compile

    @functools.wraps(original)
    def served(*arguments: Any, **keywords: Any) -> Any:
        from firesteel._install import serve

        return serve(original, sys._getframe(1).f_globals.get("__name__", ""), arguments, keywords)

    served._in_place_of = original  # type: ignore[attr-defined]
    # The child may be another Python.
    if importlib.util.find_spec("firesteel") is not None:
        torch.compile = served


class _AfterTorch:
    is_looking = False

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self.is_looking:
            return None
        self.is_looking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_looking = False
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None

        def exec_module(torch: Any) -> None:
            del spec.loader.exec_module
            spec.loader.exec_module(torch)
            sys.meta_path.remove(self)
            _serve_from_now_on(torch)

        vars(spec.loader)["exec_module"] = exec_module
        return spec  # type: ignore[no-any-return]


sys.meta_path.insert(0, _AfterTorch())
sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
# The one that this has hidden.
if (_hidden := importlib.machinery.PathFinder.find_spec(__name__)) and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
