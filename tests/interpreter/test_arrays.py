"""Each of the prelude's rules for NumPy, against NumPy, in each dtype."""

import inspect
import operator
import warnings

import firesteel
import numpy as np
import pytest
import torch
from firesteel._prelude import ARRAY_RULES
from replaying import assert_replays, steps

SPECIAL = {
    "where": ["np.where(a > 2, a, b)", "np.where(a, 1.5, b)"],
    "clip": ["np.clip(a, 2, 3.5)", "a.clip(None, b)", "np.clip(a, 2, 300)"],
    "dot": ["a.dot(b.T)", "np.dot(a[0], b[1])"],
    "outer": ["np.outer(a, b[0])"],
    "matmul": ["a @ b.T", "np.matmul(a[0], b.T)"],
    "concatenate": ["np.concatenate([a, b], axis=1)"],
    "stack": ["np.stack((a, b * 1.5), -1)"],
    "reshape": ["a.reshape(2, -1)", "np.reshape(a.T, (-1,))", "a.reshape(5)"],
    "transpose": ["a.transpose()", "np.transpose(a[None], (1, 0, 2))", "a.T"],
    "swapaxes": ["a.swapaxes(0, 1)"],
    "squeeze": ["a[:1].squeeze()", "np.squeeze(a, axis=0)"],
    "expand_dims": ["np.expand_dims(a, 1)"],
    "astype": [
        "a.astype(np.float32)",
        "(a * 1.5).astype(int)",
        "a.astype(b.dtype)",
        "a.astype('>i4')",
    ],
    "getitem": ["a[1, 2]", "a[..., 1:]", "a[a > 2]", "a[::-1]", "a[7]", "a[b.argmax(0) % 3]"],
    "setitem": ["a.__setitem__(0, 1)", "operator.setitem(a, (slice(1, None),), a[:-1])"],
    "einsum": [
        'np.einsum("ij,kj->ik", a, b)',
        'np.einsum("ij,ij->ji", a, b)',
        'np.einsum("ij,ij", a, b)',
        'np.einsum("ij", a)',
    ],
    "tensordot": ["np.tensordot(a, b.T, 1)", "np.tensordot(a, b)", "np.tensordot(a, b, 1)"],
    "norm": ["np.linalg.norm(a)", "np.linalg.norm(a, axis=1, keepdims=True)"],
    "vstack": ["np.vstack([a, b[0]])"],
    "hstack": ["np.hstack([a, b])", "np.hstack((a[0], b[1]))"],
    "array": ["np.array(a.T)", "a + np.array([1, 2.5, 3, 4])", "np.array([[1], [2, 3]])"],
    "zeros": ["a + np.zeros((3, 1), dtype=b.dtype)", "np.zeros(-1)"],
    "ones": ["a * np.ones(a.shape, np.float32)"],
    "full": ["a - np.full(4, 2)"],
    "arange": ["a * np.arange(4)", "np.arange(0.5, 2, 0.25)"],
    "linspace": ["a * np.linspace(0, 1, 4)"],
    "eye": ["a @ np.eye(4, k=1)"],
    "identity": ["np.identity(3, int) @ a"],
    "as_tensor": ["torch.as_tensor(a).numpy()", "torch.as_tensor(a, dtype=torch.float64).numpy()"],
    "tensor": ["torch.tensor(a).numpy()"],
    "T": [
        "a.T + b.T.copy()",
        "np.exp(a.T) * b[:, 0]",
        "np.stack([a.T, b.T])",
        "a[:, b.argmax(0) % 3]",
        "a.T.cumsum(0)",
    ],
    "len": ["len(a), a.shape, a.ndim, a.size"],
}
REDUCTIONS = "sum mean max min any all var std argmax argmin cumsum prod amax amin".split()
IN_SPECIAL = {"T", "dtype", "shape", "ndim", "size", "numpy", "from_numpy"}


def expressions_for(rule):
    kind, *_, name = rule.split(".")
    if name in SPECIAL or name in IN_SPECIAL or kind == "new":
        return SPECIAL.get(name, [])
    start = {"numpy": f"np.{name}(a", "method": f"a.{name}(", "operator": f"operator.{name}(a"}[
        kind
    ]
    more = (
        (lambda rest: f"{start}{rest})") if kind == "method" else lambda rest: f"{start}, {rest})"
    )
    if name in REDUCTIONS:
        return [f"{start})", more("axis=0"), more("-1, keepdims=True")]
    function = getattr(np if kind == "numpy" else operator, name, None)
    is_binary = getattr(function, "nin", 1) == 2 or (
        kind == "operator" and len(inspect.signature(function).parameters) == 2
    )
    return [more(other) for other in ("b", "2", "0.5", "b[0, 0]")] if is_binary else [f"{start})"]


EXPRESSIONS = sorted({each for rule in ARRAY_RULES for each in expressions_for(rule)})
DTYPES = [("float32", "float32"), ("float64", "int32"), ("int64", "uint8"), ("bool", "float32")]


def outcome(function, dtypes, seed):
    random = np.random.default_rng(seed)
    a, b = (random.uniform(1, 5, (3, 4)).astype(dtype) for dtype in dtypes)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(a, b)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            result = repr(error)
    shares = isinstance(result, np.ndarray) and np.shares_memory(result, a)
    order = isinstance(result, np.ndarray) and result.flags.c_contiguous
    return (
        (type(result), getattr(result, "dtype", None), order, result is a, shares, len(caught)),
        result,
        a,
    )


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_rule_gives_what_numpy_does(expression):
    function = eval(
        f"lambda a, b: ({expression})", {"np": np, "operator": operator, "torch": torch}
    )
    for dtypes in DTYPES:
        compiled = firesteel.compile(function)
        for seed in range(3):
            (facts, *ours), (wanted, *theirs) = (
                outcome(f, dtypes, seed) for f in (compiled, function)
            )
            assert facts == wanted, dtypes
            for got, expected in zip(ours, theirs):
                if isinstance(expected, (str, tuple, type(None))):
                    assert got == expected
                else:
                    assert np.shape(got) == np.shape(expected)
                    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)
        assert firesteel.stats(compiled).replays + firesteel.stats(compiled).fallbacks > 0


def test_arrays_fuse_with_the_tensors_around_them():
    def f(x, array):
        return torch.from_numpy(np.tanh(x.sin().numpy() * array + 1)).cos()

    compiled = assert_replays(f, lambda: [torch.randn(8, 4), torch.randn(4).numpy()])
    assert "loop" in steps(compiled) and firesteel.stats(compiled).direct_calls == 0
