"""The entries of torch's op database that we fuse or differentiate, in half precision.

python -m tests.ops.half_accuracy [SAMPLES [NAME...]]    (of each entry; by default all)
"""

import itertools
import sys

import firesteel
import torch
from torch.utils._pytree import tree_map_only

from tests.accuracy import HALVES, Errors
from tests.ops.databases import invocations, seed, start_worker, tensors_in, twin

OURS = {
    facts["name"][0]
    for facts in torch.ops.firesteel.coverage()
    if facts["kernels on cpu"] or facts["opened on"] or "derivative" in facts["has"]
} | {"cross_entropy"}


def in_float64(arguments):
    def widened(x):
        return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x

    return tree_map_only(torch.Tensor, widened, arguments)


def outcomes(function, arguments, dtype):
    seed(0)
    results = [each for each in tensors_in(function(*arguments)) if each.is_floating_point()]
    leaves = [each for each in tensors_in(arguments) if each.requires_grad]
    roots = [each for each in results if each.requires_grad]
    if not roots:
        return results, []
    incoming = [torch.randn(each.shape).to(dtype).to(each.dtype) for each in roots]
    return results, torch.autograd.grad(roots, leaves, incoming, materialize_grads=True)


def errors_of(op, dtype, most):
    """Of the results and of the gradients, and how many samples were replayed."""
    draws = []
    for number in range(3):
        seed(number)
        samples = op.sample_inputs("cpu", dtype, op.supports_autograd, set_seed=False)
        draws.append([(s.input, s.args, s.kwargs) for s in itertools.islice(samples, most)])
    call = lambda first, rest, keywords: op.op(first, *rest, **keywords)
    errors, replayed = (Errors(), Errors()), 0
    for sample in zip(*draws):
        firesteel.reset()
        compiled = firesteel.compile(call)
        for arguments in sample:
            try:
                eager = outcomes(call, twin(arguments, False), dtype)
                exact = outcomes(call, in_float64(twin(arguments, False)), dtype)
            except RuntimeError:
                break
            before = firesteel.stats(compiled).replays
            ours = outcomes(compiled, twin(arguments, False), dtype)
            if firesteel.stats(compiled).replays == before:
                continue
            replayed += 1
            for part, sides in zip(errors, zip(ours, eager, exact)):
                for three in zip(*sides, strict=True):
                    part.add(*(each.to_dense() for each in three))
    return errors, replayed


def main(most=None, *names):
    start_worker()
    ratios, replays = {}, 0
    for op, dtype in itertools.product(invocations.op_db, HALVES):
        name = op.name.removeprefix("nn.functional.")
        if name not in (names or OURS) or not op.supports_dtype(dtype, "cpu"):
            continue
        errors, replayed = errors_of(op, dtype, most and int(most))
        replays += replayed
        for part, each in zip(("results", "gradients"), errors if replayed else ()):
            ratios[f"{op.full_name}, {dtype}, {part}"] = each
    failures = [name for name, each in ratios.items() if not each.are_small]
    for name in failures:
        print(f"TOO LARGE: {name}: {ratios[name].ratio:.2f} times eager's error")
    worst = max(ratios, key=lambda name: ratios[name].ratio)
    print(f"{replays} replays, {len(ratios)} ratios")
    print(f"The largest is {ratios[worst].ratio:.2f}: {worst}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
