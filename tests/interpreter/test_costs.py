"""Work that CPython does sooner than guards could is left to it. The benchmarks have the times."""

import warnings

import firesteel
import pytest
import torch
from replaying import description

SIZE = 5000
BULK = {
    "in": lambda numbers, table: 7 in numbers,
    "sum": lambda numbers, table: sum(numbers) / max(numbers),
    "slice": lambda numbers, table: numbers[1:] + [0],
    "display": lambda numbers, table: ([*numbers, 1], {**table, "extra": 1}),
    "copy": lambda numbers, table: (dict(table), table.copy(), list(table.values())),
    "sorted": lambda numbers, table: sorted(numbers, reverse=True)[3],
    "tensor": lambda numbers, table: torch.tensor(numbers).sum().item(),
    "write": lambda numbers, table: numbers.__setitem__(3, numbers[4]) or numbers[:5],
    "equal": lambda numbers, table: numbers == list(table.values()),
}


@pytest.mark.parametrize("name", BULK)
def test_no_element_of_large_data_is_guarded(name):
    compiled = firesteel.compile(BULK[name], fullgraph=True)
    for _ in range(4):
        numbers = torch.randint(1, 100, (SIZE,)).tolist()
        table = dict(zip(map(str, range(SIZE)), numbers))
        assert compiled(numbers[:], table) == BULK[name](numbers[:], table)
    assert firesteel.stats(compiled).replays > 0
    assert all(len(each.guards) < 100 for each in firesteel.explain(compiled).segments)


def scramble(total):
    for i in range(2000):
        total = (total * 31 + i) % 1009
    return total


def test_a_helper_that_python_runs_sooner_is_left_to_it():
    def f(x, seed):
        return x.sin() * scramble(seed)

    compiled = firesteel.compile(f)
    for seed in range(6):
        x = torch.randn(3)
        torch.testing.assert_close(compiled(x, seed), f(x, seed))
    assert firesteel.stats(compiled).replays > 0 and "loop" in description(compiled)
    assert "scramble is quicker as ordinary Python" in str(firesteel.explain(compiled))


def test_so_is_the_rest_of_a_function():
    def f(x):
        total = int(x.sum() * 100)
        for i in range(2000):
            total = (total * 31 + i) % 1009
        return x + total

    compiled = firesteel.compile(f)
    for _ in range(6):
        x = torch.randn(3)
        torch.testing.assert_close(compiled(x), f(x))
    assert firesteel.stats(compiled).replays > 0
    assert "the rest of" in str(firesteel.explain(compiled))


def test_branches_that_leave_a_mark_join_again():
    def f(x):
        taken = ""
        for i in range(30):
            taken += "a" if x[i] > 0 else "b"
        return taken

    compiled = firesteel.compile(f)
    for _ in range(100):
        x = torch.randn(30)
        assert compiled(x) == f(x)
    assert firesteel.stats(compiled).replays > 50


def test_a_function_that_is_compiled_anew_goes_on_with_its_trace():
    for step in range(5):
        compiled, x = firesteel.compile(lambda x: x.sin() * 2), torch.randn(3)
        torch.testing.assert_close(compiled(x), x.sin() * 2)
        assert firesteel.stats(compiled).replays == (step >= 2)


def test_a_range_of_changing_length_is_named_in_plain_words():
    def f(x, n):
        for _ in range(n):
            pass
        return x + n

    compiled = firesteel.compile(f)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(300):
            assert compiled(torch.zeros(()), n) == n
    (warning,) = caught
    assert f":{f.__code__.co_firstlineno + 1}: " in str(warning.message)
    assert "different numbers of times" in str(warning.message)
    assert "Compile the body of the loop" in firesteel.stats(compiled).last_fallback


def test_a_short_loop_on_numbers_does_not_cost_the_model_that_follows():
    def f(x, total):
        for i in range(150):
            total = (total * 31 + i) % 1009
        return (x * x.sum().item() + total).sin()

    compiled = firesteel.compile(f)
    for seed in range(6):
        x = torch.randn(3)
        torch.testing.assert_close(compiled(x, seed), f(x, seed), atol=1e-3, rtol=0)
    stats = firesteel.stats(compiled)
    assert (stats.fallbacks, stats.residual_calls) == (0, 0) and stats.replays >= 3
