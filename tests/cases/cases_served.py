"""Common ways of writing a program are served by compiled code, or the reason is given."""

import collections
import subprocess
import sys
import tempfile

import torch
import torch.nn.functional as F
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


def case_default_device_changes_between_calls(jit):
    m = nn.Linear(3, 3)
    f = jit(
        lambda x: (
            F.relu(m(x)),
            torch.zeros(2).device,
            torch.tensor([1.0]).device,
            torch.arange(3).device,
            torch.get_default_device(),
        )
    )
    x = torch.ones(3)
    for d in ("cpu", "meta", None, "meta"):
        torch.set_default_device(d)
        try:
            r = [f(x) for _ in range(3)]
        finally:
            torch.set_default_device(None)
        yield r


def case_default_device_set_inside_the_call(jit):
    @jit
    def f(x):
        torch.set_default_device("meta")
        a = torch.ones(2)
        torch.set_default_device(None)
        return a.device, torch.ones(2) + x[:2]

    yield from thrice(f)


def case_device_blocks_whole(jit):
    @jit
    def f(x):
        with torch.device("meta"):
            a = torch.ones(2)
        with torch.device("cpu"):
            b = torch.ones(3) * x.shape[0]
        return a.device, b + x

    yield from thrice(f)


def case_training_on_new_sizes_under_a_default_device(jit):
    m = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1)
    c = jit(m)
    with torch.device("cpu"):
        r = []
        for n in (3, 4, 5, 6, 6):
            y = c(torch.randn(n, 2, 8))
            y.square().sum().backward()
            r.append((y, m.linear1.weight.grad.clone()))
    yield r


def case_parameter_subclass_is_trained_whole(jit):
    class T(nn.Parameter):
        def twice(self):
            return self * 2

    layer = nn.Linear(3, 2)
    layer.weight = T(layer.weight.detach())
    opt = torch.optim.AdamW(layer.parameters())
    step = jit(opt.step)
    f = jit(
        lambda x: (
            layer(x) + layer.weight.twice().sum(),
            layer.weight.contiguous(),
            layer.weight.t(),
        )
    )
    for _ in range(4):
        r = f(torch.randn(3))
        r[0].sum().backward()
        step()
        yield r


def case_parameter_subclass_gains_an_override(jit):
    class T(nn.Parameter):
        pass

    w = T(torch.randn(3))
    f = jit(lambda x: x * w)
    yield from thrice(f)
    T.__torch_function__ = classmethod(lambda c, fn, t, a=(), k=None: 7)
    r = list(thrice(f))
    del T.__torch_function__
    yield r


def case_many_reads_of_growing_containers(jit):
    h = []
    d = {}
    q = collections.deque([1.0], 100)
    s = set()
    f = jit(
        lambda x: (
            torch.stack(h).mean(0),
            torch.cat(h[1:] + [x]),
            max(d.values()),
            sum(q),
            len(s),
            sorted(s)[-1],
            torch.tensor(list(q)),
            x.shape[0] in s,
        )
    )
    for i in range(14):
        h.append(torch.randn(3))
        d[i] = i * 0.5
        q.append(i)
        s.add(i)
        yield f(torch.randn(3))


def case_list_that_the_function_itself_extends(jit):
    h = []

    @jit
    def f(x):
        h.append(x.sin())
        return torch.stack(h[-2:]).sum(0) + sum(h)

    for i in range(14):
        yield f(torch.randn(3))


def case_module_compiled_anew(jit):
    m = nn.Linear(3, 3)
    for _ in range(5):
        yield jit(m)(torch.randn(3))


def case_method_compiled_anew(jit):
    m = nn.Linear(3, 3)
    for _ in range(5):
        yield jit(m.forward)(torch.randn(3))


def case_closure_compiled_anew(jit):
    for i in range(6):

        @jit
        def f(x):
            return x * i

        yield f(torch.randn(3))


def case_compiled_anew_while_the_earlier_ones_live(jit):
    def f(x):
        return x * 2

    keep = []
    for i in range(6):
        keep.append(jit(f))
        yield keep[-1](torch.randn(3))


def case_loops_over_growing_containers(jit):
    history, table = [], {}

    def total():
        return sum(value * value for value in history)

    @jit
    def f(x):
        x = x.sin() * total()
        for key, value in table.items():
            x = x + key * value
        return x

    for step in range(14):
        history.append(step / 10)
        table[step] = torch.randn(3)
        yield f(torch.randn(3))
