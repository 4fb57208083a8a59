"""Print the coefficients of the odd rational functions in src/cpu/simd/vector_math.h."""

import math
from collections.abc import Callable

import numpy as np


def fit(function: Callable[[float], float], limit: float, above: int, below: int) -> None:
    """Fit x P(x^2) / Q(x^2) on (0, limit], reweighting towards an even relative error."""
    x = limit * (1 - np.cos(np.linspace(0.01, np.pi, 4000))) / 2
    target = np.array([function(value) for value in x]) / x
    powers = np.vander((x / limit) ** 2, max(above, below) + 1, increasing=True)
    weight, q = np.ones_like(x), np.ones_like(x)
    for _ in range(300):
        rows = np.hstack([powers[:, : above + 1], -target[:, None] * powers[:, 1 : below + 1]])
        scale = np.sqrt(weight) / (target * q)
        solution = np.linalg.lstsq(rows * scale[:, None], target * scale, rcond=None)[0]
        top, bottom = solution[: above + 1], np.append(1, solution[above + 1 :])
        q = powers[:, : below + 1] @ bottom
        error = np.abs(powers[:, : above + 1] @ top / q / target - 1)
        weight = weight * error / (weight * error).mean() + 1e-12
    print(f"{function.__name__}: relative error {error.max():.2g}")
    for terms in (top, bottom):
        print(", ".join(f"{term / limit ** (2 * i):.9e}F" for i, term in enumerate(terms)))


def twice_tanh_of_half(x: float) -> float:
    return 2 * math.tanh(x / 2)


if __name__ == "__main__":
    fit(twice_tanh_of_half, 9.4, 3, 3)
    fit(math.erf, 3.92, 5, 5)
