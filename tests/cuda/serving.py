"""Compiling for a tier, and finding out what served."""

import firesteel
import torch
from replaying import description


def compile_for(tier, function, *, wait=True, **keywords):
    options = {"cuda_tier": tier, "cuda_wait": wait}
    return firesteel.compile(function, options=options, **({"fullgraph": True} | keywords))


def tiers(compiled):
    """The line on each plan, backward too."""
    lines = map(str.strip, description(compiled).splitlines())
    return [line for line in lines if line.startswith("tier ")]


def observe(function, make_arguments, seed):
    """Results, arguments and gradients, on values of that seed, and the next draw."""
    torch.manual_seed(seed)
    arguments = make_arguments()
    result = function(*arguments)
    results = list(result) if isinstance(result, (list, tuple)) else [result]
    tensors = [each for each in arguments if torch.is_tensor(each)]
    roots = [each for each in results if each.requires_grad]
    leaves = [each for each in tensors if each.requires_grad]
    seeds = [torch.randn(each.shape).to(each.dtype) for each in roots]
    gradients = torch.autograd.grad(roots, leaves, seeds) if roots else ()
    return results, tensors, gradients, torch.rand(1)


def assert_like_eager(compiled, function, make_arguments, calls=3, **tolerances):
    before = firesteel.stats(compiled).replays
    for seed in range(calls):
        sides = [observe(side, make_arguments, seed) for side in (compiled, function)]
        torch.testing.assert_close(*sides, equal_nan=True, **tolerances)
    assert firesteel.stats(compiled).replays >= before + calls - 1
    return description(compiled)


def kernels_of(function, make_arguments, **tolerances):
    """Compares with eager, and gives the lines on the kernels. All of them have served."""
    compiled = compile_for(1, function)
    text = assert_like_eager(compiled, function, make_arguments, **tolerances)
    assert "tier 1" in text and "retired" not in text and "being compiled" not in text, text
    lines = map(str.strip, text.splitlines())
    return [line for line in lines if line.startswith(("loop ", "dispatch "))]
