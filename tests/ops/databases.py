"""torch's own op and module databases, compiled, against eager.

    python -m tests.ops.databases [--sample | --fused | NAME...]    (by default all entries)

The first call is eager's own, so each sample is drawn again, and compared once that is a replay.
"""

import collections
import copy
import faulthandler
import functools
import multiprocessing
import os
import random
import sys
import threading
import warnings
from concurrent import futures

import firesteel
import numpy as np
import torch
from torch.testing._internal import common_methods_invocations as invocations
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.cuda import stand_in
from tests.replaying import description

# Both sides are seeded here, outside the compiled function.
invocations.wrapper_set_seed = lambda op, *arguments, **keywords: op(*arguments, **keywords)

ENTRIES = {f"op:{op.full_name}": op for op in invocations.op_db} | {
    f"module:{module.name}": module for module in module_db
}
DIFFERENTIATED = (torch.float32, torch.float64)
DTYPES = (*DIFFERENTIATED, torch.int64, torch.bool, torch.bfloat16)
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.bfloat16: 2e-2, torch.float16: 4e-3}
DRAWS = 4  # A number or a size that is drawn too takes further recordings.


def seed(number):
    torch.default_generator.manual_seed(number)
    random.seed(number)
    np.random.seed(number)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def twin(arguments, spread):
    """A copy with the same strides or, if `spread`, with gaps between the elements."""

    @functools.cache
    def copied(tensor):
        data = tensor.detach()
        if data.layout != torch.strided or data.is_conj() or data.is_neg():
            data = data.clone()
        else:
            data = copy.deepcopy(data)
            data = noncontiguous_like(data) if spread else data
        return data.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copied, arguments)


def observe(function, arguments, state):
    seed(0)
    try:
        result = function(*arguments)
    except Exception as error:
        return {"error": type(error).__name__}
    seen = {"result": result, "arguments": tensors_in(arguments), "next draw": torch.rand(1)}
    seen["state"] = [tensor.clone() for tensor in state]
    leaves = [each for each in tensors_in([arguments, state]) if each.requires_grad]
    roots = [each for each in tensors_in(result) if each.requires_grad]
    if leaves and roots:
        try:
            seeds = [torch.randn(each.shape, dtype=each.dtype) for each in roots]
            seen["gradients"] = torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
        except Exception as error:
            seen["gradients"] = type(error).__name__
    return seen


def assert_same(ours, eager, has_values):
    assert list(ours) == list(eager), (ours.get("error"), eager.get("error"))
    for part in eager:
        assert len(tree_leaves(ours[part])) == len(tree_leaves(eager[part])), part
        for got, wanted in zip(tree_leaves(ours[part]), tree_leaves(eager[part])):
            if not isinstance(wanted, torch.Tensor):
                assert got == wanted or got != got and wanted != wanted, (part, got, wanted)
                continue
            outline = lambda t: (t.shape, t.dtype, t.layout, t.requires_grad)
            assert outline(got) == outline(wanted), (part, outline(got), outline(wanted))
            if part == "result" and wanted.layout == torch.strided and wanted.numel():
                strides = lambda t: [s for s, size in zip(t.stride(), t.shape) if size > 1]
                assert strides(got) == strides(wanted), (part, got.stride(), wanted.stride())
            # Eager's own are too rough to compare with. half_accuracy.py judges both by float64.
            is_rough = part == "gradients" and wanted.dtype == torch.bfloat16
            if has_values and not is_rough:
                got, wanted = got.detach().to_dense(), wanted.detach().to_dense()
                tolerance = TOLERANCES.get(wanted.dtype.to_real(), 0)
                # Through the layers of a module, the roundings of bfloat16 add up.
                if wanted.dtype == torch.bfloat16 and eager["state"]:
                    tolerance *= 3
                # A sum is as exact as its largest terms.
                scale = (
                    wanted.abs().nan_to_num(0, 0, 0).max() if tolerance and wanted.numel() else 0
                )
                torch.testing.assert_close(
                    got,
                    wanted,
                    rtol=tolerance,
                    atol=tolerance * max(1, float(scale) / 10),
                    equal_nan=True,
                    msg=lambda text: f"{part}: {text}",
                )


def op_cases(op, dtype):
    """Yields the two functions and their states, and several draws of the arguments."""
    if not op.supports_dtype(dtype, "cpu"):
        return
    requires_grad = dtype in DIFFERENTIATED and op.supports_autograd
    draws = []
    for number in range(DRAWS):
        seed(number)
        samples = op.sample_inputs("cpu", dtype, requires_grad, set_seed=False)
        draws.append([(each.input, each.args, each.kwargs) for each in samples])
    function = op.op
    call = lambda first, rest, keywords: function(first, *rest, **keywords)
    for arguments in zip(*draws):
        yield lambda: ((firesteel.compile(call), []), (call, [])), arguments


def module_cases(info, dtype):
    if dtype not in info.dtypes and dtype != torch.bfloat16:
        return
    for training in (True, False) if info.train_and_eval_differ else (True,):
        draws = []
        for number in range(DRAWS):
            seed(number)
            wants_grad = dtype in DIFFERENTIATED
            draws.append(info.module_inputs_func(info, "cpu", dtype, wants_grad, training))
        for samples in zip(*draws):
            given = samples[0].constructor_input

            def sides():
                for wrap in (firesteel.compile, lambda function: function):
                    seed(0)
                    arguments, keywords = twin((given.args, given.kwargs), False)
                    module = info.module_cls(*arguments, **keywords).to(dtype).train(training)
                    state = [*module.parameters(), *module.buffers()]
                    yield wrap(lambda rest, keywords, f=module: f(*rest, **keywords)), state

            if samples[0].forward_input is not None:
                yield sides, [(s.forward_input.args, s.forward_input.kwargs) for s in samples]


def shrunk(tensor):
    return (
        tensor * 0.75 if tensor.is_floating_point() and tensor.layout == torch.strided else tensor
    )


def serve(sides, draws, spread, has_values):
    # Else samples would share a trace, in which their numbers vary and leave ops out of graphs.
    firesteel.reset()
    (compiled, our_state), (plain, state) = sides
    # Where a generator picks its samples by their values, the draws do not line up.
    scaled = tree_map_only(torch.Tensor, shrunk, draws[-1])
    for draw in [*draws, scaled]:
        before = firesteel.stats(compiled)
        ours = observe(compiled, twin(draw, spread), our_state)
        assert_same(ours, observe(plain, twin(draw, spread), state), has_values)
        after = firesteel.stats(compiled)
        if after.replays > before.replays:
            if "error" in ours:
                return "raises"
            if after.residual_calls > before.residual_calls:
                return "residual"
            return "direct" if "exit: call" in description(compiled) else "one graph"
    return "never replayed"


def check(name, share=1):
    """Counts the samples by how they were served, and lists the mismatches."""
    entry, counts, mismatches = ENTRIES[name], collections.Counter(), []
    chance = random.Random(name)
    cases = op_cases if name.startswith("op:") else module_cases
    has_values = not getattr(entry, "has_nondeterministic_output", False) and "empty" not in name
    for dtype in DTYPES:
        for index, (sides, draws) in enumerate(cases(entry, dtype)):
            for spread in [each for each in (False, True) if chance.random() < share]:
                # There eager rounds its statistics, and is further from float64 than we are.
                is_rough = spread and dtype == torch.bfloat16 and name.endswith("batch_norm")
                try:
                    counts[serve(sides(), draws, spread, has_values and not is_rough)] += 1
                except AssertionError as error:
                    mismatches.append(f"{name}, {dtype}, sample {index}, spread={spread}: {error}")
    return counts, mismatches + [f"{name}: {each}" for each in stand_in.settle_accounts()]


def start_worker():
    faulthandler.enable()
    torch.set_num_threads(1)
    stand_in.follow_environment()
    warnings.simplefilter("ignore")


WORKERS = threading.local()


def check_apart(name, share):
    """In this thread's own process, so that a crash is one entry's failure."""
    if getattr(WORKERS, "pool", None) is None:
        WORKERS.pool = futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), start_worker
        )
    try:
        return name, *WORKERS.pool.submit(check, name, share).result()
    except futures.BrokenExecutor:
        WORKERS.pool = None
        return name, collections.Counter(), [f"{name} crashed"]


def has_kernel_on_cuda(entry):
    """By its name, or because it may be opened into such ops."""
    name = entry.removeprefix("op:").removeprefix("nn.functional.").split(".")[0]
    rows = {facts["name"][0]: facts for facts in torch.ops.firesteel.coverage()}
    facts = rows.get({"cross_entropy": "cross_entropy_loss"}.get(name, name))
    return facts and (
        facts["kernels on cuda"] or "derivative" in facts["has"] or facts["opened on"]
    )


def main(names):
    is_whole_run, share = not names, 1
    if names == ["--sample"]:
        names, share = random.Random(0).sample(sorted(ENTRIES), 120), 0.2
    if names == ["--fused"]:
        names = sorted(filter(has_kernel_on_cuda, ENTRIES))
    total, ran, whole, failures = collections.Counter(), 0, 0, 0
    with futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, counts, mismatches in pool.map(
            lambda name: check_apart(name, share), names or ENTRIES
        ):
            runs = counts.total() > counts["raises"] or bool(mismatches)
            total, ran, failures = total + counts, ran + runs, failures + len(mismatches)
            if counts["residual"] or counts["never replayed"]:
                print("not whole:", name, dict(counts), flush=True)
            else:
                whole += runs
            for mismatch in mismatches[:3]:
                print("MISMATCH:", " ".join(mismatch.split()), flush=True)
    print(f"{total.total()} samples: {dict(total)}; {failures} mismatches")
    print(f"{whole} of {ran} entries replay whole in every sample: {whole / ran:.1%}")
    return 1 if failures or is_whole_run and whole < 0.98 * ran else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
