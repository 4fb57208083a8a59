"""Delegating to generators, throwing into them and closing them."""

from typing import Any

from firesteel._prelude.basics import (
    PYTHON,
    Arguments,
    call_natively,
    delegate_of,
    end_delegation,
    is_subtype,
    raise_in,
    report_unraisable,
    type_name,
)


def send(receiver: Any, value: Any) -> Arguments:
    try:
        return True, next(receiver) if value is None else receiver.send(value), receiver
    except StopIteration as stop:
        return False, stop.value


def stop_value(stop: StopIteration) -> Any:
    return stop.value


def _normalized(kind: Any, value: Any) -> Any:
    """If the class makes no exception, the error about that is what gets thrown."""
    try:
        made = kind() if value is None else kind(*value) if type(value) is tuple else kind(value)
    except BaseException as error:
        return error
    if is_subtype(type(made), BaseException):
        return made
    return TypeError(
        f"calling {kind!r} should have returned an instance of BaseException, "
        f"not {type_name(type(made))}"
    )


def throw_into(generator: Any, kind: Any, value: Any = None, traceback: Any = None, /) -> Any:
    if is_subtype(kind, BaseException):
        if not is_subtype(type(value), kind):
            value = _normalized(kind, value)
    elif value is None and is_subtype(type(kind), BaseException):
        value = kind
    else:
        return call_natively(generator.throw, (kind, value, traceback), {})
    if traceback is not None:
        value.__traceback__ = traceback

    inner = delegate_of(generator)
    closes = is_subtype(type(value), GeneratorExit)
    method = getattr(inner, "close" if closes else "throw", None)
    if method is None:
        return raise_in(generator, value)
    try:
        if not closes:
            return method(value)
        method()
    except BaseException as error:
        value = error
    if not closes and is_subtype(type(value), StopIteration):
        return end_delegation(generator, value.value)
    return raise_in(generator, value)


def close_generator(generator: Any, /) -> Any:
    try:
        throw_into(generator, GeneratorExit)
    except GeneratorExit:
        return None
    except StopIteration as stop:
        return stop.value if PYTHON >= 13 else None
    raise RuntimeError("generator ignored GeneratorExit")


def finalize_generator(generator: Any) -> None:
    try:
        close_generator(generator)
    except BaseException as error:
        report_unraisable(error)
