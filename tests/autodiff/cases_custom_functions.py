"""Custom autograd functions, with gradients."""

import torch
import torch.nn.functional as F
from cases.networks import CALLS, attempt, leaf


def case_function_with_context_whole(jit):
    """The backward is the user's and no true derivative. It is told which inputs need it."""
    asked = []

    class Quantise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, step, limit):
            ctx.save_for_backward(x)
            ctx.limit = limit
            return (x / step).round() * step

        @staticmethod
        def backward(ctx, gradient):
            asked.append(ctx.needs_input_grad)
            (x,) = ctx.saved_tensors
            for_step = gradient.sum() if ctx.needs_input_grad[1] else None
            return gradient * (x.abs() < ctx.limit), for_step, None

    @jit
    def f(x, step):
        return Quantise.apply(x * 2, step, 1.5).sin()

    for learnt in (True, False):
        for _ in range(CALLS):
            x, step = leaf(6), torch.tensor(0.25, requires_grad=learnt)
            y = f(x, step)
            yield y, asked
            y.sum().backward()
            yield x.grad, step.grad, asked


def case_function_with_setup_context_whole(jit):
    """One result takes no gradient, and writing a saved input spoils the backward."""

    class Largest(torch.autograd.Function):
        @staticmethod
        def forward(x):
            values, places = x.max(1)
            return values, places, x.mean(1)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0], output[1])
            ctx.mark_non_differentiable(output[2])

        @staticmethod
        def backward(ctx, gradient, _places, _means):
            x, places = ctx.saved_tensors
            return (x.softmax(1) + F.one_hot(places, x.shape[1])) * gradient[:, None]

    @jit
    def f(x):
        values, places, means = Largest.apply(x)
        return values.tanh(), places, means

    for _ in range(CALLS):
        x = leaf(3, 4)
        results = f(x)
        results[0].sum().backward()
        yield results, x.grad
    results = f(x)
    with torch.no_grad():
        x.add_(1)
    yield attempt(results[0].sum().backward)


SLOPE = {"value": 2.0}


class Steep(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        y = (x * weight).tanh()
        ctx.save_for_backward(x, None, y)
        ctx.weight, ctx.shape = weight.detach(), x.shape
        return y

    @staticmethod
    def backward(ctx, gradient):
        x, _, y = ctx.saved_tensors
        inner = gradient.reshape(ctx.shape) * (1 - y * y) * SLOPE["value"]
        return inner * ctx.weight, inner * x


def case_backward_reads_state_when_it_runs_whole(jit):
    weight = leaf(4)
    f = jit(lambda x: Steep.apply(x.sin(), weight).exp())
    try:
        for call in range(2 * CALLS):
            x = leaf(3, 4)
            y = f(x)
            if call >= CALLS:
                SLOPE["value"] += 1
            y.t().sum(0).square().sum().backward()
            yield y, x.grad, weight.grad
    finally:
        SLOPE["value"] = 2.0


def case_custom_backward_is_differentiated_whole(jit):
    weight = leaf(4)
    f = jit(lambda x: Steep.apply(x * 2, weight).square())
    for rows in (3, 3, 3, 4, 5, 6):
        x = leaf(rows, 4)
        (slope,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        yield slope, x.grad, weight.grad


def case_custom_backward_inside_whole(jit):
    class Through(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, unused):
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient, None

    weight, unused = leaf(4), leaf(4)
    f = jit(lambda x: Through.apply(x * weight, unused).sin().sum().backward())
    for _ in range(CALLS):
        yield f(torch.randn(4)), weight.grad, unused.grad


def case_function_that_gives_or_writes_its_input_whole(jit):
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return x.view_as(x)

        @staticmethod
        def backward(ctx, gradient):
            return -ctx.factor * gradient, None

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 3

    @jit
    def f(x, factor):
        hidden = x.sin()
        return Double.apply(hidden) is hidden, hidden, Reverse.apply(hidden, factor)

    for call in range(CALLS):
        x = leaf(4)
        is_same, hidden, y = f(x, 0.5 + call)
        y.square().sum().backward()
        yield is_same, y, x.grad, y.data_ptr() == hidden.data_ptr(), y.grad_fn.name()


def case_backward_that_gives_too_little_whole(jit):
    class Short(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            return x + y

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    f = jit(lambda x: Short.apply(x, x * 2).sum())
    for _ in range(CALLS):
        yield attempt(f(leaf(3)).backward)


def function_of(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Own", (torch.autograd.Function,), members).apply


def case_tensor_in_an_attribute_may_be_written_before_backward_whole(jit):
    scale = torch.ones(4)

    def forward(ctx, x):
        ctx.scale = scale
        return x * scale

    apply = function_of(forward, lambda ctx, gradient: gradient * ctx.scale)
    f = jit(lambda x: apply(x).sum())
    for _ in range(CALLS):
        y = f(x := leaf(4))
        scale.mul_(2)
        y.backward()
        yield x.grad, attempt(y.backward), x.grad


def case_context_that_is_written_later_whole(jit):
    kept = []

    def keeping(ctx, x):
        ctx.factor = 1
        kept.append(ctx)
        return x * 2

    def counting(ctx, gradient):
        ctx.runs = getattr(ctx, "runs", 0) + 1
        return gradient * ctx.runs

    first = function_of(keeping, lambda ctx, gradient: gradient * ctx.factor)
    second = function_of(lambda ctx, x: x * 3, counting)
    f = jit(lambda x: second(first(x)).sum())
    for _ in range(CALLS):
        y = f(x := leaf(4))
        kept.pop().factor = 5
        y.backward(retain_graph=True)
        y.backward()
        yield x.grad


def case_backward_that_gives_or_gets_none_whole(jit):
    state = {"skips_weights": False}
    product = function_of(
        lambda ctx, x, weight: ctx.save_for_backward(x, weight) or x * weight,
        lambda ctx, g: (
            g * ctx.saved_tensors[1],
            None if state["skips_weights"] else g * ctx.saved_tensors[0],
        ),
    )
    stop = function_of(lambda ctx, x: x * 2, lambda ctx, gradient: None)
    shift = function_of(lambda ctx, x: x * 2, lambda ctx, gradient: gradient + 1)
    f = jit(lambda x, weight, other: product(x, weight) + stop(shift(other)))
    for call in range(CALLS + 1):
        leaves = leaf(4), leaf(4), leaf(4)
        y = f(*leaves)
        state["skips_weights"] = call % 2 == 0
        y.sum().backward()
        state["skips_weights"] = False
        yield [each.grad for each in leaves]


def case_backward_inside_sees_the_writes_before_it_whole(jit):
    state = {"factor": 1.0}
    apply = function_of(lambda ctx, x: x * 2, lambda ctx, gradient: gradient * state["factor"])

    @jit
    def f(x):
        state["factor"] = 2.0
        y = apply(x).sum()
        state["factor"] = 3.0
        y.backward()

    for _ in range(CALLS):
        f(x := leaf(4))
        yield x.grad
