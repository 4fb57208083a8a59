"""What an exception carries from call to call, and the state that it leaves behind."""

import traceback

import torch
from cases.calling import attempt


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


def case_augmented_assignment_in_a_tuple_whole(jit):
    def f(x, t):
        try:
            t[0] += [1]
        except TypeError as e:
            return x + 1, str(e)

    f = jit(f)
    for _ in range(4):
        t = ([],)
        yield f(torch.randn(2), t), t


def case_one_exception_raised_again(jit):
    err = ValueError("same")

    def f(x):
        try:
            raise err
        except ValueError as e:
            print(traceback.format_exc().count("File"))
            n = e.__traceback__.tb_lineno
            e.__traceback__ = None
        return x + n

    yield from thrice(jit(f))


def case_called_while_an_exception_is_handled(jit):
    def f(x):
        raise KeyError(1)

    f = jit(f)
    for outer in (0, 1, 0):
        for _ in range(3):
            if outer:
                try:
                    1 / 0
                except ZeroDivisionError:
                    e = attempt(f, 1)
            else:
                e = attempt(f, 1)
            yield e, e.__context__


def case_keyboard_interrupt_from_a_callee(jit):
    """KeyboardInterrupt passes `except Exception`, runs cleanups and spoils no later call."""
    log = []

    def poll(stop):
        if stop:
            raise KeyboardInterrupt("stop")

    @jit
    def f(x, stop):
        try:
            with torch.no_grad():
                x.add_(1)
                poll(stop)
        except Exception:
            log.append("swallowed")
        finally:
            log.append("cleanup")
        return x * 2

    for stop in [True] * 3 + [False] * 3 + [True] * 3 + [False]:
        x = torch.randn(3)
        try:
            yield f(x, stop)
        except KeyboardInterrupt as error:
            yield error
        yield x, log, torch.is_grad_enabled()
