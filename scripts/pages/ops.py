"""docs/ops.md: what is fused and differentiated, from the rows of the ops and from the targets."""

from collections import defaultdict

import firesteel  # noqa: F401
import torch

Facts = dict[str, list[str]]

INTRODUCTION = """\
# Ops

<!-- Written by `make docs` from src/ops/families/. -->

Every ATen op can be in a graph. This page lists those that also get a kernel of ours or a compiled
derivative. The rest run through torch's dispatcher, and torch differentiates them. `add` also
stands for `add_` and for each overload.

- **Runs as** a *loop* is fused with its neighbours. A *product* or a *convolution* can take a bias
  and an activation after it. *Other ops* means that it is restated as those.
- **Kernels** gives the devices and dtypes; for a comparison, those of its operands. A single call
  may still be left to torch for its sizes, its strides or its arguments. [`explain`](slow.md) shows
  what ran.
- **Derivative** gives where the backward is compiled. Devices differ in what a composite op such as
  `dropout` draws and saves, so those are compiled only on the devices named.
"""
RUNS_AS = {
    "loop": "loop",
    "product": "product",
    "attention": "attention",
    "convolution": "convolution",
    "rows": "rows",
    "resampling": "resampling",
    "lowering": "other ops",
}


def kernels_of(facts: Facts) -> str:
    return "; ".join(
        f"{key.removeprefix('kernels on ')}: {', '.join(dtypes)}"
        for key, dtypes in sorted(facts.items())
        if key.startswith("kernels on ") and dtypes
    )


def derivative_of(facts: Facts) -> str:
    is_direct = "derivative" in facts["has"] and "composite" not in facts["has"]
    devices = "any device" if is_direct else ", ".join(facts["opened on"])
    return devices and f"{devices}: {', '.join(facts['differentiated in'])}"


def text() -> str:
    families: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for facts in torch.ops.firesteel.coverage():
        runs_as = next((words for rule, words in RUNS_AS.items() if rule in facts["has"]), "")
        cells = (runs_as, kernels_of(facts), derivative_of(facts))
        if any(cells) and "::" not in facts["name"][0]:
            families[facts["family"][0]][cells].append(f"`{facts['name'][0]}`")
    lines = [INTRODUCTION]
    for family, rows in families.items():
        lines += [f"## {family.replace('_', ' ').capitalize()}", ""]
        lines += ["| Ops | Runs as | Kernels | Derivative |", "| --- | --- | --- | --- |"]
        lines += [f"| {' | '.join([' '.join(names), *cells])} |" for cells, names in rows.items()]
        lines.append("")
    return "\n".join(lines)
