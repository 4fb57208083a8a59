"""Puts firesteel in the place of torch.compile, here and in child processes."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from firesteel._compile import compile as compile_by_firesteel

_FOR_CHILDREN = os.path.join(os.path.dirname(__file__), "_for_children")
# The rest of torch builds `cond` and flex attention on Dynamo itself.
_FOR_USERS = ("torch.compiler", "torch.nn.modules.module")


def serve(
    original: Callable[..., Any], caller: str, arguments: Any, keywords: dict[str, Any]
) -> Any:
    if caller.startswith("torch.") and caller not in _FOR_USERS:
        return original(*arguments, **keywords)
    # Frameworks pass torch's default by its name.
    if keywords.get("backend") == "inductor":
        keywords = keywords | {"backend": None}
    return compile_by_firesteel(*arguments, **keywords)


def _original() -> Any:
    return getattr(torch.compile, "_in_place_of", None)


class _Installed(contextlib.AbstractContextManager[None]):
    def __init__(self, is_new: bool) -> None:
        self._is_new = is_new

    def __exit__(self, *_: object) -> None:
        if self._is_new:
            uninstall()

    def __repr__(self) -> str:
        return "<firesteel serves torch.compile>"


def install() -> contextlib.AbstractContextManager[None]:
    """Serve `torch.compile` and `Module.compile` from now on, also in child processes.

    As a context manager, it undoes that at the end of the block. So does `uninstall`.
    """
    if _original() is not None:
        return _Installed(is_new=False)
    original = torch.compile

    @functools.wraps(original)
    def served(*arguments: Any, **keywords: Any) -> Any:
        return serve(original, sys._getframe(1).f_globals.get("__name__", ""), arguments, keywords)

    served._in_place_of = original  # type: ignore[attr-defined]
    torch.compile = served
    _set_path([_FOR_CHILDREN])
    return _Installed(is_new=True)


def uninstall() -> None:
    """Give torch its own `compile` back. What has been compiled stays as it is."""
    if (original := _original()) is not None:
        torch.compile = original
        _set_path([])


def _set_path(first: list[str]) -> None:
    given = os.environ.pop("PYTHONPATH", "")
    folders = first + [each for each in given.split(os.pathsep) if given and each != _FOR_CHILDREN]
    if folders:
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
