"""Exceptions and context managers."""

from sys import exception as _exception
from typing import Any

from firesteel._prelude.primitives import (
    MISSING,
    Arguments,
    Function,
    is_subtype,
    set_cause,
    special,
    type_name,
)


def to_exception(raised: Any) -> Any:
    if not is_subtype(raised, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    return raised()


def with_cause(raised: Any, cause: Any) -> Any:
    error = to_exception(raised)
    if is_subtype(cause, BaseException):
        cause = cause()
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


def prepare_with(manager: Any) -> Arguments:
    enter, leave = special(manager, "__enter__"), special(manager, "__exit__")
    if enter is MISSING or leave is MISSING:
        message = (
            f"'{type_name(type(manager))}' object does not support the context manager protocol"
        )
        raise TypeError(message if enter is MISSING else message + " (missed __exit__ method)")
    return enter, leave


def exit_with_error(leave: Function, error: BaseException) -> Any:
    return leave(type(error), error, error.__traceback__)
