"""Random programs that write to their arguments, which alias differently from call to call."""

import collections
import random
import types

import firesteel
import pytest
import torch

# L, D, S and O stand for a list, a dict, a set and an object, K for a key and V for a value.
STATEMENTS = """
L.append(V) | L.extend(L[:2]) | L.insert(1, V) | L[0] = V | L[-1] = V | L[1:] = [V] | del L[0]
L.reverse() | L.clear() | L += [V] | L = [V, V] | L = L | L = L + L[:1] | L, L = L, L
D[K] = V | del D[K] | D.update(D) | D.setdefault(K, V) | D.clear() | D = dict(D) | D = D
D = {**D, K: V} | D = vars(O) | D = collections.OrderedDict(D) | D.move_to_end(K) | D.popitem()
S.add(K) | S.discard(K) | S.update(D) | S = S | S = S & S | S = {K, K} | S = set(D)
O.p = V | O.q = V | del O.p | O = O | O = types.SimpleNamespace(p=V) | O.p = L | O.q = D
out.append(V) | out.append(V) | out.append(V) | out.append(L) | out.append(list(D.items()))
out.append(list(S)) | out.append([v for v in L]) | n += 1 | n = len(L) | x = x + n | x.mul_(-1)
firesteel.graph_break() | it = iter(L) | it = (v for v in L) | it = enumerate(L)
"""
VALUES = """
1 | n | n * 2 | x | x + 1 | L[0] | L[-1] | L.pop() | len(L) | len(D) | len(S) | bool(L) | bool(D)
D[K] | D.get(K) | D.pop(K, 0) | K in D | K in S | O.p | getattr(O, "q", 0) | L is L | D is D
next(it, 0) | tuple(L) | int(x.sum()) | (n, K)
"""
CHOICES = {
    "L": ["a", "b"],
    "D": ["d", "e"],
    "S": ["s", "t"],
    "O": ["o", "u"],
    "K": ['"p"', '"q"', '"r"', "n % 2"],
    "V": [each.strip() for each in VALUES.strip().replace("\n", "|").split("|")],
}
TEMPLATES = [each.strip() for each in STATEMENTS.strip().replace("\n", "|").split("|")]


def expand(template, chooser):
    words = template.replace("OrderedDict", "@").replace("SimpleNamespace", "#")
    filled = "".join(
        expand(chooser.choice(CHOICES[c]), chooser) if c in CHOICES else c for c in words
    )
    return filled.replace("@", "OrderedDict").replace("#", "SimpleNamespace")


def make_program(chooser):
    lines = ["def f(a, b, d, e, s, t, o, u, x, n):", " out, it = [], iter(())"]
    for _ in range(12):
        header = chooser.choice(
            ["if True:"] * 4 + ["if x.sum() > 0:", "for _ in range(2):", "if a:"]
        )
        statement = expand(chooser.choice(TEMPLATES), chooser)
        lines += [" try:", f"  {header} {statement}", " except Exception as error:"]
        lines += ["  out.append(type(error))"]
    return "\n".join([*lines, " return out, a, b, d, e, s, t, o, u, x, n, list(it)[:9]"])


def make_arguments(seed):
    chooser = random.Random(seed)
    makers = [
        lambda: list(range(chooser.choice([1, 2]))),
        lambda: chooser.choice([dict, collections.OrderedDict])(p=1, r=2),
        lambda: {"p"},
        lambda: types.SimpleNamespace(p=3),
    ]
    arguments = []
    for make in makers:
        first = make()
        arguments += [first, first if chooser.random() < 0.4 else make()]
    return [*arguments, torch.tensor([chooser.choice([-1.0, 2.0])]), chooser.randrange(3)]


def check(seed):
    source = make_program(random.Random(seed))
    scope = {"collections": collections, "types": types, "firesteel": firesteel}
    exec(source, scope)
    compiled = firesteel.compile(scope["f"])
    for world in [*range(12), *range(12)]:
        sides = []
        for side in (compiled, scope["f"]):
            arguments = make_arguments(seed * 100 + world)
            sides.append(repr((side(*arguments), arguments)))
        assert sides[0] == sides[1], source
    assert firesteel.stats(compiled).replays >= 12, source


@pytest.mark.parametrize("seed", range(150))
def test_random_program(seed):
    check(seed)
