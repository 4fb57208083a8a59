"""The rows of src/ops/families/ name real ops, and leave out no rule that follows from another."""

import firesteel  # noqa: F401
import pytest
import torch

ROWS = {facts["name"][0]: facts for facts in torch.ops.firesteel.coverage()}


def with_rule(rule):
    names = {name for name, facts in ROWS.items() if rule in facts["has"]}
    assert names
    return names


def test_every_name_is_an_op():
    def exists(name):
        space, _, name = name.rpartition("::")
        ops = getattr(torch.ops, space or "aten")
        return hasattr(ops, name) or hasattr(ops, name + "_")

    firesteel.compile(lambda x: x.sin())(torch.ones(1, requires_grad=True))  # Registers our own.
    assert not [name for name in ROWS if not exists(name)]


def test_a_row_has_one_kind_of_form():
    kinds = {"loop", "product", "attention", "convolution"}
    assert not [name for name, facts in ROWS.items() if len(kinds & set(facts["has"])) > 1]


def test_an_elementwise_loop_has_a_layout_rule():
    factories = {name for name, facts in ROWS.items() if facts["family"] == ["factories"]}
    assert not (with_rule("loop") & with_rule("pointwise")) - with_rule("layout") - factories


def test_a_composite_op_is_opened_somewhere():
    assert all(ROWS[name]["opened on"] for name in with_rule("composite"))


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        *[("subtract", "sub"), ("multiply", "mul"), ("divide", "div"), ("true_divide", "div")],
        *[("clip", "clamp"), ("negative", "neg"), ("absolute", "abs"), ("concatenate", "cat")],
    ],
)
def test_an_alias_has_the_rules_of_its_op(alias, name):
    assert ROWS[alias] | {"name": None} == ROWS[name] | {"name": None}
