"""Built-ins, iterators and generators behave as CPython's do."""

import heapq
import itertools
import math
import operator
import sys
import tracemalloc

import torch
from cases.calling import thrice


def skipping_errors(iterator):
    items = []
    for _ in range(6):
        try:
            items.append(next(iterator, "end"))
        except ValueError:
            items.append("error")
    return items


class Flaky:
    """Gives 0, raises, and then gives 2 and 3."""

    def __init__(self):
        self.position = -1

    def __iter__(self):
        return self

    def __next__(self):
        self.position += 1
        if self.position == 1:
            raise ValueError("bad item")
        if self.position > 3:
            raise StopIteration
        return self.position


def outcome_of(function, *args):
    """The result, or the name of the error."""
    try:
        return function(*args)
    except (Exception, KeyboardInterrupt) as error:
        return type(error).__name__


def outcomes(function):
    for _ in range(3):
        try:
            yield function(torch.ones(2))
        except Exception as error:
            yield type(error).__name__


def case_enumerate_after_an_error_whole(jit):
    """An item that raises takes no index."""
    yield from thrice(jit(lambda x: (x + 1, skipping_errors(enumerate(Flaky())))))


def case_chain_after_an_error_whole(jit):
    """A chain goes on after one of its sources has raised."""
    yield from thrice(jit(lambda x: (x + 1, skipping_errors(itertools.chain(Flaky(), [7])))))


def case_stop_iteration_value_through_map_whole(jit):
    """The value that a generator returns passes through `map` to `yield from`."""

    def source():
        yield 1
        return "done"

    def outer():
        yield (yield from map(abs, source()))

    yield from thrice(jit(lambda x: (x + 1, list(outer()))))


def case_sorted_objects_with_nan_whole(jit):
    """A sort makes CPython's comparisons, which shows where NaN leaves the order partial."""

    class Score:
        def __init__(self, value):
            self.value = value

        def __lt__(self, other):
            return self.value < other.value

    scores = [Score(value) for value in (3.0, math.nan, 1.0, 2.0, math.nan, 0.0)]
    yield from thrice(jit(lambda x: (x + 1, [score.value for score in sorted(scores)])))


def case_sorted_tensors_with_nan_whole(jit):
    """Losses, of which one is NaN, are sorted."""
    f = jit(lambda x: torch.stack(sorted(x.unbind())))
    for _ in range(3):
        yield f(torch.tensor([2.0, 3.0, math.nan, 1.0, 4.0]))


def case_function_context_has_metadata_whole(jit):
    """The context of a custom function has `metadata`, also where no gradient is needed."""

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.metadata["size"] = x.numel()
            return x * 2

    yield from thrice(jit(lambda x: Double.apply(x) + 1))


def case_set_add_nan_whole(jit):
    """NaN can be added to a set."""

    @jit
    def f(x):
        seen = set()
        for value in (1.0, math.nan, math.nan):
            seen.add(value)
        return x * len(seen)

    yield from thrice(f)


def case_throw_into_an_outside_generator_whole(jit):
    """An error can be thrown into a generator that was made outside."""

    def counter():
        count = 0
        while True:
            try:
                yield count
            except KeyError:
                count += 1

    source = counter()
    next(source)
    f = jit(lambda x: x * source.throw(KeyError("again")))
    yield from thrice(f)
    yield from thrice(f)


def case_throw_into_an_inside_generator_whole(jit):
    def counter():
        count = 0
        while True:
            try:
                yield count
            except KeyError:
                count += 1

    @jit
    def f(x):
        source = counter()
        next(source)
        return x * source.throw(KeyError("again"))

    yield from thrice(f)


def case_first_permutation_takes_little_memory(jit):
    """Permutations are made one at a time. All those of twelve items would not fit in memory."""
    f = jit(lambda x: x + next(itertools.permutations(range(8)))[1])
    jit(lambda x: x + 1)(torch.ones(1))  # So that what any first call loads is not counted.
    tracemalloc.start()
    results = list(thrice(f))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    yield results, peak < 2 << 20


def case_islice_refuses_a_stop_beyond_maxsize_any(jit):
    yield from thrice(jit(lambda x: (x + 1, list(itertools.islice([1, 2], sys.maxsize + 1)))))


def case_keys_renamed_in_a_loop_over_the_dict_any(jit):
    """Stripping a prefix from the keys of a checkpoint misses none."""

    @jit
    def f(state):
        for key in state:
            state[key.removeprefix("module.")] = state.pop(key)
        return sorted(state)

    for _ in range(3):
        yield outcome_of(f, {f"module.{name}": torch.ones(1) for name in "abc"})


def case_itertools_repeat_keeps_its_class_any(jit):
    @jit
    def f(x):
        gains = itertools.repeat(2)
        return x * (next(gains) if isinstance(gains, itertools.repeat) else 0)

    for _ in range(3):
        yield f(torch.ones(2))


def case_callable_that_calls_itself_without_end_any(jit):
    class Endless:
        pass

    Endless.__call__ = Endless()
    yield from outcomes(jit(lambda x: Endless()(x)))


def case_throw_of_a_class_that_makes_no_exception_any(jit):
    class Odd(Exception):
        def __new__(cls):
            return cls

    def counter():
        while True:
            yield 1

    yield from outcomes(jit(lambda x: x + counter().throw(Odd)))


def case_descriptor_that_only_sets_any(jit):
    class Checked:
        def __set__(self, holder, value):
            holder.__dict__["gain"] = abs(value)

    holder = type("Meta", (type,), {})
    Gains = holder("Gains", (), {"gain": 3})
    holder.gain = Checked()
    yield from outcomes(jit(lambda x: x * Gains.gain))


def case_iterators_built_in_the_middle_of_a_step(jit):
    class H:
        pass

    def src():
        for i in range(3):
            print(i)
            yield i

    @jit
    def f(x, h):
        h.it = itertools.cycle(src())
        h.e = enumerate(src())
        h.c = itertools.chain(src(), src())
        h.a = itertools.accumulate(src(), lambda a, b: print(a) or a + b)
        return next(h.it), next(h.it), next(h.e), next(h.c), next(h.a), next(h.a)

    for _ in range(3):
        h = H()
        yield f(0, h)
        yield [list(itertools.islice(v, 7)) for v in vars(h).values()]


def case_iterators_escape_in_their_state(jit):
    @jit
    def f(x):
        a, b = itertools.repeat(2, 5), itertools.count(3, 2)
        next(a)
        next(b)
        p = itertools.product("ab", [1, 2])
        next(p)
        c = itertools.combinations(range(5), 3)
        [next(c) for _ in range(7)]
        m = itertools.permutations(range(4), 2)
        return (
            a,
            b,
            p,
            c,
            m,
            [next(m) for _ in range(5)],
            list(itertools.permutations("abc")),
            list(itertools.combinations("ab", 3)),
            list(itertools.product()),
        )

    for _ in range(3):
        r = f(0)
        yield repr(r[0]), repr(r[1]), [list(v) for v in r[2:]], operator.length_hint(r[0])


def case_sorts_by_tensors_and_by_keys(jit):
    @jit
    def f(x):
        pairs = [(x[i], i) for i in range(3)]
        pairs.sort(reverse=True)
        return (
            pairs,
            sorted(range(3), key=lambda i: x[i]),
            sorted(["b", "a"], key=len),
            max(x.unbind()),
            heapq.nsmallest(2, [3, 1, 2]),
            sorted(x.tolist(), key=abs, reverse=True),
        )

    for _ in range(12):
        yield f(torch.randn(3))


def case_operators_that_decline_or_overflow_any(jit):
    for f in (
        lambda x: 2 @ x,
        lambda x: x & 1.5,
        lambda x: x + 10**30,
        lambda x: x << 2.0,
        lambda x: x == 10**30,
        lambda x: x.long() | 2.5,
        lambda x: x**10**30,
        lambda x: x // 10**40,
        lambda x: operator.imatmul(x, 2),
        lambda x: x + "a",
        lambda x: x < 10**30,
    ):
        yield from thrice(jit(f))


def case_many_named_modules_are_sorted_whole(jit):
    layers = {f"layer {i * 7 % 60}": torch.nn.Identity() for i in range(60)}
    yield from thrice(jit(lambda x: (x + 1, [name for name, _ in sorted(layers.items())])))


def case_generator_from_outside_is_closed_at_its_end_whole(jit):
    f = jit(lambda x, source: (x + 1, list(source)))
    for _ in range(3):
        source = (i for i in (1, 2))
        yield f(torch.randn(3), source), source.gi_frame is None


def case_generator_argument(jit):
    f = jit(lambda x, g: x * sum(g) + next(g, 0))
    for n in (2, 3, 2):
        for _ in range(3):
            yield f(torch.randn(2), (i for i in range(n)))
