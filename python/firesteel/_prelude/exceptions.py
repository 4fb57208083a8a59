"""Exceptions and context managers."""

from sys import exception as _exception
from typing import Any

from firesteel._prelude.basics import (
    MISSING,
    Arguments,
    Function,
    enter_natively,
    is_subtype,
    set_cause,
    special,
)


def _instantiate(kind: Any) -> Any:
    error = kind()
    if not is_subtype(type(error), BaseException):
        raise TypeError(
            f"calling {kind!r} should have returned an instance of BaseException, "
            f"not {type(error)!r}"
        )
    return error


def to_exception(raised: Any) -> Any:
    if not is_subtype(raised, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    return _instantiate(raised)


def with_cause(raised: Any, cause: Any) -> Any:
    error = to_exception(raised)
    if is_subtype(cause, BaseException):
        cause = _instantiate(cause)
    if cause is not None and not is_subtype(type(cause), BaseException):
        raise TypeError("exception causes must derive from BaseException")
    set_cause(error, cause)
    return error


def with_traceback(error: BaseException, traceback: Any, /) -> BaseException:
    error.__traceback__ = traceback
    return error


def exception_text(error: BaseException) -> str:
    arguments = error.args
    return str(arguments[0] if len(arguments) == 1 else arguments) if arguments else ""


def exception_repr(error: BaseException) -> str:
    return f"{type(error).__name__}({', '.join([repr(argument) for argument in error.args])})"


def exception_info() -> Arguments:
    error = _exception()
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)


def context_method(manager: Any, leaves: int) -> Any:
    method = special(manager, "__exit__" if leaves else "__enter__")
    return enter_natively(manager) if method is MISSING else method


def prepare_with(manager: Any) -> Arguments:
    return context_method(manager, 0), context_method(manager, 1)


def exit_with_error(leave: Function, error: BaseException) -> Any:
    return leave(type(error), error, error.__traceback__)
