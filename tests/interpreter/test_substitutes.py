"""Compares each substitute for a built-in with CPython, on awkward operands.

Sources raise, stop early or start again; items change their container or compare partially. An
iterator is advanced a little inside the call, and the rest of the way once it has escaped.
"""

import collections
import itertools
import math
import os
import random
import re
import types
import warnings

import firesteel
import pytest
from firesteel import _native
from replaying import assert_replays

CALLS_PER_SUBSTITUTE = int(os.environ.get("FIRESTEEL_TEST_PROGRAMS", 1000)) // 25


class Source:
    """Gives its steps in turn, and raises those that are errors."""

    def __init__(self, log, *steps):
        self.log, self.steps, self.position = log, steps, 0

    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        if self.position >= len(self.steps):
            raise StopIteration("done")
        step = self.steps[self.position]
        self.position += 1
        self.log.append(("next", self.position))
        if step is ValueError or step is StopIteration:
            raise step("from the source")
        return step

    def __repr__(self):
        return f"Source({self.position})"


class Indexed:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return [4, 5, 6][index]

    def __repr__(self):
        return "Indexed()"


class Score:
    """With a victim, comparing it shortens that list."""

    def __init__(self, log, value, victim=None):
        self.log, self.value, self.victim = log, value, victim

    def _compare(self, name, other):
        other = other.value if isinstance(other, Score) else 1
        self.log.append((name, self.value, other))
        if self.victim:
            self.victim.pop()
        return other

    def __lt__(self, other):
        return self.value < self._compare("lt", other)

    def __eq__(self, other):
        return self.value == self._compare("eq", other)

    def __repr__(self):
        return f"Score({self.value})"


def shrinking(log):
    items = []
    items += [Score(log, value, items) for value in (3, 2, 1, 0)]
    return items


def generator(log):
    try:
        yield 2
        firesteel.graph_break()
        yield 1
        yield 3
    finally:
        log.append("closed")
    return "result"


def callback(log, error=None):
    def function(*arguments):
        log.append(("call", len(arguments)))
        if error is not None and log.count(("call", len(arguments))) == 2:
            raise error("from the function")
        return len(log) % 3

    return function


OPERANDS = [
    lambda log: 2,
    lambda log: 0,
    lambda log: None,
    lambda log: math.nan,
    lambda log: "ab",
    lambda log: [3, 1, 2],
    lambda log: (1, 2),
    lambda log: [(1, 2), (3, 4)],
    lambda log: {1: 2, 3: 4},
    lambda log: collections.OrderedDict(a=1, b=2),
    lambda log: collections.defaultdict(list, a=[1]),
    lambda log: collections.deque([1, 2], 2),
    lambda log: {1, 2},
    lambda log: range(4),
    lambda log: slice(1, None),
    lambda log: [Score(log, value) for value in (3, math.nan, 1, 2, math.nan, 0)],
    lambda log: (Score(log, 1), Score(log, 2)),
    lambda log: Score(log, 1),
    shrinking,
    lambda log: Source(log, 1, ValueError, 2, 3, 4),
    lambda log: Source(log, 1, 2, StopIteration, 3, 4),
    lambda log: Source(log, (1, 2), (3, 4), ValueError, (5, 6)),
    lambda log: Source(log),
    lambda log: Indexed(),
    generator,
    callback,
    lambda log: callback(log, ValueError),
    lambda log: callback(log, StopIteration),
]
# Their results are addresses, or belong to their caller or to torch.
UNCOMPARABLE = set(
    "id hash globals vars super __build_class__ __import__ exchange_overrides".split()
)
SUBSTITUTES = sorted(
    (
        each
        for each in _native.tables()["substitutes"]
        if callable(each)
        and getattr(each, "__name__", "") not in UNCOMPARABLE
        and "torch" not in f"{each!r} {getattr(each, '__module__', '')}"
    ),
    key=lambda each: re.sub("0x[0-9a-f]+", "", repr(each)),
)


def advance(result, times):
    seen = []
    for _ in range(times if hasattr(result, "__next__") else 0):
        try:
            seen.append(next(result))
        except Exception as error:
            seen.append((type(error), error.args))
    return seen


def program(function, makers, given, keyword, steps, log):
    operands = given if given is not None else [make(log) for make in makers]
    try:
        if keyword:
            result = function(*operands[:-1], key=operands[-1])
        else:
            result = function(*operands)
    except Exception as error:
        return None, [type(error), str(error)], operands
    # This builds it at the first real call, which may come in the middle of a step.
    if steps % 2:
        log.append([result])
    return result, advance(result, steps), operands


def observe(run, function, makers, is_inside, keyword, steps):
    log = []
    given = None if is_inside else [make(log) for make in makers]
    result, inside, operands = run(function, makers, given, keyword, steps, log)
    outside = advance(result, 5)
    shown = type(result) if hasattr(result, "__next__") else result
    # Addresses decide the order of a set.
    shown, *operands = (
        sorted(map(repr, each)) if type(each) in (set, frozenset) else each
        for each in (shown, *operands)
    )
    events = [each for each in log if type(each) is not list]
    return re.sub("0x[0-9a-f]+", "", repr((shown, inside, outside, operands, events)))


def calls_of(function):
    """Mostly those that CPython accepts."""
    draw = random.Random(SUBSTITUTES.index(function))
    owner = getattr(function, "__objclass__", object)
    firsts = [make for make in OPERANDS if isinstance(make([]), owner)] or OPERANDS
    calls = [((), False), *((makers, False) for makers in zip(firsts))]
    calls += itertools.product(itertools.product(firsts, OPERANDS), (False, True))
    calls += [((draw.choice(firsts), *draw.choices(OPERANDS, k=2)), False) for _ in range(200)]
    draw.shuffle(calls)
    refusals = 0
    for makers, keyword in calls:
        is_refused = program(function, makers, None, keyword, 0, [])[1][:1] == [TypeError]
        refusals += is_refused
        if not is_refused or refusals <= CALLS_PER_SUBSTITUTE // 8:
            yield makers, draw.random() < 0.5, keyword, draw.randrange(5)


@pytest.mark.parametrize("part", range(4))
def test_each_substitute_is_cpythons(part):
    assert (
        len(SUBSTITUTES) > 300
        and itertools.islice in SUBSTITUTES
        and types.GeneratorType.send in SUBSTITUTES
    )
    wrong, replays = [], 0
    warnings.simplefilter("ignore")
    for function in SUBSTITUTES[part::4]:
        for call in itertools.islice(calls_of(function), CALLS_PER_SUBSTITUTE):
            firesteel.reset()
            compiled = firesteel.compile(program)
            wanted = observe(program, function, *call)
            for _ in range(2):
                if (got := observe(compiled, function, *call)) != wanted:
                    wrong.append(f"{function} {call[1:]}\n  got    {got}\n  wanted {wanted}")
                    break
            replays += firesteel.stats(compiled).replays
    assert not wrong, f"{len(wrong)} differ:\n" + "\n".join(wrong[:30])
    assert replays > 1000


def test_an_empty_dict_pops_an_unhashable_key():
    assert_replays(lambda: {}.pop([], 1), list, fullgraph=False)
