"""Half precision is judged against float64: our error may be half as large again as eager's own."""

import torch

HALVES = (torch.bfloat16, torch.float16)
# There torch may have the larger products.
HAS_MATRIX_UNITS = torch.cpu._is_avx512_bf16_supported()


class Errors:
    """Sums the squared errors of both sides, so that no single rounding decides."""

    def __init__(self):
        self.ours = self.eager = self.exact = 0.0

    def add(self, ours, eager, exact):
        assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape)
        ours, eager, exact = (each.detach().double() for each in (ours, eager, exact))
        usable = eager.isfinite() & exact.isfinite()
        self.ours += float((ours - exact)[usable].square().sum())
        self.eager += float((eager - exact)[usable].square().sum())
        self.exact += float(exact[usable].square().sum())

    @property
    def ratio(self):
        """Where eager is exact, float32's rounding is allowed."""
        return (self.ours / max(self.eager, 1e-13 * self.exact, 1e-300)) ** 0.5

    @property
    def are_small(self):
        return self.ratio <= 1.5
