"""torch.cond, torch.while_loop and flex_attention."""

import torch
from cases.networks import CALLS, attempt, leaf


def case_cond_whole(jit):
    @jit
    def f(x, weight):
        return (
            torch.cond(
                x.sum() > 0, lambda a, b: (a * b).sin(), lambda a, b: a.exp() + b, (x, weight)
            )
            * 2
        )

    for sign in (1, -1) * CALLS:
        x, weight = (torch.rand(4) * sign).requires_grad_(), leaf(4)
        y = f(x, weight)
        y.sum().backward()
        yield y, x.grad, weight.grad


def case_while_loop_whole(jit):
    """The number of rounds follows the data, down to none."""

    @jit
    def f(x):
        return torch.while_loop(
            lambda rounds, y: y.max() > 1,
            lambda rounds, y: (rounds + 1, y / 2),
            (torch.zeros((), dtype=torch.int64), x),
        )

    for largest in (3.0, 3.5, 20.0, 0.5, 3.0, 20.0, 0.5):
        yield f(torch.cat([torch.rand(3) / 2, torch.tensor([largest])]))


def case_flex_attention_whole(jit):
    """The score function reads a tensor that changes between calls."""
    from torch.nn.attention.flex_attention import flex_attention

    slopes = torch.rand(2)

    def by_distance(score, batch, head, row, column):
        return torch.where(row >= column, score + slopes[head] * (column - row), -torch.inf)

    @jit
    def f(query, key, value):
        return flex_attention(query, key, value, score_mod=by_distance).transpose(1, 2).flatten(2)

    for _ in range(CALLS):
        yield f(*torch.randn(3, 1, 2, 8, 16))
        slopes.mul_(1.5)


def case_cond_gives_zeros_to_what_only_the_other_branch_uses(jit):
    hidden = leaf(4)
    with_operand = jit(
        lambda x, w: torch.cond(x.sum() > 0, lambda a, b: a * b, lambda a, b: a.sin(), (x, w))
    )
    with_closure = jit(
        lambda x: torch.cond(x.sum() > 0, lambda a: a * hidden, lambda a: a.sin(), (x,)) * 2
    )
    for sign in (1, -1) * 3:
        x, weight, hidden.grad = (torch.rand(4) * sign).requires_grad_(), leaf(4), None
        (with_operand(x, weight) + with_closure(x)).sum().backward()
        yield x.grad, weight.grad, hidden.grad


def case_cond_that_torch_refuses_any(jit):
    f = jit(
        lambda x: torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: (a.cos(), a.sin()), (x,))
    )
    for _ in range(3):
        yield attempt(f, torch.rand(3))[0]


def case_cond_follows_a_weight_that_comes_to_need_a_gradient_whole(jit):
    first, second = torch.randn(4), torch.randn(4)
    f = jit(lambda x: torch.cond(x.sum() > 0, lambda a: a * first, lambda a: a + second, (x,)))
    for call in range(CALLS):
        second.requires_grad_(call == CALLS - 1)
        f(torch.rand(4).requires_grad_()).sum().backward()
        yield second.grad


def case_while_loop_gives_the_structure_that_its_body_does_whole(jit):
    goes_on = lambda y: y.max() > 1
    for body in (lambda y: y / 2, lambda y: [y / 2]):
        f = jit(lambda x, body=body: torch.while_loop(goes_on, body, (x,)))
        for largest in (3.0, 3.5, 20.0, 0.5):
            yield f(torch.tensor([0.25, largest]))
