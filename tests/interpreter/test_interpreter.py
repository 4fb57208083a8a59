"""The interpreter against CPython itself.

Each program is the body of `def f(a, b, log)`. It runs on several pairs of arguments, as plain
Python, recorded, replayed, and once more with a residual call before every line, so that its whole
state passes through a snapshot there. Results, errors, tracebacks and writes must be the same.
"""

import copy
import dis
import gc
import re
import traceback
from pathlib import Path

import firesteel
import pytest

SOURCE = (Path(__file__).parent / "data" / "programs.txt").read_text()
PREAMBLE, *BODIES = SOURCE.split("\n---\n")
ARGUMENTS = [
    (7, 2),
    (-3, 0),
    (2.5, True),
    ("ab", "b"),
    ([3, 1, 2], 1),
    ((1, 2), [4]),
    ({"x": 1, "y": 2}, "x"),
    ({1, 9, 17}, {9}),
    (None, (0, "k")),
]
# Code with these runs as ordinary Python. Only modules, classes and coroutines have most of them.
LEFT_TO_CPYTHON = {
    *"CHECK_EG_MATCH PREP_RERAISE_STAR GET_AITER GET_ANEXT GET_AWAITABLE END_ASYNC_FOR".split(),
    *"BEFORE_ASYNC_WITH ASYNC_GEN_WRAP PRINT_EXPR IMPORT_STAR SETUP_ANNOTATIONS".split(),
    *"LOAD_NAME STORE_NAME DELETE_NAME LOAD_CLASSDEREF LOAD_LOCALS CALL_INTRINSIC_2".split(),
    *"LOAD_FROM_DICT_OR_DEREF LOAD_FROM_DICT_OR_GLOBALS BUILD_TEMPLATE BUILD_INTERPOLATION".split(),
}
NEVER_EMITTED = {"CACHE", "RESERVED", "INTERPRETER_EXIT", "ENTER_EXECUTOR", "EXIT_INIT_CHECK"}


def define(body, cut=False):
    lines = []
    for line in body.splitlines():
        simple = cut and not re.match(r"\s*(@|.*:$|.*: |global|nonlocal|case |$)", line)
        lines.append("    " + (re.sub(r"^(\s*)", r"\1cut(); ", line) if simple else line))
    scope = {"__name__": "program", "cut": firesteel.graph_break}
    exec(compile("\n".join([PREAMBLE, "def f(a, b, log):", *lines]), "program", "exec"), scope)
    return scope["f"]


def describe(error):
    if error is None:
        return None
    lines = [(e.name, e.lineno) for e in traceback.extract_tb(error.__traceback__)]
    lines = [entry for entry in lines if entry[0] != "observe"]
    causes = describe(error.__cause__), describe(error.__context__), error.__suppress_context__
    return repr(error), lines, causes


def observe(function, arguments):
    arguments = [*copy.deepcopy(arguments), []]
    try:
        outcome = function(*arguments)
    except Exception as error:
        outcome = describe(error)
    return re.sub(r"0x\w+", "", repr((outcome, arguments)))


@pytest.fixture
def no_collections():
    """One that comes between two calls can cost a recording, which would be counted."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize("cut", [False, True], ids=["whole", "cut"])
@pytest.mark.parametrize("body", BODIES, ids=lambda body: body.splitlines()[0][:40])
def test_program(body, cut):
    compiled = firesteel.compile(define(body, cut))
    plain = define(body, cut)
    for arguments in ARGUMENTS:
        for _ in range(3):
            before = firesteel.stats(compiled).replays
            assert observe(compiled, arguments) == observe(plain, arguments), arguments
        assert firesteel.stats(compiled).replays == before + 1 or "class " in body
    assert firesteel.stats(compiled).fallbacks == 0


def opcodes_of(code):
    names = {instruction.opname for instruction in dis.get_instructions(code)}
    return names.union(*(opcodes_of(each) for each in code.co_consts if hasattr(each, "co_code")))


def test_the_programs_cover_every_opcode():
    covered = set().union(*(opcodes_of(define(body).__code__) for body in BODIES))
    real = {name for name, code in dis.opmap.items() if code < 256 and "INSTRUMENTED" not in name}
    assert real - covered - LEFT_TO_CPYTHON - NEVER_EMITTED == set()
