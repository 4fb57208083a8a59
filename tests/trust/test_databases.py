"""A seeded sample of torch's databases. `make test-long` runs them whole."""

import random

import pytest
from trust import databases

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", random.Random(0).sample(sorted(databases.ENTRIES), 100))
def test_entry(name):
    chance = random.Random(name)
    counts, mismatches = databases.check(name, lambda: chance.random() < 0.2)
    assert not mismatches
    if not counts:
        pytest.skip("no sample was drawn that runs on the CPU")
    assert counts["never replayed"] < counts.total()


def test_a_mismatch_would_show(monkeypatch):
    compile = databases.firesteel.compile
    monkeypatch.setattr(databases.firesteel, "compile", lambda f: compile(lambda *a: f(*a) * 1.01))
    assert databases.check("op:sin")[1]
