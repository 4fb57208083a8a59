"""Walks the table of pure built-ins: none is folded where it runs our Python, warns or reads state.

Eager shows which calls are such, among all with up to two operands and some with three.
"""

import codecs
import contextlib
import copy
import enum
import itertools
import re
import sys
import warnings

import firesteel
import numpy as np
import pytest
import torch
from firesteel import _native

LOG = []
ANSWERS = {"repr": "r", "str": "s", "format": "f", "bytes": b"b", "bool": True, "float": 2.0}
ANSWERS |= dict.fromkeys(("hash", "len", "int", "index", "round", "trunc", "floor", "ceil"), 2)
ANSWERS |= dict.fromkeys("eq ne lt le gt ge neg pos abs invert contains getitem".split(), 1)
for (
    operator
) in "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or".split():
    ANSWERS |= {operator: 1, "r" + operator: 1}


def spying(name, answer):
    def method(*arguments):
        LOG.append(name)
        return iter((1, 2)) if name == "iter" else answer

    return method


def spy_on(kind):
    for name, answer in (ANSWERS | {"iter": None}).items():
        setattr(kind, f"__{name}__", spying(name, answer))
    return kind


class Settings:
    gain = 2

    def __init__(self, *arguments):
        LOG.append("made")


def handle(error):
    LOG.append("handler")
    return "?", error.end


def find_codec(name):
    def encode(text, errors="strict"):
        LOG.append("codec")
        return (b"e", len(text)) if isinstance(text, str) else ("d", len(text))

    return codecs.CodecInfo(encode, encode, name="spy") if name == "spy" else None


codecs.register_error("noted", handle)
codecs.register(find_codec)

HUGE = 10**700
OPERANDS = [
    *(0, 3, 1.5, 5e-324, True, None, NotImplemented, HUGE, "1" * 700),
    *("caf\xe9", "{0.gain}", "{0}", "%s", "spy", b"\xff", (1, 2), [2, 1], {1: 2}, {1}, range(3)),
    *(torch.float32, torch.Size([2]), torch.device("cpu"), re.compile("a"), re.match("a", "a")),
    *(np.float32(1.5), np.float64(1e-300), np.int64(0), Settings),
    spy_on(type("Meta", (type,), {}))("Listed", (), {}),
    spy_on(enum.Enum("Plain", {"A": 1})).A,
    spy_on(enum.IntEnum("Number", {"A": 1})).A,
    spy_on(enum.StrEnum("Text", {"A": "a"})).A,
]
OPERANDS += [[OPERANDS[-3], OPERANDS[-2]], (OPERANDS[-1],)]
TRIPLES = [
    ("caf\xe9", "ascii", "noted"),
    (b"\xff", "ascii", "noted"),
    (re.compile("a"), Settings, "a"),
]
NUMPY = [np.exp, np.floor_divide, np.multiply, np.mean, np.float32, np.float16]
NUMPY += [
    getattr(np.float64, f"__{name}__") for name in ("mul", "truediv", "pow", "repr", "format")
]
CALLABLES = _native.tables()["pure"] + NUMPY


@contextlib.contextmanager
def other_state():
    digits = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(640)
    Settings.gain = 5
    torch.set_default_dtype(torch.float64)
    torch.set_flush_denormal(True)
    try:
        with np.errstate(all="raise"), np.printoptions(legacy="1.25"):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_default_dtype(torch.float32)
        Settings.gain = 2
        sys.set_int_max_str_digits(digits)


def text_of(result):
    if type(result) is int:
        return hex(result)
    if type(result) is float:
        return result.hex()
    return result if type(result) in (str, bytes, bool, torch.finfo) else type(result).__name__


def observe(function, operands, caught):
    operands = [copy.copy(each) if type(each) in (list, dict, set) else each for each in operands]
    LOG.clear()
    caught.clear()
    try:
        result = text_of(function(*operands))
    except Exception as error:
        result = type(error)
    # CPython also asks for the length of what it is about to iterate over, as a hint.
    return result, [each for each in LOG if each != "len" or "iter" not in LOG], len(caught)


def operands_for(function):
    name, owner = getattr(function, "__name__", ""), getattr(function, "__objclass__", object)
    # The result would not fit in memory.
    pool = [each for each in OPERANDS if each is not HUGE or not re.search("pow|shift|round", name)]
    firsts = [each for each in pool if issubclass(type(each), owner)]
    seconds = [each for each in pool if each is not HUGE]
    return [(), *zip(firsts), *itertools.product(firsts, seconds), *TRIPLES]


def impure_calls(function, caught):
    """One for each way of being so."""
    calls = operands_for(function)
    usual = [observe(function, operands, caught) for operands in calls]
    with other_state():
        changed = [observe(function, operands, caught) for operands in calls]
    found = {}
    for operands, before, after in zip(calls, usual, changed):
        if before[1] or before[2] or before != after:
            kinds = [type(each) for each in operands if type(each).__module__ != "builtins"]
            found[(*before[1], before[2], before != after, *map(id, kinds))] = operands
    return found.values()


def history(function, operands, caught):
    seen = [observe(function, operands, caught) for _ in range(2)]
    with other_state():
        return seen + [observe(function, operands, caught)]


@pytest.mark.parametrize("part", range(4))
def test_what_is_folded_is_pure(part):
    assert len(CALLABLES) > 500
    wrong, tried = [], 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for function in CALLABLES[part::4]:
            for operands in impure_calls(function, caught):
                firesteel.reset()
                compiled = firesteel.compile(lambda *operands: function(*operands))
                got, wanted = (history(side, operands, caught) for side in (compiled, function))
                tried += 1
                if got != wanted:
                    wrong.append(
                        (function, [type(each).__name__ for each in operands], got, wanted)
                    )
    assert tried > 100
    assert not wrong, "\n".join(str(each)[:300] for each in wrong[:40])


def test_a_pure_call_is_folded():
    class Mode(enum.StrEnum):
        FAST = "fast"

        def __str__(self):
            return "overridden"

    def f(x):
        text = "{:.2f} {}".format(1.5, "caf\xe9".encode("utf-8")) + Mode.FAST.upper()
        return x * len(text) * (Mode.FAST == "fast") * float(np.exp(np.float32(1) * 2))

    compiled = firesteel.compile(f, fullgraph=True)
    for _ in range(2):
        x = torch.randn(3)
        torch.testing.assert_close(compiled(x), f(x))
    stats = firesteel.stats(compiled)
    assert (stats.replays, stats.direct_calls) == (1, 0)


def test_an_operator_that_an_enum_gains_later_is_called():
    Level = enum.IntEnum("Level", {"LOW": 1})
    compiled = firesteel.compile(lambda x: x * (Level.LOW + 1))
    for _ in range(2):
        assert compiled(torch.ones(())) == 2
    assert firesteel.stats(compiled).replays == 1
    Level.__add__ = lambda self, other: 7
    assert compiled(torch.ones(())) == 7
