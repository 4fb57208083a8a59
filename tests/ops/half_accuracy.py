"""torch's databases in half precision: the ops that we fuse or differentiate, and the modules.

python -m tests.ops.half_accuracy [SAMPLES [NAME...]]    (of each entry; by default all)
"""

import copy
import itertools
import sys

import firesteel
import torch
from torch.utils._pytree import tree_map_only

from tests.accuracy import HALVES, Errors
from tests.ops.databases import invocations, module_db, seed, start_worker, tensors_in, twin

OURS = {
    facts["name"][0]
    for facts in torch.ops.firesteel.coverage()
    if facts["kernels on cpu"] or facts["opened on"] or "derivative" in facts["has"]
} | {"cross_entropy"}


def in_float64(arguments):
    def widened(x):
        return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x

    return tree_map_only(torch.Tensor, widened, arguments)


def outcomes(function, arguments, dtype, parameters):
    seed(0)
    results = [each for each in tensors_in(function(*arguments)) if each.is_floating_point()]
    leaves = [each for each in tensors_in([arguments, parameters]) if each.requires_grad]
    roots = [each for each in results if each.requires_grad]
    if not roots:
        return results, []
    incoming = [torch.randn(each.shape).to(dtype).to(each.dtype) for each in roots]
    return results, torch.autograd.grad(roots, leaves, incoming, materialize_grads=True)


def op_samples(op, dtype, most):
    """Yields the function and its parameters in both precisions, and draws of its arguments."""
    if not op.supports_dtype(dtype, "cpu"):
        return
    draws = []
    for number in range(3):
        seed(number)
        samples = op.sample_inputs("cpu", dtype, op.supports_autograd, set_seed=False)
        draws.append([(s.input, s.args, s.kwargs) for s in itertools.islice(samples, most)])
    call = lambda first, rest, keywords: op.op(first, *rest, **keywords)
    for sample in zip(*draws):
        yield (call, []), (call, []), sample


def module_samples(info, dtype, most):
    draws = []
    for number in range(3):
        seed(number)
        draws.append(info.module_inputs_func(info, "cpu", dtype, True, True)[:most])
    for samples in zip(*draws):
        if samples[0].forward_input is None:
            continue
        given = samples[0].constructor_input
        module = info.module_cls(*given.args, **given.kwargs).to(dtype)
        if any(map(torch.nn.parameter.is_lazy, module.parameters())):
            continue
        sides = [
            (lambda rest, keywords, f=each: f(*rest, **keywords), list(each.parameters()))
            for each in (module, copy.deepcopy(module).double())
        ]
        yield *sides, [(s.forward_input.args, s.forward_input.kwargs) for s in samples]


def errors_of(samples, dtype):
    """Of the results and of the gradients, and how many calls were replayed."""
    errors, replayed = (Errors(), Errors()), 0
    for (call, parameters), (wide_call, wide_parameters), draws in samples:
        firesteel.reset()
        compiled = firesteel.compile(call)
        for arguments in draws:
            try:
                eager = outcomes(call, twin(arguments, False), dtype, parameters)
                exact = outcomes(
                    wide_call, in_float64(twin(arguments, False)), dtype, wide_parameters
                )
            except RuntimeError:
                break
            before = firesteel.stats(compiled).replays
            ours = outcomes(compiled, twin(arguments, False), dtype, parameters)
            if firesteel.stats(compiled).replays == before:
                continue
            replayed += 1
            for part, sides in zip(errors, zip(ours, eager, exact)):
                for three in zip(*sides, strict=True):
                    part.add(*(each.to_dense() for each in three))
    return errors, replayed


def main(most=None, *names):
    start_worker()
    entries = {
        op.full_name: (op_samples, op)
        for op in invocations.op_db
        if op.name.removeprefix("nn.functional.") in OURS
    } | {info.name: (module_samples, info) for info in module_db}
    ratios, replays = {}, 0
    for name, dtype in itertools.product(names or entries, HALVES):
        samples_of, entry = entries[name]
        errors, replayed = errors_of(samples_of(entry, dtype, most and int(most)), dtype)
        replays += replayed
        for part, each in zip(("results", "gradients"), errors if replayed else ()):
            ratios[f"{name}, {dtype}, {part}"] = each
    failures = [name for name, each in ratios.items() if not each.are_small]
    for name in failures:
        print(f"TOO LARGE: {name}: {ratios[name].ratio:.2f} times eager's error")
    worst = max(ratios, key=lambda name: ratios[name].ratio)
    print(f"{replays} replays, {len(ratios)} ratios")
    print(f"The largest is {ratios[worst].ratio:.2f}: {worst}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
