"""Generated Python programs: control flow, exceptions, generators, containers, and state that
changes between calls."""

import re

import firesteel
import pytest
from hypothesis import given, note

from tests.interpreter.test_interpreter import PREAMBLE, describe
from tests.programs.choices import Choices, alternatives, seeded, statement, statements

# V stands for a variable, A for an atom and E for an expression.
VARIABLES = ["x", "y", "a", "b"]
ATOMS = [*VARIABLES, "1", "0", "'k'", "None", "2.5", "items", "table", "box", "box.v", "G", "cell"]
EXPRESSIONS = alternatives("""
A | A | A + A | A - A | A * 2 | A // A | A < A | A == A | A is None | not A | A and A | A or A
A if A else A | [A, A] | (A, A) | {'k': A} | {A} | A[A] | A[1:] | A in A | len(A) | bool(A)
str(A)[:9] | f"{A}"[:9] | type(A) | items.pop() | items[-1] | table.get(A) | table.pop(A, A)
table.setdefault(A, A) | list(table) | len(items) | [v for v in A if v] | {v: A for v in A}
sum(v for v in A) | sorted(A) | max(A, A) | list(zip(A, A)) | (v for v in [A, A]) | iter([A, A])
next(A) | next(A, A) | list(A) | numbers(log) | A.send(A) | A.close() | A.throw(KeyError(A))
Box(A) | A.v | getattr(A, 'w', A) | box.double | Point(A, A) | isinstance(A, int) | every(A, *A)
every(A, k=A) | strict(A, A, **table) | (lambda: A)() | (lambda v=A: [v, x]) | A() | helper(A)
helper(A) | sys.exception() | native(A) | (x := A)
""")
SIMPLE = alternatives("""
V = E | V = E | V = E | log.append(E) | log.append(E) | items.append(E) | table[A] = E
del table[A] | box.v = E | box.w = E | del box.w | G = E | cell = E | V += A | V, V = E | V, *V = E
items[0] = E | items.clear() | del V | Box.kind = E | assert E | raise KeyError(A)
raise Failure(A) from None | raise | return E | cut() | break | continue
""")
# Each opens a block. What follows it closes the block, or opens the next one.
BLOCKS = [
    ("if E:", []),
    ("if E:", ["else:"]),
    ("for V, _ in zip(E, range(3)):", []),
    ("for V in (A, A):", ["else:"]),
    ("for V in numbers(log):", []),
    ("try:", ["except Exception as error:"]),
    ("try:", ["except (KeyError, TypeError):", "else:", "finally:"]),
    ("try:", ["finally:"]),
    ("with Manager(log, A):", []),
    ("with contextlib.suppress(Exception):", []),
]
VALUES = [
    "1",
    "0",
    "2",
    "'k'",
    "None",
    "[1, 2]",
    "(3, 4)",
    "2.5",
    "{'k': 1}",
    "items",
    "box",
    "True",
]
CHANGES = alternatives("""
pass | pass | pass | G = W | items.append(W) | items.clear() | table['k'] = W | table.clear()
box.v = W | box.w = W | Box.double = W | helper.__defaults__ = (W,) | box = Box(W) | items = [W]
Box.__bool__ = lambda self: False
""")
START = compile(
    PREAMBLE
    + """
items, table, box = [1, 2], {"k": 3}, Box(4)
def get_item(self, i):
    # A class such as `list` has an item for every index, so a loop would never end.
    if i == 9: raise IndexError
    return self.v[i]
Box.__getitem__ = get_item
def helper(v, step=1):
    if v == step: raise KeyError(v)
    return [v, step]
def native(v):
    cut()
    items.append(len(items))
    return v
""",
    "preamble",
    "exec",
)


def fill(template, choices):
    template = re.sub(r"\bE\b", lambda _: f"({choices.pick(EXPRESSIONS)})", template)
    # A bare number could not be followed by a dot.
    atom = lambda: re.sub(r"^[\d.]+$", r"(\g<0>)", choices.pick(ATOMS))
    return re.sub(
        r"\b[AV]\b", lambda m: atom() if m[0] == "A" else choices.pick(VARIABLES), template
    )


def write_program(data):
    lines, open_blocks = [], []
    add = lambda line: lines.append("    " * (2 + len(open_blocks)) + line)

    def close():
        add("pass")
        in_loop, rest = open_blocks.pop()
        if rest:
            add(rest[0])
            open_blocks.append((False, rest[1:]))

    for choices in map(Choices, data):
        action = choices.pick(["simple", "simple", "guarded", "guarded", "open", "close"])
        if action == "close" and open_blocks:
            close()
        if action == "open" and len(open_blocks) < 4:
            head, rest = choices.pick(BLOCKS)
            add(fill(head, choices))
            open_blocks.append((head.startswith("for"), rest))
            continue
        line = fill(choices.pick(SIMPLE), choices)
        if line in ("break", "continue") and not any(in_loop for in_loop, _ in open_blocks):
            continue
        # Most statements raise for some values, and the program should often get past them.
        for each in (
            [line]
            if action == "simple"
            else [f"try: {line}", "except Exception as e: log.append(type(e))"]
        ):
            add(each)
    while open_blocks:
        close()
    head = "def make(cell):\n    def f(a, b, log):\n        global G; nonlocal cell; x, y = 1, [2]"
    return "\n".join([head, *lines, "        return x, y, cell", "    return f", "f = make(5)"])


def history(code, calls, wrap):
    scope = {"__name__": "program", "cut": firesteel.graph_break}
    exec(START, scope)
    exec(code, scope)
    function, seen = wrap(scope["f"]), []
    for change, arguments in calls:
        exec(change, scope)
        log = []
        seen.append(observe(function, (*eval(arguments, scope), log), scope))
    return function, seen


def observe(function, arguments, scope):
    try:
        outcome = function(*arguments)
    except (RecursionError, UnboundLocalError) as error:
        # The depth is a known difference, and CPython 3.11 may name the line before.
        outcome = type(error)
    except Exception as error:
        outcome = error
    state = [scope.get(name) for name in ("G", "items", "table")]
    try:
        outcome = describe(outcome) if isinstance(outcome, Exception) else outcome
        text = repr((outcome, arguments, state, vars(scope["box"]), scope["Box"].kind))
    except RecursionError:
        return "a box holds itself"
    return re.sub(r"0x\w+", "", text)


def assert_like_cpython(source, calls):
    code = compile(source, "program", "exec")
    compiled, seen = history(code, calls, firesteel.compile)
    assert seen == history(code, calls, lambda function: function)[1]
    stats = firesteel.stats(compiled)
    assert stats.fallbacks == 0 or stats.last_fallback.endswith("a container that keeps growing")
    return stats


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore:.*nested too deeply")
def test_generated():
    replays = []

    @seeded
    @given(statement, statements)
    def check(head, data):
        choices = Choices(head)
        value = lambda _=None: choices.pick(VALUES)
        first, second = (f"{value()}, {value()}" for _ in range(2))
        change = lambda: re.sub(r"\bW\b", value, choices.pick(CHANGES))
        calls = [
            *[("pass", first)] * 2,
            (change(), first),
            ("pass", second),
            (change(), second),
            ("pass", second),
        ]
        note(f"{calls}\n{(source := write_program(data))}")
        replays.append(assert_like_cpython(source, calls).replays)

    check()
    print(f"{len(replays)} programs, {sum(replays)} replays")
    assert sum(replays) > 2 * len(replays)
