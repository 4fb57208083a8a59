"""Common ways of writing a program are served by compiled code, or the reason is given."""

import subprocess
import sys
import tempfile

import torch
from cases.calling import attempt, thrice
from torch import nn


def fallbacks_have_a_reason(compiled):
    """True as well where firesteel has not compiled it."""
    try:
        stats = sys.modules["firesteel"].stats(compiled)
    except (KeyError, TypeError):
        return True
    return stats.fallbacks == 0 or stats.last_fallback is not None


def outcome_of(function, *args):
    """The result, or the name of the error."""
    try:
        return function(*args)
    except (Exception, KeyboardInterrupt) as error:
        return type(error).__name__


def case_compiled_anew_at_each_step(jit):
    """Wrapping the same function again finds what was recorded for it."""

    def step(x):
        return x.sin() * 2

    for _ in range(8):
        yield jit(step)(torch.randn(3))


def case_slice_of_a_growing_list(jit):
    """The last items of a history are read, whatever its length."""
    history = [torch.randn(3) for _ in range(3)]
    f = jit(lambda x: x + torch.stack(history[-3:]).mean(0))
    for _ in range(12):
        history.append(f(torch.randn(3)))
    yield history


def case_sum_of_a_growing_list(jit):
    """The mean of a history of numbers is taken, whatever its length."""
    losses = []
    f = jit(lambda x: x - sum(losses) / len(losses))
    for step in range(12):
        losses.append(1 / (step + 1))
        yield f(torch.randn(3))


def case_reason_is_given_after_giving_up_any(jit):
    """Calls that run as ordinary Python, once there are too many paths after a break, say why."""

    @jit
    def f(x):
        class Settings:
            gain = 2

        return x * Settings().gain

    for _ in range(300):
        result = f(torch.ones(3))
    yield result, fallbacks_have_a_reason(f)


def case_default_device_is_set(jit):
    """A program that has called `set_default_device` is compiled."""
    f = jit(lambda x: x.sin() + torch.ones(3))
    torch.set_default_device("cpu")
    try:
        results = list(thrice(f))
    finally:
        torch.set_default_device(None)
    yield results


def case_parameter_subclass_whole(jit):
    """A subclass of Parameter that overrides nothing is a tensor like any other."""

    class Tagged(nn.Parameter):
        pass

    layer = nn.Linear(3, 2)
    layer.weight = Tagged(layer.weight.detach())
    yield from thrice(jit(layer))


def case_exit_with_an_empty_message_any(jit):
    """`sys.exit("")` is a failure, with status 1."""
    runner = [] if jit(outcome_of) is attempt else ["-m", "firesteel", "run"]
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        script.write("import sys\nsys.exit('')\n")
        script.flush()
        yield subprocess.run([sys.executable, *runner, script.name], capture_output=True).returncode
