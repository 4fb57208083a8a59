"""Programs far past the limits, and a large one within them, under a cap on memory and time."""

import contextlib
import os
import resource
import signal
import warnings

import firesteel
import pytest
import torch
from torch import nn

MOST_BYTES, MOST_SECONDS = 2 << 30, 240


@pytest.fixture(autouse=True)
def capped():
    def out_of_time(*_):
        raise TimeoutError

    with open("/proc/self/statm") as pages:
        data = int(pages.read().split()[5]) * os.sysconf("SC_PAGE_SIZE")
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_DATA),
        signal.signal(signal.SIGALRM, out_of_time),
    )
    resource.setrlimit(resource.RLIMIT_DATA, (data + MOST_BYTES, limits[1]))
    signal.alarm(MOST_SECONDS)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)
    resource.setrlimit(resource.RLIMIT_DATA, limits)


@contextlib.contextmanager
def warns(*reasons):
    """Exactly one warning for each reason."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(each.message) for each in caught]
    assert len(messages) == len(reasons) and all(map(str.__contains__, messages, reasons)), messages
    assert all(message.startswith(f"{__file__}:") for message in messages)


def test_a_million_trips_of_numbers():
    def f(x):
        total = 0
        for index in range(1_000_000):
            total += index % 7
        return x + total

    compiled = firesteel.compile(f)
    with warns("runs for too long"):
        for value in (0, 1, 2):
            assert compiled(torch.tensor(value)) == f(torch.tensor(value))


@pytest.mark.parametrize("has_branch", [False, True])
def test_a_million_trips_of_tensors(has_branch):
    def f(x):
        for _ in range(1_000_000):
            x = x if has_branch and not x else x + 1
        return x

    with warns():
        assert firesteel.compile(f)(torch.tensor(1)) == 1_000_001


class Squares:
    def __getitem__(self, index):
        return range(120_000)[index] ** 2


def chained(items):
    chain = None
    for item in items:
        chain = [item, chain]
        yield chain[0]


@pytest.mark.parametrize(
    "f",
    [lambda items: list(zip(items, items)), lambda items: sum(abs(x) for x in chained(items))],
    ids=["built-in", "generator"],
)
def test_data_that_grows_in_a_frame_that_cpython_cannot_finish(f):
    compiled = firesteel.compile(f)
    with warns("stops compiling"):
        assert compiled(Squares()) == f(Squares())


def test_deep_recursion():
    def f(x, depth):
        return x if depth == 0 else f(x + 1, depth - 1)

    compiled = firesteel.compile(f)
    with warns("nested too deeply"):
        for value in (0, 1, 2):
            assert compiled(torch.tensor(value), 700) == 700 + value
        with pytest.raises(RecursionError):
            compiled(torch.tensor(0), -1)
    assert firesteel.stats(compiled).replays == 2


def test_endless_recursion_through_the_compiled_function():
    @firesteel.compile
    def f(x):
        return f(x + 1)

    with warns("nested too deeply"), pytest.raises(RecursionError):
        f(torch.tensor(0))


def test_a_list_of_100_000_tensors():
    tensors = [torch.tensor(1) for _ in range(100_000)]
    stacked, summed = (
        firesteel.compile(lambda xs: torch.stack(xs).sum()),
        firesteel.compile(lambda xs: sum(x * 2 for x in xs)),
    )
    with warns("runs for too long"):
        for total in (100_000, 100_001, 100_002):
            assert stacked(tensors) == total and summed(tensors) == 2 * total
            tensors[total % 1000] += 1
    assert firesteel.stats(stacked).replays == 2


def test_an_argument_that_holds_itself():
    def f(items, table):
        made = [items[0] * 2, table]
        made.append(made)
        with pytest.raises(TypeError):
            torch.stack(items)
        return items[1][1][0] + table["self"]["self"]["x"], made, items == items, len(str(table))

    compiled = firesteel.compile(f)
    with warns():
        for value in range(3):
            items, table = [torch.tensor(value)], {"x": 1}
            items += [items, items]
            table["self"], table["again"] = table, table
            total, made, *rest = compiled(items, table)
            assert total == value + 1 and made[2] is made and rest == list(f(items, table)[2:])
    assert firesteel.stats(compiled).replays == 2


def test_data_that_is_nested_deeply():
    def f(chain):
        for _ in range(20_000):
            chain = [chain]
        return chain

    compiled = firesteel.compile(f)
    with warns():
        for _ in range(2):
            chain = compiled(1)
            for _ in range(20_000):
                (chain,) = chain
            assert chain == 1
    assert firesteel.stats(compiled).replays == 1


def test_a_100_layer_transformer_with_its_optimizer_fits():
    def train(wrap):
        torch.manual_seed(0)
        layers = [nn.TransformerEncoderLayer(8, 2, 16, norm_first=True) for _ in range(100)]
        model = nn.Sequential(*layers)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step, [step(torch.randn(4, 2, 8)) for _ in range(5)]

    with warns():
        step, losses = train(firesteel.compile)
    torch.testing.assert_close(losses, train(lambda f: f)[1], rtol=1e-3, atol=0)
    assert firesteel.stats(step).replays >= 2


def test_after_giving_up_the_trace_is_hardly_tried_but_not_forgotten():
    compiled = firesteel.compile(lambda x: x + 1, dynamic=False)
    with warns("too many different paths"):
        for size in range(1, 400):
            compiled(torch.ones(size))
    for _ in range(2000):
        compiled(torch.ones(1))
    assert 900 < firesteel.stats(compiled).replays < 2000
