"""Single ops at seeded random shapes, in each dtype. Lists those on which firesteel is slower.

A shape is listed if the least of its times stays over 1.1 of eager's for 16 rounds. The same shapes
are drawn for each dtype. One that eager takes too long for is counted and left out.

    sweep.py [--shapes N] [--kinds KIND,...] [DTYPE ...]
"""

import argparse
import math
import random
import statistics
import time

import firesteel
import torch
import torch.nn.functional as F

SLOWER, ROUNDS, ROUND_SECONDS, MOST_EAGER_SECONDS = 1.1, 4, 1e-3, 0.02
MOST_MULTIPLICATIONS, MOST_ELEMENTS = 1e8, 1e6


def size(draw, most):
    """Even on a logarithmic scale, and mostly a round number."""
    exact = round(math.exp(draw.uniform(0, math.log(most))))
    return exact if draw.random() < 0.4 or exact < 16 else exact // 16 * 16


def product(draw):
    batch = draw.choice([(), (), (size(draw, 4096),)])
    m, n, k = (size(draw, 4096) for _ in range(3))
    turns = draw.choices([False, True], weights=[2, 1], k=2)
    shapes = [
        (*batch, *(pair[::-1] if turn else pair))
        for pair, turn in zip([(m, k), (k, n)], turns, strict=True)
    ]

    def function(a, b):
        return (a.mT if turns[0] else a) @ (b.mT if turns[1] else b)

    text = f"{batch} {m}x{k}x{n}, transposed {turns}"
    return function, shapes, math.prod(batch) * m * n * max(k, 100), text


def convolution(draw):
    axes, batch = draw.choice([1, 2, 2, 2, 3]), size(draw, 32)
    window, stride = draw.choice([1, 3, 3, 5, 7]), draw.choice([1, 1, 2])
    ins, outs, side = size(draw, 512), size(draw, 512), size(draw, [4096, 128, 32][axes - 1])
    groups = draw.choice([1, 1, 1, ins])
    shapes = [
        (batch, ins, *[side] * axes),
        (outs if groups == 1 else ins, ins // groups, *[window] * axes),
    ]
    op = getattr(F, f"conv{axes}d")

    def function(x, weight):
        return op(x, weight, None, stride, window // 2, 1, groups)

    work = batch * side**axes * shapes[1][0] * max(math.prod(shapes[1][1:]), 100)
    return function, shapes, work, f"{shapes}, stride {stride}"


def attention(draw):
    batch, heads, depth = size(draw, 16), size(draw, 16), draw.choice([16, 32, 64, 80, 128])
    keys, causal = size(draw, 4096), draw.random() < 0.3
    queries = keys if causal else draw.choice([1, keys, size(draw, 1024)])
    shapes = [(batch, heads, length, depth) for length in (queries, keys, keys)]

    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return (
        function,
        shapes,
        2 * batch * heads * queries * keys * depth,
        f"{shapes[:2]}, causal {causal}",
    )


def reduction(draw):
    shape = [size(draw, 8192) for _ in range(draw.choice([1, 2, 2, 3]))]
    name, dim = (
        draw.choice(["sum", "mean", "amax", "softmax", "log_softmax"]),
        draw.randrange(len(shape)),
    )
    op = getattr(torch, name)
    return lambda x: op(x, dim), [shape], 0, f"{name} of {shape} along {dim}"


KINDS = {each.__name__: each for each in (product, convolution, attention, reduction)}


def draw_case(kind, seed):
    draw = random.Random(seed)
    while True:
        function, shapes, work, text = KINDS[kind](draw)
        if work <= MOST_MULTIPLICATIONS and max(map(math.prod, shapes)) <= MOST_ELEMENTS:
            return function, shapes, text


def seconds(function, arguments, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        function(*arguments)
    return (time.perf_counter() - start) / repeats


def compare(function, arguments):
    """Our time over eager's, and eager's. None if that is too long."""
    compiled = firesteel.compile(function, dynamic=False)
    seconds(compiled, arguments)
    if (once := seconds(function, arguments)) > MOST_EAGER_SECONDS:
        return None
    repeats, least = math.ceil(ROUND_SECONDS / once), [math.inf] * 2
    for turn in range(1, 4 * ROUNDS + 1):
        least = [
            min(best, seconds(side, arguments, repeats))
            for best, side in zip(least, (compiled, function), strict=True)
        ]
        if turn >= ROUNDS and least[0] <= SLOWER * least[1]:
            break
    return least[0] / least[1], least[1]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("dtypes", nargs="*", default=["float32", "float64", "bfloat16", "float16"])
    parser.add_argument("--shapes", type=int, default=500)
    parser.add_argument("--kinds", default=",".join(KINDS))
    args = parser.parse_args()
    for dtype in args.dtypes:
        for kind in args.kinds.split(","):
            ratios, count = [], args.shapes // len(KINDS)
            for seed in range(count):
                function, shapes, text = draw_case(kind, seed)
                firesteel.reset()
                found = compare(
                    function, [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes]
                )
                ratios += found[:1] if found else []
                if found and found[0] > SLOWER:
                    print(
                        f"  {found[0]:.2f} of eager's {found[1] * 1e6:.0f} µs: {text}", flush=True
                    )
            slower = sum(ratio > SLOWER for ratio in ratios)
            print(
                f"{dtype} {kind}: {slower} of {len(ratios)} are slower, "
                f"{count - len(ratios)} left out; "
                f"as a mean, {statistics.geometric_mean(ratios):.2f} of eager's time",
                flush=True,
            )


if __name__ == "__main__":
    main()
