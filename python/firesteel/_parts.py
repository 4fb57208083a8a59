"""Compiles the submodules that a compiled module's other methods call, such as `training_step`.

While such a method runs, each of those has the `_compiled_call_impl` that `Module.compile` would
give it. So the program sees the same objects throughout, and the original is eager again after.

Which they are is found by watching a method's first runs with a profile function. To give one to
every submodule would show in each trace that passes through them.
"""

import functools
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from firesteel import _native
from firesteel._options import Options
from firesteel._prelude.basics import is_compiled_code

_SLOT = "_compiled_call_impl"
_EAGER_CALL = nn.Module._wrapped_call_impl.__code__
_WATCHED_RUNS = frozenset({1, 2, 16, 256})
_MOST_EVENTS = 200_000


class _Running(threading.local):
    parts: "Parts | None" = None


_running = _Running()


class Parts:
    def __init__(self, original: nn.Module, options: Options) -> None:
        self.calls: dict[int, _native.Compiled] = {}
        self._original, self._options = original, options._replace(fullgraph=False)
        self._runs: dict[str, int] = {}
        self._called_by: dict[str, dict[int, nn.Module]] = {}

    def concerns(self, name: str) -> bool:
        """Whether this run of the method has to go through `run`."""
        if is_compiled_code() or _running.parts is self or torch.compiler.is_compiling():
            return False
        runs = self._runs.get(name, 0) + 1
        if runs in _WATCHED_RUNS or self._called_by.get(name):
            return True
        self._runs[name] = runs
        return False

    def run(self, name: str, method: Callable[[], Any]) -> Any:
        runs = self._runs[name] = self._runs.get(name, 0) + 1
        called, armed = self._called_by.setdefault(name, {}), []

        def arm(module: nn.Module) -> None:
            if _SLOT in vars(module):
                return
            if id(module) not in self.calls:
                self.calls[id(module)] = _native.Compiled(module._call_impl, self._options)
            vars(module)[_SLOT] = self.calls[id(module)]
            called[id(module)] = module
            armed.append(module)

        watch = self._watcher(arm) if runs in _WATCHED_RUNS and sys.getprofile() is None else None
        outer, _running.parts = _running.parts, self
        try:
            for module in list(called.values()):
                arm(module)
            if watch:
                sys.setprofile(watch)
            return method()
        finally:
            if watch and sys.getprofile() is watch:
                sys.setprofile(None)
            _running.parts = outer
            for module in armed:
                if vars(module).get(_SLOT) is self.calls.get(id(module)):
                    del vars(module)[_SLOT]

    def _watcher(self, arm: Callable[[nn.Module], None]) -> Callable[..., None]:
        own = set(map(id, nn.Module.modules(self._original))) - {id(self._original)}
        tables: list[dict[int, Any]] = [self.calls, *self._called_by.values()]
        for table in tables:
            for gone in table.keys() - own:
                del table[gone]
        events = 0

        def watch(frame: types.FrameType, event: str, _: object) -> None:
            nonlocal events
            if frame.f_code is _EAGER_CALL and event == "call":
                if id(module := frame.f_locals["self"]) in own:
                    arm(module)
            elif (events := events + 1) > _MOST_EVENTS:
                sys.setprofile(None)

        return watch


def with_parts(function: types.FunctionType, name: str, parts: Parts) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        if is_compiled_code() or _running.parts is parts:
            return function(*args, **kwargs)
        return parts.run(name, functools.partial(function, *args, **kwargs))

    return method
