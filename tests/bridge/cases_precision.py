"""Autocast and half precision. Results are widened, so that a skipped rounding shows."""

import torch
import torch.nn.functional as F
from cases.calling import attempt_briefly
from torch import nn

CALLS = 4


def exact(*shape):
    """Multiples of 1/32, whose products and sums are exact in float32 and not in bfloat16."""
    return torch.randint(-64, 64, shape) / 32


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def case_backward_inside_autocast_whole(jit):
    """The products of a backward follow the autocast state in which it is called."""
    f = jit(lambda x, w: x @ w)
    for _ in range(3):
        w = torch.randn(8, 4, requires_grad=True)
        y = f(torch.randn(4, 8), w)
        with torch.autocast("cpu"):
            y.sum().backward()
        yield w.grad


def case_bfloat16_logits_round_twice_whole(jit):
    """A product and its bias are rounded one after the other, as two ops are."""

    @jit
    def f(x, weight, bias, chosen):
        return (x @ weight.T + bias).float().log_softmax(1).gather(1, chosen)

    for _ in range(CALLS):
        yield f(
            exact(6, 32).bfloat16(),
            exact(40, 32).bfloat16(),
            torch.randn(40).bfloat16(),
            torch.randint(40, (6, 3)),
        )


def case_full_precision_island_keeps_its_backward_whole(jit):
    weight = leaf(16, 16)

    @jit
    def f(x):
        with torch.autocast("cpu", enabled=False):
            return x.float() @ weight

    for _ in range(CALLS):
        weight.grad = None
        x = torch.randn(4, 16).bfloat16().requires_grad_()
        with torch.autocast("cpu"):
            y = f(x)
        y.square().sum().backward()
        yield y, x.grad, weight.grad


def case_backward_called_under_autocast_whole(jit):
    """Eager casts the products of a backward that is started inside the region."""
    weight = leaf(16, 16)

    @jit
    def f(x):
        with torch.autocast("cpu", enabled=False):
            return x @ weight

    for _ in range(CALLS):
        weight.grad = None
        x = leaf(4, 16)
        with torch.autocast("cpu"):
            y = f(x)
            y.backward(torch.randn_like(y))
        yield y, x.grad, weight.grad


def case_float16_overflows_in_the_middle_whole(jit):
    @jit
    def f(x):
        narrow = x.half()
        return (narrow * narrow).float() / 1000, narrow.float() - x

    for _ in range(CALLS):
        yield f(torch.randn(40) * 400)


def case_half_meets_float_in_a_product_whole(jit):
    """What autocast allowed during warm-up is an error without it."""

    @jit
    def f(scores, values):
        return scores.softmax(-1).bfloat16() @ values

    for enabled in (True, False, True):
        for _ in range(CALLS):
            with torch.autocast("cpu", enabled=enabled):
                yield attempt_briefly(f, torch.randn(3, 3), torch.randn(3, 2))


def case_bfloat16_meets_a_python_threshold_whole(jit):
    """Each op has its own rule for whether the number is rounded before it is compared."""

    @jit
    def f(x, limit):
        y = x * 2
        return (
            y > limit,
            y == limit,
            y <= 0.3,
            F.threshold(y, limit, -9.0),
            F.hardshrink(y, limit) * 50,
        )

    for limit in (0.3, 0.3, 0.3, 0.7, 0.15, 0.9):
        yield f((limit / 2 * torch.linspace(0.98, 1.02, 37)).bfloat16(), limit)


def case_half_precision_sums_are_kept_wide_whole(jit):
    """A total that is kept in the narrow type stops growing early."""
    f = jit(lambda x: ((x * x).sum(0), (x + 1).mean(1), x.abs().sum()))
    for dtype in (torch.bfloat16, torch.float16):
        for _ in range(CALLS):
            yield f(torch.rand(9001, 5).to(dtype))


def case_narrow_and_wide_parts_joined_under_autocast_whole(jit):
    """Half of the features meet a float32 table. The product then has operands of two dtypes."""
    project, angles = nn.Linear(4, 8), torch.randn(5, 4)

    @jit
    def f(x, other):
        turned, kept = project(x).chunk(2, -1)
        joined = torch.cat([turned * angles.cos(), kept], -1)
        return joined, joined[:, :, None] @ other

    for dtype in (torch.bfloat16, torch.float16, torch.bfloat16):
        for _ in range(CALLS):
            with torch.no_grad(), torch.autocast("cpu", dtype=dtype):
                joined, y = f(torch.randn(2, 5, 4), torch.randn(8, 3).to(dtype))
            yield joined, y


def case_function_declares_its_autocast(jit):
    """One function runs as its caller does, in both directions. The other asks for float32."""
    seen = []

    def squaring(**options):
        class Square(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type="cpu", **options)
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x @ x

            @staticmethod
            @torch.amp.custom_bwd(device_type="cpu")
            def backward(ctx, gradient):
                (x,) = ctx.saved_tensors
                result = gradient @ x.T + x.T @ gradient
                seen.append(result.dtype)
                return result

        return Square.apply

    follows, insists = squaring(), squaring(cast_inputs=torch.float32)
    f = jit(lambda x: insists(follows(x * 2)))
    for enabled in (True, False):
        for _ in range(CALLS):
            x = exact(3, 3).requires_grad_()
            with torch.autocast("cpu", enabled=enabled):
                y = f(x)
            y.sum().backward()
            yield y, x.grad, seen
