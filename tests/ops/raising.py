"""Every op that the tables call unable to raise, on data and numbers that might make it.

    python -m tests.ops.raising [--sample]

Layouts are guarded, so only values can turn a call that once succeeded into an error. Calls come
from each overload's schema and from torch's op database. Where eager raises for other values, a
replay must raise too, and in its place: after a write, and although nothing reads the result.
"""

import collections
import itertools
import math
import random
import sys
import warnings

import firesteel
import torch
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from tests.ops.databases import invocations

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
DTYPES = [*FLOATS, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool, torch.complex64]
NUMBERS = [0, -1, 128, -129, 256, 70_000, 2**31, 2**63 - 1, -(2**63)]
NUMBERS += [0.0, -1.5, 300.0, 7e4, 3.4e38, -3.4e38, 1e300, math.inf, -math.inf, math.nan]
M, ROW, IMAGE, VOLUME = (4, 4), (4,), (4, 4, 4, 4), (4, 4, 4, 4, 4)
PLAIN = {"int": 1, "SymInt": 1, "float": 0.5, "number": 1, "bool": False, "List[int]": [1]}
# Arguments that a schema says too little about. A tuple is the shape of a tensor.
NORM = dict.fromkeys(
    ["weight", "bias", "running_mean", "running_var", "save_mean", "save_invstd"], ROW
)
POOL = {"kernel_size": [1, 1], "stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]}
CONVOLUTION = {**POOL, "output_padding": [0, 0], "bias": None, "bias_sizes": None}
HINTS = {
    "view _unsafe_view reshape expand broadcast_to repeat": {
        "size": [4, 4],
        "shape": [4, 4],
        "repeats": [1, 2],
    },
    "unflatten split_with_sizes": {"sizes": [2, 2], "split_sizes": [2, 2]},
    "permute": {"dims": [1, 0]},
    "pad constant_pad_nd": {"pad": [1, 1]},
    "layer_norm native_layer_norm rms_norm": {"normalized_shape": [4]},
    "native_layer_norm_backward": {
        **NORM,
        "normalized_shape": [4],
        "mean": (4, 1),
        "rstd": (4, 1),
        "output_mask": [True] * 3,
    },
    "batch_norm native_batch_norm instance_norm": NORM,
    "native_batch_norm_backward": {**NORM, "output_mask": [True] * 3},
    "convolution convolution_backward": {
        **CONVOLUTION,
        "weight": (4, 4, 1, 1),
        "output_mask": [True, True, False],
    },
    "avg_pool2d_backward max_pool2d_with_indices_backward": POOL,
    "adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d upsample_bicubic2d": {
        "output_size": [2, 2]
    },
    "upsample_nearest2d_backward upsample_bilinear2d_backward": {
        "output_size": [4, 4],
        "input_size": [4, 4, 2, 2],
    },
    "_weight_int4pack_mm_for_cpu": {
        "mat2": torch.ones(16, 16, dtype=torch.uint8),
        "qGroupSize": 32,
        "qScaleAndZeros": (1, 16, 2),
        "self": (4, 32),
    },
    "adaptive_avg_pool3d": {"output_size": [2, 2, 2]},
    "im2col": POOL,
    "slice_backward": {"input_sizes": [4, 4], "start": 0, "end": 4},
    "_softmax_backward_data _log_softmax_backward_data": {"input_dtype": torch.float32},
    "mv": {"vec": ROW},
    "einsum": {"equation": "ij,jk"},
    "bilinear": {"weight": (4, 4, 4)},
    "lstm_cell": {"w_ih": (16, 4), "w_hh": (16, 4)},
    "gru_cell": {"w_ih": (12, 4), "w_hh": (12, 4)},
    "upsample_nearest1d": {"output_size": [2]},
    "to": {"device": torch.device("cpu")},
    "meshgrid": {"indexing": "ij"},
    "linspace arange randint randint_like": {"start": 0, "low": 0},
    "_amp_foreach_non_finite_check_and_unscale": {"found_inf": (), "inv_scale": ()},
    "_foreach_addcmul _foreach_addcdiv": {"scalars": (2,)},
}
HINTS = {name: hints for names, hints in HINTS.items() for name in names.split()}
BY_TYPE = {("ord", "str"): "nuc", ("split_size", "List[int]"): [2, 2]}


def family(overload):
    name = overload.removeprefix("aten::").split(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def resolve(overload):
    name, _, variant = overload.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, name), variant or "default")


def attempt(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return type(error).__name__
    return None


def from_schema(op, dtype, shape, others):
    """Arguments of ones. `others` has the shape and the dtype of the tensors after the first."""
    hints, arguments, keywords = HINTS.get(family(op._schema.name), {}), [], {}
    for index, declared in enumerate(op._schema.arguments):
        kind, name = str(declared.real_type), declared.name
        tensor = torch.ones(others[0], dtype=others[1]) if index else torch.ones(shape, dtype=dtype)
        if kind == "List[number]":
            value = [1, 1]
        elif (name, kind) in BY_TYPE:
            value = BY_TYPE[name, kind]
        elif name == "max" and kind == "Optional[Tensor]":
            value = tensor
        elif name in hints and not (kind == "Tensor" and isinstance(hints[name], int)):
            value = (
                torch.ones(hints[name], dtype=dtype)
                if isinstance(hints[name], tuple)
                else hints[name]
            )
        elif name in ("mask", "condition", "indices") and kind == "Tensor":
            value = torch.ones(shape, dtype=torch.int64 if name == "indices" else torch.bool)
        elif kind in ("Tensor", "List[Tensor]"):
            value = tensor if kind == "Tensor" else [tensor, tensor.clone()]
        elif name == "dtype":
            value = torch.int32 if "linspace" in op._schema.name else others[1]
        elif kind in ("number", "Optional[number]"):
            value = 2 if name in ("ord", "max_val") else 1
        elif declared.has_default_value():
            value = declared.default_value
        else:
            value = PLAIN.get(kind)
        if not declared.kwarg_only:
            arguments.append(value)
        elif name == "dtype" or "number" in kind or not declared.has_default_value():
            keywords[name] = value
    return arguments, keywords


def calls_from_schema(op, dtypes):
    """For each dtype and each kind of further operand, the first call that succeeds."""
    for dtype in dtypes:
        for other_shape, other_dtype in [
            (None, dtype),
            ((), dtype),
            ((), torch.float64),
            (None, torch.float64),
        ]:
            for shape in (M, ROW, (4, 4, 4), IMAGE, VOLUME, ()):
                call = from_schema(
                    op, dtype, shape, (shape if other_shape is None else (), other_dtype)
                )
                if attempt(lambda: op(*copy(call[0]), **copy(call[1]))) is None:
                    yield call
                    break


def copy(tree, fill=None):
    def copied(tensor):
        if tensor.layout != torch.strided:
            return tensor.clone()
        made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        flat = made.as_strided([made.untyped_storage().nbytes() // made.itemsize], [1])
        if fill is not None:
            flat.copy_(torch.tensor(fill, dtype=torch.float64 if isinstance(fill, float) else None))
        elif 0 in tensor.stride():
            flat.fill_(1)
        else:
            made.copy_(tensor)
        return made

    return tree_map_only(torch.Tensor, copied, tree)


def with_other_data(call):
    """NaN and extremes in each tensor in turn."""
    leaves, shape = tree_flatten(call)
    for index, leaf in enumerate(leaves):
        if not isinstance(leaf, torch.Tensor):
            continue
        inexact = leaf.is_floating_point() or leaf.is_complex()
        for fill in [math.nan, math.inf, 0.0, -1.0, 1e300] if inexact else [0, -1]:
            yield tree_unflatten([*leaves[:index], copy(leaf, fill), *leaves[index + 1 :]], shape)


def with_other_numbers(op, call):
    """Yields calls in which one number changes, and the same with numbers that may overflow."""
    arguments, keywords = call
    for index, declared in enumerate(op._schema.arguments):
        if str(declared.real_type) not in ("number", "Optional[number]"):
            continue

        def replaced(number, index=index, declared=declared):
            if declared.kwarg_only:
                return arguments, {**keywords, declared.name: number}
            return [*arguments[:index], number, *arguments[index + 1 :]], keywords

        for kind in (int, float):
            small = (-2, -3, -4) if declared.name == "min_val" else (2, 3, 4)
            yield (
                [replaced(kind(n)) for n in small],
                [replaced(n) for n in NUMBERS if type(n) is kind],
            )


class Checker:
    def __init__(self):
        self.counts, self.mismatches = collections.Counter(), []

    def check(self, label, op, harmless, hostile):
        def outcome(call):
            return attempt(lambda: op(*copy(call[0]), **copy(call[1])))

        if any(map(outcome, harmless)):
            self.counts["refused whatever the values"] += 1
            return
        refused = [(call, error) for call in hostile if (error := outcome(call))]
        self.counts["refused for some values" if refused else "never refused"] += 1
        # Without the write, the op may stay in a graph. After it, it may have to leave.
        for writes in (False, True) if refused else ():

            def function(count, arguments, keywords, writes=writes):
                if writes:
                    count.add_(1)
                try:
                    op(*arguments, **keywords)
                except Exception as error:
                    return type(error).__name__
                return None

            for call, error in refused[:2] + refused[2:][-1:]:
                firesteel.reset()
                compiled, count = firesteel.compile(function), torch.zeros(())
                for each in [*harmless, harmless[-1]]:
                    compiled(count.clone(), *copy(each))
                assert firesteel.stats(compiled).replays > 0, label
                try:
                    got = compiled(count, *copy(call))
                except Exception as escaped:
                    got = f"{type(escaped).__name__}, past the handler"
                if (got, count.item()) != (error, int(writes)):
                    self.mismatches.append(
                        f"{label}: {got} and {count} writes, not {error}, on {call}"
                    )


def main(is_sample):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    total = torch.ops.firesteel.ops_that("cannot raise")
    changing = set(torch.ops.firesteel.ops_that("take changing numbers"))
    checker, met = Checker(), set()
    for overload in total:
        op = resolve(overload)
        # TorchScript's overloads for Python's own types never reach the dispatcher's hook.
        if not torch._C._dispatch_has_kernel(overload) or "Dimname" in str(op._schema):
            continue
        calls = list(calls_from_schema(op, DTYPES))
        checker.counts["overloads" if calls else "overloads without a call"] += 1
        met.update([family(overload)] if calls else [])
        for call in (
            random.Random(overload).sample(calls, min(len(calls), 6)) if is_sample else calls
        ):
            checker.check(overload, op, [call], with_other_data(call))
            for harmless, hostile in with_other_numbers(op, call) if overload in changing else ():
                checker.check(overload, op, harmless, hostile)

    families = set(map(family, total))
    for entry in invocations.op_db:
        name = entry.name.removeprefix("nn.functional.").replace(".", "_")
        if name not in families:
            continue
        torch.manual_seed(0)
        for dtype in (torch.float32, torch.int64):
            samples = (
                entry.sample_inputs("cpu", dtype) if entry.supports_dtype(dtype, "cpu") else ()
            )
            for each in itertools.islice(samples, 6 if is_sample else None):
                call = [each.input, *each.args], each.kwargs
                checker.check(entry.full_name, entry.op, [call], with_other_data(call))
        for each in entry.error_inputs("cpu") if entry.error_inputs_func else ():
            call = [each.sample_input.input, *each.sample_input.args], each.sample_input.kwargs
            checker.counts["error inputs"] += 1
            for fill in (0, 1):
                if attempt(copy, call) is None:
                    checker.check(entry.full_name, entry.op, [copy(call, fill)], [call])

    checker.mismatches += [f"{name} was never called" for name in sorted(families - met)]
    for mismatch in checker.mismatches:
        print("MISMATCH:", " ".join(mismatch.split())[:300])
    print(f"{len(families)} ops: {dict(checker.counts)}")
    return 1 if checker.mismatches else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] == ["--sample"]))
