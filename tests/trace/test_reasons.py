"""The table of reasons why compiled code stops, and the rows that programs reach."""

import collections
import gc
import io
import json
import re
import warnings
from pathlib import Path

import firesteel
import numpy as np
import pytest
import torch
from firesteel import _native

SOURCE = Path(__file__).parents[2] / "src"
ROWS = _native.tables()["reasons"]
BY_NAME = {row["name"]: row for row in ROWS}


def test_names_are_unique():
    assert len(BY_NAME) == len(ROWS) > 50
    assert all(re.fullmatch("[a-z_]+", name) for name in BY_NAME)


def test_every_row_has_a_message_and_a_hint():
    for row in ROWS:
        assert row["message"] and not row["message"].endswith("."), row
        assert row["hint"].endswith(".") and "{" not in row["hint"], row


def test_the_source_names_every_row():
    files = [path for path in SOURCE.rglob("*.[ch]*") if path.name != "reasons.h"]
    named = {name for path in files for name in re.findall(r'"(\w+)"_reason', path.read_text())}
    assert named == set(BY_NAME)


def test_a_call_comes_first_in_its_message():
    """The interpreter fills the first blank with the callee, and has one more detail."""
    for row in ROWS:
        if row["kind"] in ("direct", "cache", "tolerated", "residual", "forbidden"):
            assert row["message"].startswith("{callee} ") and row["message"].count("{") <= 2, row


def assert_follows_its_row(found):
    row = BY_NAME[found.name]
    assert found.hint == row["hint"] and "{" not in found.reason
    assert all(words in found.reason for words in re.split(r"{\w+}", row["message"]))


async def coroutine():
    pass


def handles_groups():
    try:
        pass
    except* ValueError:
        pass


class Key:
    def __hash__(self):
        return 1


def under_a_mode(x):
    with torch.autograd.graph.save_on_cpu():
        return x + 1


ARRAY, LONG, TEXT = np.ones(2), list(range(1000)), io.StringIO()
PROGRAMS = [
    ("branches_on_tensor", "branch", lambda x: 1 if x.sum() > 0 else 2),
    ("reads_values", "direct", lambda x: x.sum().item()),
    ("data_decides_shape", "direct", lambda x: x.nonzero()),
    ("bulk_data", "direct", lambda x: sum(LONG)),
    ("numpy_error_state", "direct", lambda x: np.log(0.0)),
    ("reaches_beyond_operands", "residual", lambda x: "{0.real}".format(1)),
    ("prints", "residual", lambda x: TEXT.write("")),
    ("starts_backward", "residual", lambda x: torch.autograd.grad(x.cumsum(0), x)),
    ("numpy", "residual", lambda x: ARRAY.flags),
    ("numpy", "residual", lambda x: np.sort(ARRAY)),
    ("not_restated", "residual", lambda x: np.sin(ARRAY, out=ARRAY)),
    ("gives_array", "residual", lambda x: np.sin([1.0, 2.0])),
    ("makes_class", "residual", lambda x: collections.namedtuple("Pair", "a b")),
    ("coroutine", "residual", lambda x: coroutine().close()),
    ("unknown_instruction", "residual", lambda x: handles_groups()),
    ("key_with_own_hash", "residual", lambda x: {Key(): 1}),
    ("op_under_mode", "residual", under_a_mode),
    ("numpy", "fallback", np.shape),
]


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(("name", "kind", "function"), PROGRAMS, ids=[row[0] for row in PROGRAMS])
def test_a_report_names_the_row(name, kind, function):
    report = firesteel.explain(function, torch.ones(1, requires_grad=True))
    assert (name, kind) in [(each.name, each.kind) for each in report.breaks]
    for each in report.breaks:
        assert_follows_its_row(each)
    assert name in [each["name"] for each in json.loads(report.to_json())["breaks"]]


def test_a_transform_that_would_end_a_graph_is_a_real_call_from_the_second_recording_on():
    compiled = firesteel.compile(lambda x: torch.vmap(lambda row: row + len(x.tolist()))(x))
    for _ in range(3):
        assert compiled(torch.ones(2)).tolist() == [3, 3]
    (found,) = firesteel.explain(compiled).breaks
    assert (found.name, firesteel.stats(compiled).replays) == ("transform_ends_graph", 1)
    assert_follows_its_row(found)


def test_fullgraph_refuses_a_print_within_a_transform_on_every_call():
    compiled = firesteel.compile(torch.vmap(lambda row: print(end="") or row), fullgraph=True)
    for _ in range(3):
        with pytest.raises(firesteel.CaptureError, match="print"):
            compiled(torch.ones(2))
        assert torch._C._functorch.peek_interpreter_stack() is None


def test_a_hint_does_not_follow_the_words_of_a_message():
    @firesteel.disable
    def not_numpy_at_all():
        pass

    (found,) = firesteel.explain(lambda: not_numpy_at_all()).breaks
    assert found.name == "marked_disabled"
    assert_follows_its_row(found)


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("too_many_paths", torch.ones),
        ("short_lived_classes", lambda _: type("Made", (), {"shape": ()})()),
    ],
)
def test_giving_up_warns_with_the_message_of_its_row(name, argument):
    compiled = firesteel.compile(lambda x: x.shape, dynamic=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(130):
            compiled(argument(size))
            gc.collect(1)
    (found,), (warning,) = firesteel.explain(compiled).breaks, caught
    assert (found.name, found.kind) == (name, "fallback")
    assert_follows_its_row(found)
    assert BY_NAME[name]["message"] in str(warning.message)
