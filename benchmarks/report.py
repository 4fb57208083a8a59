"""Turns the results of measure.py into the tables and the chart of docs/performance.md."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS


def flops_of(name):
    """Those of the products, the convolutions and the attention in one eager step."""
    step = WORKLOADS[name][1](lambda function: function)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops()


def print_table(rows, ours, theirs, peak):
    print("| Workload | Eager | firesteel | torch.compile | Ratio | Start-up | Theirs | Of peak |")
    print("| --- " * 8 + "|")
    for row in rows:
        own, other, seconds = row[ours], row[theirs], row["eager_seconds"]
        share = ""
        if row["group"] in ("inference", "training"):
            share = f"{flops_of(row['workload']) * own['speed_up'] / seconds / 1e9 / peak:.0%}"
        cells = [
            f"`{row['workload']}`",
            f"{seconds * 1e3:.3g} ms",
            f"{own['speed_up']:.2f}×",
            f"{other['speed_up']:.2f}×",
            f"{own['speed_up'] / other['speed_up']:.2f}",
            f"{own['start_up'] * 1e3:.0f} ms",
            f"{other['start_up']:.0f} s",
            share,
        ]
        print(f"| {' | '.join(cells)} |")
    for group in dict.fromkeys(row["group"] for row in rows):
        ratios = [r[ours]["speed_up"] / r[theirs]["speed_up"] for r in rows if r["group"] == group]
        print(f"{group}, {ours} over {theirs}: {statistics.geometric_mean(ratios):.2f}")


def draw(rows, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "firesteel"})
    figure, axes = plt.subplots(figsize=(7.5, 6), layout="constrained")
    sides = (("firesteel", "firesteel", "#d9531e"), ("inductor", "torch.compile", "#7f8c99"))
    for index, (side, label, color) in enumerate(sides):
        speeds = [row[side]["speed_up"] for row in rows]
        places = [place + 0.4 * index - 0.2 for place in range(len(rows))]
        bars = axes.barh(places, [s - 1 for s in speeds], 0.4, left=1, label=label, color=color)
        axes.bar_label(bars, [f"{speed:.1f}" for speed in speeds], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row["workload"] for row in rows])
    axes.set(xscale="log", xlim=(0.25, 200), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks(
        [0.5, 1, 2, 5, 10, 20, 50, 100], ["0.5", "1", "2", "5", "10", "20", "50", "100"]
    )
    axes.set_xlabel("Times as fast as eager")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plain", type=Path)
    parser.add_argument("frozen", type=Path)
    parser.add_argument("--peak", type=float, required=True, help="in GFLOP/s")
    parser.add_argument("--chart", required=True)
    args = parser.parse_args()
    plain, frozen = (json.loads(path.read_text()) for path in (args.plain, args.frozen))
    print(f"Peak: {args.peak:.0f} GFLOP/s")
    print_table(plain, "firesteel", "inductor", args.peak)
    print_table(frozen, "firesteel_frozen", "inductor_frozen", args.peak)
    draw(plain, args.chart)


if __name__ == "__main__":
    main()
