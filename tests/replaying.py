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
    return [
        word
        for word in words
        if word in ("loop", "product", "attention", "convolution", "dispatch")
    ]


def randn(*shapes):
    return lambda: [torch.randn(shape) for shape in shapes]
