"""What firesteel takes for granted of CPython's internals. docs/architecture.md lists it."""

import functools
import sys
import types

import firesteel
import pytest


class Base:
    inherited = 1


def set_often(holder, value):
    for _ in range(200):  # CPython specialises the store.
        holder.value = value


CHANGES = {
    "attribute": lambda h: setattr(h, "value", 2),
    "specialised store": lambda h: set_often(h, 2),
    "through vars": lambda h: vars(h).__setitem__("value", 2),
    "update": lambda h: vars(h).update(value=2),
    "deleted": lambda h: delattr(h, "value"),
    "popped": lambda h: vars(h).pop("value"),
    "cleared": lambda h: vars(h).clear(),
    "shadowing": lambda h: setattr(h, "inherited", 2),
    "default": lambda h: vars(h).setdefault("inherited", 2),
    "new dict": lambda h: setattr(h, "__dict__", {"value": 2}),
    "class attribute": lambda h: setattr(type(h), "inherited", 2),
    "property": lambda h: setattr(type(h), "value", property(lambda _: 2)),
    "bases": lambda h: setattr(type(h), "__bases__", (type("Other", (), {"inherited": 2}),)),
    "class": lambda h: setattr(h, "__class__", type("Other", (Base,), {"inherited": 2})),
}


@pytest.mark.parametrize("name", CHANGES)
def test_every_change_breaks_the_stamp(name):
    holder = type("Holder", (Base,), {})()
    set_often(holder, 1)
    f = lambda: (getattr(holder, "value", None), holder.inherited)
    compiled = firesteel.compile(f, fullgraph=True)
    assert [compiled() for _ in range(4)] == [(1, 1)] * 4 and firesteel.stats(compiled).replays == 3
    CHANGES[name](holder)
    assert compiled() == f() != (1, 1)


def test_a_new_dict_at_an_old_address():
    compiled = firesteel.compile(lambda table: table["key"], fullgraph=True)
    addresses = set()
    for value in [None] * 3 + [True, False] * 3:
        table = {"key": value}
        addresses.add(id(table))
        assert compiled(table) is value
        del table
    assert len(addresses) < 9 or sys.flags.dev_mode or "asan" in open("/proc/self/maps").read()


@pytest.mark.parametrize("options", [{}, {"maxsize": None}, {"typed": True}])
def test_the_struct_of_lru_cache(options):
    cached = functools.lru_cache(**options)(lambda *arguments, **keywords: [arguments, keywords])
    f = lambda: (cached(1), cached("a"), cached(1.0), cached(1, 2, k=3), cached())
    wanted, compiled = f(), firesteel.compile(f)
    for _ in range(2):
        assert all(a is b for a, b in zip(compiled(), wanted))
    assert firesteel.stats(compiled)[:4] == (1, 1, 0, 0)


def test_built_functions_and_instances_are_whole():
    class Point:
        def __init__(self, x):
            self.x = x

    def f(x):
        def made(a: int = x, *, b=2) -> str:
            return a, b, x

        return made, Point(x)

    compiled = firesteel.compile(f, fullgraph=True)
    compiled(1)
    made, point = compiled(1)
    assert firesteel.stats(compiled).replays == 1
    assert made() == (1, 2, 1) and made.__annotations__ == {"a": int, "return": str}
    assert point.x == 1 and vars(point) == {"x": 1}


def test_linked_frames_are_real_ones():
    @firesteel.disable
    def look():
        frame = sys._getframe(1)
        return frame, frame.f_lineno - frame.f_code.co_firstlineno, dict(frame.f_locals)

    def f(x):
        return look()

    compiled = firesteel.compile(f)
    for _ in range(2):
        frame, line, variables = compiled(5)
        assert isinstance(frame, types.FrameType) and frame.f_code is f.__code__
        assert (line, variables["x"], frame.f_back) == (1, 5, sys._getframe())
