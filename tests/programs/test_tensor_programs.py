"""Generated tensor programs: views, writes, aliased arguments, broadcasting, dtypes, changing
sizes, gradients, checkpoints, transforms, custom functions, modes and subclasses."""

import re

import firesteel
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, note
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from tests.programs.choices import Choices, alternatives, seeded, statement, statements

# T stands for a tensor, D for a dimension, K for a number and I for an index.
EXPRESSIONS = alternatives("""
T + T | T * T | T - K | T * K | T / (T.abs() + 1) | T.sin() | T.tanh() | T.relu() | -T
T.sigmoid() | F.gelu(T) | T.clamp(-0.7, 0.6) | torch.where(T > 0.137, T, T) | T > 0.137
T.masked_fill(T < 0.21, K) | torch.maximum(T, T + 0.013) | torch.add(T, T, alpha=K)
T.lerp(T, 0.3) | torch.addcmul(T, T, T, value=K) | T.sum(D) | T.mean(D, keepdim=True) | T.sum()
T.amax(D) | T.softmax(D) | T.cumsum(D) | T.log_softmax(D)
F.layer_norm(T + torch.arange(T.shape[-1]), T.shape[-1:]) | T @ T.mT | F.linear(T, T) | T.mT @ T
T.mT | T[I] | T[..., I] | T[1:] | T[..., ::2] | T[:-1] | T[None] | T.unsqueeze(D) | T.squeeze()
T.flatten() | T.view(-1) | T.reshape(-1, T.shape[0]) | T.expand(2, *T.shape) | T.expand_as(T)
T.diagonal() | T.detach() | T.chunk(2, D)[I] | T.unbind(D)[I] | T.contiguous() | T.clone()
T.flip(D) | T.roll(1, D) | T.tril() | torch.cat([T, T], D) | torch.stack([T, T], D)
F.pad(T, (1, 0)) | T[torch.tensor([0, -1])] | T[T > 0.137] | T.double() | T.float()
(T * 3.3 + 0.017).long() | T.type_as(T) | T.to(T.dtype) | T * T.shape[D] | torch.zeros_like(T)
torch.ones(T.shape[-1]) | T.new_full((1,), K) | F.dropout(T, 0.3) | torch.rand_like(T) | T.add_(T)
T.mul_(K) | T.sub_(T, alpha=K) | T.copy_(T) | T.zero_() | T.fill_(K) | T.relu_() | T.tanh_()
T.mul_(T) | T.clamp_(-0.5, 0.5) | T.masked_fill_(T > 0.137, K) | T[I].add_(K) | T.mT.mul_(2)
T.uniform_()
""")
FORMS = [
    *["V = E"] * 10,
    "T[I] = E",
    "T[..., :1] += K",
    "with torch.no_grad(): V = E",
    "V = E if T.sum() > 0.137 else E",
    "V = E if T.shape[D] > 3 else E",
    "firesteel.graph_break(); V = E",
    "V = checkpoint(lambda: E, use_reentrant=False)",
    "V = checkpoint(lambda x: x.sin() * x, T, use_reentrant=True)",
    "V = checkpoint(lambda: E, use_reentrant=False, context_fn=keep_tanh)",
    "V = slope(E, T)",
    "V = slope(E, T, create_graph=True)",
    "V = torch.func.vmap(lambda x: x.tanh() * K, D)(E)",
    "V = torch.func.grad(lambda x: (x.tanh() * T).square().sum())(E)",
    "V = torch.func.jvp(lambda x: x.softmax(D) * T, (T.float(),) , (T.float(),))[I]",
    "V = Rounded.apply(E, K)",
    "with Doubling(): V = E",
    "V = (T.as_subclass(Marked) * (E)).as_subclass(torch.Tensor)",
]
SHAPES = [
    lambda n, m: (n, m),
    lambda n, m: (m,),
    lambda n, m: (n, 1),
    lambda n, m: (2, n, m),
    lambda n, m: (m, m),
    lambda n, m: (),
]
SIZES = [(3, 4), (3, 4), (5, 6), (4, 2), (1, 4), (17, 33), (0, 3), (4, 4), (2, 1)]
ALIASES = [None, None, None, lambda a: a, lambda a: a[..., :1], lambda a: a.view(a.shape)]


def slope(y, x, **keywords):
    """Eager's own gradient may be any view."""
    (gradient,) = torch.autograd.grad(y.sum(), x, retain_graph=True, **keywords)
    return gradient.clone(memory_format=torch.contiguous_format)


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return (x > 0.137).type_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos() * ctx.factor, None


class Doubling(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * 2 if function.__name__ in ("sin", "add", "sum") else result


class Marked(torch.Tensor):
    pass


def keep_tanh():
    return create_selective_checkpoint_contexts([torch.ops.aten.tanh.default])


SCOPE = {"torch": torch, "F": F, "firesteel": firesteel} | {
    each.__name__: each for each in (checkpoint, keep_tanh, slope, Rounded, Doubling, Marked)
}


class Setting:
    """What the arguments are like, and the sizes and the number of each call."""

    def __init__(self, choices):
        self.dtype = choices.pick([torch.float32, torch.float32, torch.float64])
        self.shapes = [SHAPES[0], choices.pick(SHAPES), choices.pick(SHAPES)]
        self.requires_grad = choices.pick([(), (), (2,), (0, 1, 2), (1, 2)])
        self.is_transposed, self.alias = choices.pick([False, False, True]), choices.pick(ALIASES)
        self.dynamic = choices.pick([None, None, True])
        others = [choices.pick(SIZES) for _ in range(2)]
        self.sizes = [SIZES[0], SIZES[0], *others, others[-1]]
        self.numbers = choices.pick([[0.5] * 5, [0.5, 0.5, 2.0, -1.5, 0.25], [2, 2, 3, 0, 1]])
        self.aliased_calls = choices.pick([range(5), (1, 3), (0, 2)])

    def arguments(self, call):
        torch.default_generator.manual_seed(call)
        leaves = [torch.randn(shape(*self.sizes[call]), dtype=self.dtype) for shape in self.shapes]
        if self.is_transposed:
            leaves[0] = leaves[0].mT.contiguous().mT
        for index in self.requires_grad:
            leaves[index].requires_grad_()
        # The first two may be written, which a leaf may not.
        tensors = [leaves[0].clone(), leaves[1].clone(), leaves[2]]
        if self.alias and call in self.aliased_calls:
            tensors[1] = self.alias(tensors[0])
        return leaves, [*tensors, self.numbers[call]]


def write_program(setting, data):
    """Keeps the statements that work on the first call's arguments."""
    scope = dict(SCOPE)
    names, lines = ["a", "b", "c"], []
    scope |= zip([*names, "k"], setting.arguments(0)[1])
    for choices in map(Choices, data):
        line = re.sub(r"\bE\b", lambda _: choices.pick(EXPRESSIONS), choices.pick(FORMS))
        slots = {
            "T": names[::-1],
            "D": ["-1", "0", "1"],
            "K": ["2", "k", "0.5"],
            "I": ["0", "-1", "1"],
        }
        line = re.sub(r"\b[TDKI]\b", lambda slot: choices.pick(slots[slot[0]]), line)
        line = re.sub(r"\bV\b", name := f"v{len(lines)}", line)
        try:
            exec(line, scope)
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue
        lines.append(line)
        names += [name] * (name in scope)
    results = ", ".join(names[:2:-2])
    return "\n    ".join(["def f(a, b, c, k):", *lines, f"return [{results}]"])


def observe(function, setting, call):
    """Errors are compared without the names of autograd's nodes, which are a known difference."""
    leaves, arguments = setting.arguments(call)
    try:
        results = function(*arguments)
    except Exception as error:
        return {"error": re.sub(r"Output \d+ of \w+", "", repr(error))}, [
            t.data for t in arguments[:3]
        ]
    tensors = [*results, *arguments[:3]]
    storage = lambda t: t.untyped_storage()._cdata
    facts = {
        "strides": [
            [s for s, n in zip(t.stride(), t.shape) if n > 1 and t.numel()] for t in tensors
        ],
        "requires_grad": [t.requires_grad for t in tensors],
        "same": [[a is b for b in tensors] for a in tensors],
        "aliased": [[storage(a) == storage(b) for b in tensors] for a in tensors],
        "next draw": torch.rand(1).item(),
    }
    gradients = []
    if roots := [t for t in tensors if t.requires_grad]:
        try:
            seeds = [torch.randn(t.shape, dtype=t.dtype) for t in roots]
            wanted = [leaf for leaf in leaves if leaf.requires_grad]
            gradients = torch.autograd.grad(roots, wanted, seeds, allow_unused=True)
        except RuntimeError:
            facts["backward"] = "raises"
    # A view whose base was written may refuse any use with autograd.
    return facts, [*(t.data for t in tensors), *gradients]


def assert_like_eager(source, setting, backend=None):
    scope = dict(SCOPE)
    exec(source, scope)
    compiled = firesteel.compile(scope["f"], dynamic=setting.dynamic, backend=backend)
    for call in range(len(setting.sizes)):
        (facts, ours), (wanted, eager) = (observe(f, setting, call) for f in (compiled, scope["f"]))
        assert facts == wanted, call
        sizes = [
            t.detach().double().abs().nan_to_num(0, 0, 0).max()
            for t in eager
            if t is not None and t.numel()
        ]
        torch.testing.assert_close(
            ours, eager, rtol=1e-3, atol=1e-4 * float(max([1, *sizes])), equal_nan=True
        )
    assert firesteel.stats(compiled).fallbacks == 0
    return firesteel.stats(compiled)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_generated():
    replays = []

    @seeded
    @given(statement, statements)
    def check(head, data):
        setting = Setting(Choices(head))
        note(f"{head}\n{(source := write_program(setting, data))}")
        replays.append(assert_like_eager(source, setting).replays)

    check()
    print(f"{len(replays)} programs, {sum(replays)} replays")
    assert sum(replays) > 2 * len(replays)
