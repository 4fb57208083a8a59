"""Turns the results of measure.py into the tables and the chart of docs/performance.md."""

import argparse
import json
import math
import statistics
from pathlib import Path

import full_size  # noqa: F401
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


def print_row(*cells):
    print(f"| {' | '.join(cells)} |")


def print_titles(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def duration(seconds):
    return f"{seconds * 1e3:,.{max(0, 2 - math.floor(math.log10(seconds * 1e3)))}f} ms"


def print_group(rows, peak):
    is_full = rows[0]["group"].startswith("full")
    titles = (
        "Workload,Eager,firesteel,torch.compile,Ratio,First call,Its start-up"
        + ",Of peak" * is_full
    )
    print_titles(*titles.split(","))
    for row in rows:
        own, other, seconds = row["firesteel"], row.get("inductor"), row["eager_seconds"]
        cells = [
            f"`{row['workload']}`",
            duration(seconds),
            f"{own['speed_up']:.2f}×",
            f"{other['speed_up']:.2f}×" if other else "Raises",
            f"{own['speed_up'] / other['speed_up']:.2f}" if other else "",
            f"{own['first_call']:.2f} s",
            f"{other['start_up']:.0f} s" if other else "",
        ]
        if is_full:
            cells.append(
                f"{flops_of(row['workload']) * own['speed_up'] / seconds / 1e9 / peak:.0%}"
            )
        print_row(*cells)
    ours, theirs = (
        statistics.geometric_mean(row[side]["speed_up"] for row in rows if "inductor" in row)
        for side in ("firesteel", "inductor")
    )
    print_row(
        f"Geometric mean, `{rows[0]['group']}`",
        "",
        f"{ours:.2f}×",
        f"{theirs:.2f}×",
        f"{ours / theirs:.2f}",
        *[""] * (2 + is_full),
    )


def print_peers(rows):
    sides = ("firesteel_frozen", "inductor_frozen", "onnxruntime", "openvino")
    print_titles(
        "Workload",
        "Eager",
        "`freeze=True`",
        "Frozen Inductor",
        "ONNX Runtime",
        "OpenVINO",
        "Over the best",
    )
    for row in rows:
        ours, *theirs = speeds = [row[side]["speed_up"] for side in sides]
        cells = [f"{speed:.2f}×" for speed in speeds]
        print_row(
            f"`{row['workload']}`",
            duration(row["eager_seconds"]),
            *cells,
            f"{ours / max(theirs):.2f}",
        )


def draw(rows, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "firesteel"})
    figure, axes = plt.subplots(figsize=(7.5, 6), layout="constrained")
    sides = (("firesteel", "firesteel", "#d9531e"), ("inductor", "torch.compile", "#7f8c99"))
    for index, (side, label, color) in enumerate(sides):
        speeds = [row[side]["speed_up"] if side in row else math.nan for row in rows]
        places = [place + 0.4 * index - 0.2 for place in range(len(rows))]
        bars = axes.barh(places, [s - 1 for s in speeds], 0.4, left=1, label=label, color=color)
        axes.bar_label(bars, [f"{speed:.1f}" for speed in speeds], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row["workload"] for row in rows])
    axes.set(xscale="log", xlim=(0.5, 12), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.set_xlabel("Times as fast as eager")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)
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
    for group in dict.fromkeys(row["group"] for row in plain):
        print_group([row for row in plain if row["group"] == group], args.peak)
    print_peers(frozen)
    draw([row for row in plain if row["group"].startswith(("full", "breadth"))], args.chart)


if __name__ == "__main__":
    main()
