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


def speed_ups(runs, name, side):
    return [row[side]["speed_up"] for rows in runs for row in rows if row["workload"] == name]


def spread(speeds):
    return f"{min(speeds):.2f} to {max(speeds):.2f}" if len(speeds) > 1 else ""


def print_table(rows, ours, theirs, peak, repeats=()):
    """`repeats` are further runs, of our side alone."""
    runs = [rows, *repeats]
    titles = "Workload,Eager,firesteel,In all runs,torch.compile,Ratio,First call,Start-up"
    print(f"| {titles.replace(',', ' | ')} | Its start-up | Of peak |")
    print("| --- " * 10 + "|")
    for row in rows:
        own, other, seconds = row[ours], row[theirs], row["eager_seconds"]
        share = ""
        if row["group"] in ("inference", "training"):
            share = f"{flops_of(row['workload']) * own['speed_up'] / seconds / 1e9 / peak:.0%}"
        cells = [
            f"`{row['workload']}`",
            f"{seconds * 1e3:.3g} ms",
            f"{own['speed_up']:.2f}×",
            spread(speed_ups(runs, row["workload"], ours)),
            f"{other['speed_up']:.2f}×",
            f"{own['speed_up'] / other['speed_up']:.2f}",
            f"{own['first_call'] * 1e3:.0f} ms",
            f"{own['start_up'] * 1e3:.0f} ms",
            f"{other['start_up']:.0f} s",
            share,
        ]
        print(f"| {' | '.join(cells)} |")
    for group in dict.fromkeys(row["group"] for row in rows):
        ratios = [r[ours]["speed_up"] / r[theirs]["speed_up"] for r in rows if r["group"] == group]
        means = [
            statistics.geometric_mean(r[ours]["speed_up"] for r in run if r["group"] == group)
            for run in runs
        ]
        print(
            f"{group}, {ours} over {theirs}: {statistics.geometric_mean(ratios):.2f}, "
            f"over eager: {spread(means) or f'{means[0]:.2f}'}"
        )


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
    parser.add_argument("--repeats", type=Path, nargs="*", default=[], help="of firesteel alone")
    parser.add_argument("--peak", type=float, required=True, help="in GFLOP/s")
    parser.add_argument("--chart", required=True)
    args = parser.parse_args()
    plain, frozen = (json.loads(path.read_text()) for path in (args.plain, args.frozen))
    print(f"Peak: {args.peak:.0f} GFLOP/s")
    repeats = [json.loads(path.read_text()) for path in args.repeats]
    print_table(plain, "firesteel", "inductor", args.peak, repeats)
    print_table(frozen, "firesteel_frozen", "inductor_frozen", args.peak)
    draw(plain, args.chart)


if __name__ == "__main__":
    main()
