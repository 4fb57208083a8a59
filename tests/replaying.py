"""The first call is eager's own, so these compare replays on fresh values."""

import firesteel
import torch
from firesteel import _native


def assert_replays(function, make_arguments, *, fullgraph=True, warm_up=1, **tolerances):
    """Compare two replays with eager, results and arguments alike. Returns the compiled object."""
    compiled = firesteel.compile(function, fullgraph=fullgraph)
    for _ in range(warm_up):
        compiled(*make_arguments())
    for seed in (1, 2):
        replays, sides = firesteel.stats(compiled).replays, []
        for side in (compiled, function):
            torch.manual_seed(seed)
            arguments = make_arguments()
            tensors = [each for each in arguments if torch.is_tensor(each)]
            sides.append((side(*arguments), tensors, torch.rand(1)))
        assert firesteel.stats(compiled).replays == replays + 1
        torch.testing.assert_close(*sides, equal_nan=True, check_stride=True, **tolerances)
    return compiled


def description(compiled):
    return _native.describe(
        compiled.__call__ if isinstance(compiled, torch.nn.Module) else compiled
    )


def steps(compiled):
    """The kind of each step of each plan, backward too: such as loop, product or dispatch."""
    words = (line.split()[0] for line in description(compiled).splitlines() if line.strip())
    kinds = ("loop", "product", "attention", "convolution", "rows", "resampling", "dispatch")
    return [word for word in words if word in kinds]


def randn(*shapes):
    return lambda: [torch.randn(shape) for shape in shapes]


def assert_trains(function, make_leaves, **tolerances):
    """Compare two replays with eager, and their gradients. Returns the compiled object."""
    compiled = firesteel.compile(function, fullgraph=True)
    for _ in range(3):
        arguments = make_leaves()
        leaves = [each.requires_grad_() for each in arguments if each.is_floating_point()]
        results = [side(*arguments) for side in (compiled, function)]
        torch.testing.assert_close(
            *results, check_stride=min(results[0].shape) > 1, equal_nan=True, **tolerances
        )
        seed = torch.randn_like(results[0])
        gradients = [torch.autograd.grad(each, leaves, seed) for each in results]
        torch.testing.assert_close(*gradients, equal_nan=True, **tolerances)
    assert firesteel.stats(compiled).replays == 2
    return compiled
