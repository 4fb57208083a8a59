"""NumPy on arrays."""

import numpy as np
import torch
from cases.networks import CALLS, attempt, leaf


def case_numpy_arguments_whole(jit):
    """Arithmetic keeps NumPy's dtypes, and its results are arrays and NumPy scalars."""

    @jit
    def f(x, samples, counts):
        centred = (samples - samples.mean(axis=0)) / np.sqrt(counts + 1)
        return x * torch.from_numpy(centred).float(), centred, counts.sum()

    for _ in range(CALLS):
        x = leaf(3, 4)
        results = f(x, np.random.randn(3, 4).astype(np.float32), np.random.randint(9, size=4))
        results[0].sum().backward()
        yield results, x.grad


def case_numpy_in_the_middle_whole(jit):
    """A tensor that needs a gradient is refused, as in eager."""

    @jit
    def f(x):
        array = x.tanh().numpy()
        return torch.from_numpy(np.clip(array @ array.T, -0.5, 0.5) * 2).sum(1) + x[:, 0]

    for _ in range(CALLS):
        yield f(torch.randn(3, 4))
    yield attempt(f, leaf(3, 4))


def case_numpy_shares_memory_whole(jit):
    """A write on either side shows on the other, during the call and after it."""

    @jit
    def f(x, array):
        before = x * 1
        view = x.numpy()
        view[0] += 10
        shared = torch.from_numpy(array)
        shared.mul_(2)
        return before, x * 1, array + 1, shared, view

    for _ in range(CALLS):
        x, array = torch.randn(3), np.random.randn(3)
        results = f(x, array)
        yield results, x, array
        x.zero_()
        array[:] = 7
        yield results


def case_numpy_warns_and_raises_itself(jit):
    import warnings

    f = jit(lambda a, b: np.log(a) / b + 1)
    for low, shape in ((1.0, 3), (2.0, 3), (0.0, 3), (1.0, 2), (3.0, 3)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield attempt(f, np.array([low, 2, 3]), np.random.rand(shape)), len(caught)
    with np.errstate(all="raise"):
        yield attempt(f, np.array([1e308, 2, 3]), np.full(3, 1e-308))


def case_arrays_that_no_tensor_can_read(jit):
    f = jit(lambda a: (a * 2).sum() + torch.ones(1).sum().item())
    frozen = np.ones(3)
    frozen.flags.writeable = False
    for array in (np.arange(3.0)[::-1], frozen, np.ones(3, np.float16), np.ones(0), np.ones(3)):
        for _ in range(3):
            yield f(array)
