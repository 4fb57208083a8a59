"""Walks the table of layout rules. test_derivative_corners.py does so for the derivative rules."""

import itertools
import re

import firesteel
import pytest
import torch


def elementwise_overloads():
    """Those with a layout rule that take several tensors, and nothing else that has no default."""
    pointwise = torch.ops.firesteel.ops_that("take changing numbers")
    for overload in sorted({*torch.ops.firesteel.ops_that("have a layout rule")} & {*pointwise}):
        name, _, variant = overload.removeprefix("aten::").partition(".")
        op = getattr(getattr(torch.ops.aten, name), variant or "default")
        kinds = [str(each.type) for each in op._schema.arguments if not each.has_default_value()]
        if (
            kinds.count("Tensor") > 1
            and not op._schema.is_mutable
            and {*kinds} <= {"Tensor", "number", "bool"}
        ):
            yield pytest.param(op, id=overload)


@pytest.mark.parametrize("op", list(elementwise_overloads()))
@pytest.mark.parametrize("transposed", [0, 1])
def test_layout_rules_follow_the_operand_that_eager_follows(op, transposed, monkeypatch):
    """The recording at new sizes has a single row, so it cannot tell which operand leads."""
    # Its gelu_backward does not broadcast.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", "gelu" not in op._schema.name)
    is_logical = re.search("and|or", op._schema.name) and "ward" not in op._schema.name

    def arguments(rows, columns, is_thin):
        made, positions = [], itertools.count()
        for each in op._schema.arguments:
            if str(each.type) == "Tensor":
                if next(positions) == transposed:
                    x = torch.randn(columns, rows).t()
                else:
                    x = torch.randn(1 if is_thin else rows, columns)
                x = x[0, 0] if each.name == "value" else x
                made.append(x > 0 if is_logical or each.name in ("mask", "condition") else x)
            elif not each.has_default_value():
                made.append(False if str(each.type) == "bool" else 1)
        return made

    compiled = firesteel.compile(lambda *x: op(*x), dynamic=True, fullgraph=True)
    for sizes in ((3, 4, True), (5, 6, True), (4, 5, False), (6, 7, False)):
        given = arguments(*sizes)
        torch.testing.assert_close(compiled(*given), op(*given), check_stride=True, equal_nan=True)
    assert firesteel.stats(compiled).replays >= 2
