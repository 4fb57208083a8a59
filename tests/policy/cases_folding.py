"""What looks like a constant, but runs the program's code or reads state."""

import codecs
import enum
import math
import os
import sys
import tempfile
import warnings

import numpy as np
import torch
from cases.calling import attempt, thrice


def count_warnings(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(*args), len(caught)


def case_device_block_around_a_print(jit):
    """The block holds on both sides of the break, and leaves no mode behind."""

    @jit
    def f(x):
        with torch.device("meta"):
            before = torch.ones(2)
            print("inside")
            after = torch.ones(2)
        return x + 1, before.device, after.device, torch.ones(2).device

    for result in thrice(f):
        yield result, torch.ones(2).device, len(torch.overrides._get_current_function_mode_stack())


def case_enum_operator_reads_state(jit):
    """An operator that an Enum defines runs on every call."""
    state = {"gain": 2}

    class Level(enum.Enum):
        LOW = 1

        def __mul__(self, other):
            return self.value * other * state["gain"]

    f = jit(lambda x: x + Level.LOW * 3)
    for state["gain"] in (2, 5):
        yield from thrice(f)


def case_metaclass_iter_reads_a_registry(jit):
    """A class that can be iterated gives what its registry holds now."""
    registry = [1, 2]

    class Listed(type):
        def __iter__(cls):
            return iter(registry)

    class Gains(metaclass=Listed):
        pass

    f = jit(lambda x: x * sum(Gains))
    yield from thrice(f)
    registry.append(10)
    yield from thrice(f)


def case_frompyfunc_runs_on_every_call(jit):
    """A ufunc made from a Python function has that function's effects."""
    calls = []

    def count(n):
        calls.append(n)
        return n * len(calls)

    counted = np.frompyfunc(count, 1, 1)
    f = jit(lambda x: x * counted(2))
    yield from thrice(f)
    yield calls


def case_errstate_makes_underflow_raise(jit):
    """NumPy on Python numbers follows the error state of the moment."""
    f = jit(lambda x: x + float(np.exp(-1000.0)))
    for action in ("ignore", "raise"):
        with np.errstate(under=action):
            results = list(thrice(f))
        yield results


def case_kernel_replaced_through_torch_library(jit):
    """A kernel that is registered for an ATen op is the one that runs."""
    f = jit(lambda x: x.tanh() + 1)
    yield from thrice(f)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("tanh", lambda x: x.clamp(-1, 1), "CPU")
        results = list(thrice(f))
    yield results


def case_deterministic_mode_fills_empty_strided(jit):
    """With deterministic algorithms, new memory holds NaN."""
    f = jit(lambda x: torch.empty_strided((3,), (1,)) + x)
    torch.use_deterministic_algorithms(True)
    try:
        results = list(thrice(f))
    finally:
        torch.use_deterministic_algorithms(False)
    yield results


def case_numpy_scalar_writes_a_file(jit):
    """`tofile` writes on every call."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "scale.bin")

        @jit
        def f(x):
            np.float32(2).tofile(path)
            return x * 2

        for result in thrice(f):
            yield result, attempt(os.remove, path) is None


def case_numpy_warns_and_gives_a_finite_result(jit):
    """An integer division by zero gives 0, and a warning each time."""
    f = jit(lambda x: x + int(np.floor_divide(1, 0)))
    for _ in range(3):
        yield count_warnings(f, torch.randn(3))


def case_numpy_repr_follows_the_print_options(jit):
    f = jit(lambda x: (x + 1, repr(np.float32(1.5))))
    yield from thrice(f)
    with np.printoptions(legacy="1.25"):
        results = list(thrice(f))
    yield results


def case_template_reads_a_class_attribute(jit):
    """A field of `str.format` can name an attribute, also of an ordinary class."""

    class Settings:
        gain = 2

    f = jit(lambda x: (x + 1, "gain {0.gain}".format(Settings)))
    for Settings.gain in (2, 5):
        yield from thrice(f)


def case_encode_calls_a_registered_handler(jit):
    """A name in `errors` stands for a function of the program's."""
    seen = []

    def note(error):
        seen.append(error.start)
        return "?", error.end

    codecs.register_error("note", note)
    yield from thrice(jit(lambda x: x * len("caf\xe9".encode("ascii", "note"))))
    yield seen


def case_str_follows_the_limit_on_digits(jit):
    f = jit(lambda x: x * len(str(10**1000)))
    yield from thrice(f)
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(640)
    try:
        results = list(thrice(f))
    finally:
        sys.set_int_max_str_digits(before)
    yield results


def case_python_arithmetic_follows_flush_denormal(jit):
    """The switch is the processor's, so it holds for Python's floats too."""
    f = jit(lambda x: x + math.ldexp(1.0, -1030) * 2.0**1000 * 2.0**30)
    yield from thrice(f)
    torch.set_flush_denormal(True)
    try:
        results = list(thrice(f))
    finally:
        torch.set_flush_denormal(False)
    yield results


def case_ordinary_enums_are_captured_whole(jit):
    class Bits(enum.Flag):
        A = 1
        B = 2

    class Name(str, enum.Enum):
        X = "x"

        def __str__(s):
            return s.value

    class Dim(enum.IntEnum):
        Z = 0

    t = {Name.X: 2}
    yield from thrice(
        jit(
            lambda x: (
                Bits.A | Bits.B,
                Bits.A in (Bits.A | Bits.B),
                f"{Name.X}",
                Name.X == "x",
                Name.X in (Name.X,),
                t[Name.X],
                x.sum(Dim.Z),
                Dim.Z + 1,
                [1, 2][Dim.Z],
                str(Dim.Z),
                Name("x"),
                "x" == Name.X,
                Name.X + "y",
            )
        )
    )


def case_ordinary_numpy_on_numbers_whole(jit):
    yield from thrice(
        jit(
            lambda x: (
                x * np.sqrt(4) * np.float32(2) ** 2 * float(np.prod([2, 3]))
                + np.pi
                + int(np.ceil(2.5))
                + np.log(np.float64(3)).item()
            )
        )
    )


def case_changing_numpy_scalar_follows_the_error_state(jit):
    f = jit(lambda x, v: x + float(v * v))
    for v in (1.0, 2.0, 3.0, 1e-200, 1e200):
        with np.errstate(all="raise"):
            r = attempt(f, torch.ones(1), np.float64(v))
        yield r
    for v in (1e200, 1e201, 1e202):
        with warnings.catch_warnings(record=True) as c:
            warnings.simplefilter("always")
            f(torch.ones(1), np.float64(v))
        yield len(c)


def case_enum_that_prints_in_its_own_way_whole(jit):
    prefix = ["a"]

    class Size(enum.IntEnum):
        TWO = 2

        def __str__(self):
            return prefix[0] + self.name

    f = jit(lambda x: (x * int(Size.TWO), list(range(Size.TWO)), "{!s}".format(Size.TWO)))
    for prefix[0] in "ab":
        yield from thrice(f)


def case_numpy_on_a_long_list_whole(jit):
    numbers = [float(i) for i in range(300)]
    f = jit(lambda x: x * float(np.mean(numbers)))
    for numbers[7] in (1.0, 900.0):
        yield from thrice(f)
