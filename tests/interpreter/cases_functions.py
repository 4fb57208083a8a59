"""Functions are bound, called and returned as in CPython."""

import asyncio
import functools

import torch


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(3), *args, **kwargs)


def case_argument_binding_whole(jit):
    """Positional-only, star and keyword-only arguments bind as in eager, in keyword order."""

    def inner(x, /, a=1, *rest, scale=2, **extra):
        extra["seen"] = True
        return x * a * scale + sum(rest), list(extra)

    @jit
    def f(x, *args, **kwargs):
        first, *middle, last = 0, *args, 9
        return inner(x, *args, **kwargs), first, middle, last, kwargs

    calls = [((), {}), ((2, 3, 4), {}), ((), {"a": 2, "scale": 3}), ((), {"scale": 2, "a": 3})]
    calls += [((2,), {"p": 1, "q": 2}), ((2,), {"q": 2, "p": 1}), ((), {})]
    for args, kwargs in calls:
        yield from thrice(f, *args, **kwargs)


def case_bad_calls_any(jit):
    """A call that does not fit the signature raises eager's own TypeError."""

    def scale(x, gain, *, shift):
        return x * gain + shift

    root, caller = jit(scale), jit(lambda x, *args, **kwargs: scale(x + 1, *args, **kwargs))
    calls = [((), {}), ((1,), {}), ((1, 2), {}), ((1,), {"gain": 1}), ((1,), {"other": 1})]
    for f in (root, caller):
        for args, kwargs in calls:
            yield from thrice(f, 2, shift=1)
            for _ in range(3):
                try:
                    yield f(torch.randn(3), *args, **kwargs)
                except TypeError as error:
                    yield error


def case_partial_and_wraps_whole(jit):
    """Decorators and partials are followed, also when a partial's keywords are edited."""

    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * 2

        return wrapper

    @doubled
    def affine(gain, x, shift=0):
        return x * gain + shift

    bound = functools.partial(affine, 3, shift=1)
    f = jit(lambda x: bound(x) + functools.partial(affine, 2)(x, shift=x))
    for shift in (1, 4, 1):
        bound.keywords["shift"] = shift
        yield from thrice(f)


def case_recursion_over_a_tree_whole(jit):
    """Recursion follows the structure of the present argument."""

    def walk(x, tree):
        if isinstance(tree, dict):
            return {key: walk(x, value) for key, value in tree.items()}
        if isinstance(tree, (list, tuple)):
            return type(tree)(walk(x + 1, item) for item in tree)
        return x * tree

    f = jit(walk)
    for tree in ([1, (2, 3)], [1, [2, 3]], {"a": [1], "b": {"c": 2}}, 4, [1, (2, 3)]):
        yield from thrice(f, tree)


def case_closures_returned_whole(jit):
    """Returned closures share the cells of their own call and bind loop variables late."""

    @jit
    def make(x):
        total = x * 2

        def add(y):
            nonlocal total
            total = total + y

        return add, lambda: total, [lambda: x * i for i in range(3)]  # noqa: B023

    made = list(thrice(make)) + list(thrice(make))
    for index, (add, _, _) in enumerate(made):
        add(index)
    for _, read, late in made:
        yield read(), [function() for function in late]


def case_async_function_any(jit):
    """Compiled coroutines start when awaited and interleave as in eager."""
    log = []

    @jit
    async def f(x, name):
        log.append(f"{name} starts")
        await asyncio.sleep(0)
        log.append(f"{name} ends")
        return x * len(log)

    async def both():
        pending = f(torch.randn(3), "a"), f(torch.randn(3), "b")
        log.append("made")
        return await asyncio.gather(*pending)

    for _ in range(4):
        yield asyncio.run(both()), log
        log.clear()
