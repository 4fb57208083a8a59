"""Aliasing, odd corners of the language, and errors between irreversible ops."""

import abc
import collections
import contextvars
import enum
import functools
import inspect
import io
import logging
import math
import sys
import traceback
import types

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def thrice(function, *args, **kwargs):
    for _ in range(3):
        yield function(torch.randn(4), *args, **kwargs)


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def case_module_added_and_removed_inside_whole(jit):
    def f(x, g):
        sys.modules["transient"] = M
        import transient

        del sys.modules["transient"]
        return x * transient.g, globals()["VARIABLE"] is VARIABLE

    M = types.ModuleType("transient")
    f = jit(f)
    for g in (1, 2, 1):
        M.g = g
        yield from thrice(f, g)


VARIABLE = contextvars.ContextVar("v")


def case_context_variable_across_a_residual_call(jit):
    def f(x, n):
        t = VARIABLE.set(n)
        print(VARIABLE.get())
        t2 = VARIABLE.set([x])
        a = VARIABLE.get()[0]
        VARIABLE.reset(t2)
        b = VARIABLE.get()
        VARIABLE.reset(t)
        return a * b, VARIABLE.get(None), attempt(VARIABLE.reset, t).__class__

    f = jit(f)
    for n in (1, 2, 3):
        yield from thrice(f, n)


def case_bases_changed_whole(jit):
    class A:
        g = 1

    class B:
        g = 2

    class C(A):
        pass

    c = C()
    f = jit(lambda x: (x * c.g, isinstance(c, A)))
    for b in (A, B, A):
        C.__bases__ = (b,)
        yield from thrice(f)


def case_abc_register_whole(jit):
    class Interface(abc.ABC):
        pass

    class C:
        pass

    c = C()
    f = jit(lambda x: x * isinstance(c, Interface))
    yield from thrice(f)
    Interface.register(C)
    yield from thrice(f)


def case_dict_replaced_whole(jit):
    class C:
        pass

    c = C()
    c.g = 1
    f = jit(lambda x: x * c.g)
    for g in (1, 2, 3):
        c.__dict__ = {"g": g}
        yield from thrice(f)


def case_ordered_dict_reordered_whole(jit):
    d = collections.OrderedDict(a=1, b=2)
    f = jit(lambda x: functools.reduce(lambda t, v: t * 2 + v, d.values(), x))
    for k in "aba":
        d.move_to_end(k)
        yield from thrice(f)


def case_tensor_attr_whole(jit):
    f = jit(lambda x: x * getattr(x, "g", 1))
    for g in (None, 2, 3, None):
        for _ in range(3):
            x = torch.randn(3)
            if g:
                x.g = g
            yield f(x)


def case_enum_attr_whole(jit):
    class E(enum.Enum):
        A = 1

    f = jit(lambda x: x * E.A.w)
    for w in (1, 2, 1):
        E.A.w = w
        yield from thrice(f)


def case_cell_alias_whole(jit):
    def mk():
        n = 0

        def inc():
            nonlocal n
            n += 1

        return inc, lambda: n

    f = jit(lambda x, i, g: (g(), i(), x * g()))
    a, b = mk(), mk()
    for i, g in ((a[0], b[1]), a, (b[0], a[1]), b):
        yield from thrice(f, i, g)


def case_slot_alias_whole(jit):
    class S:
        __slots__ = ("v",)

    def f(x, a, b):
        a.v = 5
        return x * b.v

    f = jit(f)
    for same in (0, 1, 0):
        for _ in range(3):
            a = S()
            b = a if same else S()
            b.v = 1
            yield f(torch.randn(2), a, b)


def case_vars_alias_whole(jit):
    class S:
        pass

    def f(x, a, d):
        a.v = 5
        return x * d["v"], len(d)

    f = jit(f)
    for same in (0, 1, 0):
        for _ in range(3):
            a = S()
            a.v = 1
            d = vars(a) if same else {"v": 1}
            yield f(torch.randn(2), a, d)


def case_set_alias_whole(jit):
    def f(x, a, b):
        a.add(1)
        return x * (1 in b), len(b), list(a)

    f = jit(f)
    for same in (0, 1, 0):
        for _ in range(3):
            a = {9, 17}
            b = a if same else {9, 17}
            yield f(torch.randn(2), a, b)


def case_keys_identity_whole(jit):
    class S:
        pass

    f = jit(lambda x, a, b: (x * len({a, b}), {a: 1, b: 2}[a], a == b, a in [b], id(a) == id(b)))
    p, q = S(), S()
    for a, b in ((p, q), (p, p), (q, p), (q, q)):
        yield from thrice(f, a, b)


def case_pure_calls_keep_inner_lists_whole(jit):
    def f(x, a):
        m = max(a, key=len)
        m.append(1)
        s = sorted(a)
        s[0].append(2)
        c = a + a
        c[0].append(3)
        d = dict(k=a[0]) | {}
        d["k"].append(4)
        n = min([a[0], a[1]])
        n.append(5)
        return x + 1

    f = jit(f)
    for _ in range(4):
        a = [[1], [2, 3]]
        yield f(torch.randn(2), a), a


def case_augmented_assignment_in_a_tuple_whole(jit):
    def f(x, t):
        try:
            t[0] += [1]
        except TypeError as e:
            return x + 1, str(e)

    f = jit(f)
    for _ in range(4):
        t = ([],)
        yield f(torch.randn(2), t), t


def case_one_exception_raised_again(jit):
    err = ValueError("same")

    def f(x):
        try:
            raise err
        except ValueError as e:
            print(traceback.format_exc().count("File"))
            n = e.__traceback__.tb_lineno
            e.__traceback__ = None
        return x + n

    yield from thrice(jit(f))


def case_called_while_an_exception_is_handled(jit):
    def f(x):
        raise KeyError(1)

    f = jit(f)
    for outer in (0, 1, 0):
        for _ in range(3):
            if outer:
                try:
                    1 / 0
                except ZeroDivisionError:
                    e = attempt(f, 1)
            else:
                e = attempt(f, 1)
            yield e, e.__context__


def case_generator_argument(jit):
    f = jit(lambda x, g: x * sum(g) + next(g, 0))
    for n in (2, 3, 2):
        for _ in range(3):
            yield f(torch.randn(2), (i for i in range(n)))


def case_generator_kept_between_calls(jit):
    s = types.SimpleNamespace(g=None)

    def gen(x):
        try:
            with torch.enable_grad():
                while True:
                    x = x + 1
                    yield x
        finally:
            print("closed")

    def f(x):
        if s.g is None:
            s.g = gen(x)
        return next(s.g)

    f = jit(f)
    for _ in range(3):
        yield from thrice(f)
        yield inspect.isgenerator(s.g), s.g.__name__, s.g.gi_frame.f_lineno
        s.g = None


def case_view_write_two_graphs_whole(jit):
    def f(x):
        y = x * 2
        v = y[1:]
        if x.sum() > 0:
            v.add_(1)
        else:
            y.mul_(3)
        return y, v

    f = jit(f)
    for _ in range(12):
        yield f(torch.randn(4))


def case_rng_then_error_whole(jit):
    def f(x, i):
        y = F.dropout(x, 0.5)
        x.add_(1)
        z = y[i]
        x.add_(torch.rand(4))
        return z

    f = jit(f)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        x = torch.randn(4)
        yield attempt(f, x, torch.tensor([i])), x, torch.rand(1)


def case_error_then_write_whole(jit):
    def f(x, i, out):
        z = x.index_select(0, i)
        out.add_(1)
        return z

    f = jit(f)
    out = torch.zeros(2)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        yield attempt(f, torch.randn(4), torch.tensor([i]), out), out


def case_private_error_whole(jit):
    def f(x, i):
        y = x * 2
        try:
            y.index_add_(0, i, torch.ones(2))
        except Exception:
            y = y + 1
        return y

    f = jit(f)
    for i in (1, 1, 1, 9, 9, 1, 9, 1):
        yield f(torch.randn(4), torch.tensor([0, i]))


def case_set_data_whole(jit):
    def f(x):
        y = x + 1
        x.data = torch.ones(2)
        z = x * 2
        x.resize_(1)
        return y, z, x + 1, x.shape

    yield from thrice(jit(f))


def case_writes_through_strided_views_whole(jit):
    def f(x):
        y = x.clone()
        y.as_strided((2,), (2,)).mul_(2)
        z = y.view(2, 2)
        z += z.t().clone()
        z.diagonal().zero_()
        return y

    yield from thrice(jit(f))


def case_view_dtype_whole(jit):
    yield from thrice(
        jit(
            lambda x: (
                (x * 2).view(torch.int32) * 1.0,
                (x > 0).view(torch.uint8) * 2.0,
                torch.view_as_real(torch.view_as_complex(x.view(2, 2)) * 2) + 1,
                (x * 1j).conj().imag * 2,
                x[:0] * 2,
                x[0] * 2,
                (x > 0) + (x < 0),
                (x > 0) * 1.5,
                x.double() * x,
                x.bfloat16() + x,
                x.int().float().add_(x.double()),
            )
        )
    )


def case_lazy_module(jit):
    m = jit(nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()))
    for _ in range(4):
        yield m(torch.randn(3, 4))


def case_parametrize_whole(jit):
    m = jit(
        nn.Sequential(
            nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
            nn.utils.spectral_norm(nn.Linear(4, 4)),
            nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)),
        )
    )
    with torch.no_grad():
        yield from thrice(m)


def case_packed_sequence(jit):
    lstm = nn.LSTM(2, 3)

    def f(x, n):
        p = nn.utils.rnn.pack_padded_sequence(x, n, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(lstm(p)[0])

    f = jit(f)
    for n in ([3, 1], [3, 1], [3, 1], [2, 2], [1, 3], [3, 1], [2, 3]):
        yield f(torch.randn(3, 2, 2), torch.tensor(n))


def case_encoder_mask_whole(jit):
    m = jit(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval())
    with torch.no_grad():
        for _ in range(4):
            yield m(
                torch.randn(2, 3, 8),
                src_key_padding_mask=torch.tensor([[0, 0, 1], [0, 0, 0]]).bool(),
            )


def case_decoder_causal_whole(jit):
    m = jit(nn.Transformer(8, 2, 1, 1, 16).eval())
    with torch.no_grad():
        for _ in range(4):
            yield m(
                torch.randn(3, 2, 8),
                torch.randn(3, 2, 8),
                tgt_mask=nn.Transformer.generate_square_subsequent_mask(3),
            )


@torch.library.custom_op("firesteel_cases::inc", mutates_args=["x"])
def inc(x: torch.Tensor) -> None:
    x.add_(1)


def case_mutating_custom_whole(jit):
    def f(x):
        y = x * 2
        a = y + 1
        torch.ops.firesteel_cases.inc(y)
        inc(y)
        return a, y + 1

    yield from thrice(jit(f))


def case_bytearray(jit):
    b = bytearray(2)
    a = np.zeros(2)

    def f(x):
        b[0] += 1
        a[0] += 1
        return x * b[0] * a[0]

    yield from thrice(jit(f))


def case_logging_an_exception(jit):
    s = io.StringIO()
    lg = logging.Logger("x")
    lg.addHandler(logging.StreamHandler(s))

    def f(x):
        try:
            {}["a"]
        except KeyError:
            lg.exception("bad")
            lg.warning("st", stacklevel=1)
        return x + 1

    yield from thrice(jit(f))
    yield s.getvalue()


def case_keywords_change_whole(jit):
    f = jit(lambda x, **k: (x * len(k), dict(k), [*k]))
    for k in ({"a": 1}, {"b": 2.0}, {"a": 3, "c": "s"}, {"a": 1}):
        yield from thrice(f, **k)


def case_class_counter_whole(jit):
    class C:
        n = 0

        def __init__(self):
            C.n += 1
            self.i = C.n

    f = jit(lambda x: x * C().i)
    for _ in range(10):
        yield f(torch.ones(1))


def case_str_varying_whole(jit):
    f = jit(
        lambda x, s: (
            x * len(s),
            s[:1],
            s.split("a"),
            [c for c in s],
            s in {"ab": 1},
            s + "x",
            s is s,
        )
    )
    for s in ("ab", "cad", "e", "ab", "", "zz"):
        yield from thrice(f, s)


def case_range_varying_whole(jit):
    f = jit(
        lambda x, n: (
            sum(x * i for i in range(n)),
            [0] * n,
            list(range(n))[::-1],
            (1, 2, 3)[:n],
            "a" * n,
            n in range(3),
            list(enumerate("ab", n)),
        )
    )
    for n in (1, 2, 3, 0, -1, 2):
        yield from thrice(f, n)


def case_float_nan_key_whole(jit):
    f = jit(lambda x, v: (x + 1, v in [v], [v] == [v], {v: 1}.get(v), max(v, 1.0), min(1.0, v)))
    for v in (math.nan, 1.0, float("nan"), 2.0):
        yield from thrice(f, v)


def case_bound_builtin_whole(jit):
    log = []
    app = log.append
    t = torch.ones(4)
    add = t.add_
    j = "-".join
    f = jit(lambda x: (app(1), add(x) * 1, j(["a", "b"])))
    for _ in range(4):
        yield f(torch.randn(4)), log


def case_lru_method_whole(jit):
    class C:
        @functools.lru_cache
        def g(self, n, k=1):
            return n * k

    c = C()
    f = jit(lambda x, n: x * c.g(n, k=2))
    for n in (1, 2, 1):
        yield from thrice(f, n)
        yield tuple(C.g.cache_info())


def case_grad_mode_left_changed(jit):
    def f(x):
        torch.set_grad_enabled(False)
        return x + 1

    f = jit(f)
    for _ in range(3):
        f(torch.ones(1))
        yield torch.is_grad_enabled()
        torch.set_grad_enabled(True)


def case_swap_tensors_whole(jit):
    m = nn.Linear(4, 2)
    c = jit(m)
    with torch.no_grad():
        yield from thrice(c)
        torch.utils.swap_tensors(m.weight, nn.Parameter(torch.ones(2, 4)))
        yield from thrice(c)


def case_forward_patched_whole(jit):
    class M(nn.Module):
        def forward(self, x):
            return x + 1

    c = jit(M())
    yield from thrice(c)
    yield from thrice(c.forward)
    M.forward = lambda self, x: x * 3
    yield from thrice(c)
    yield from thrice(c.forward)


def case_chain_deeper_than_the_stack_any(jit):
    def f(x):
        t = ()
        for i in range(200000):
            t = (t,)
        n = [t]
        t = None
        return x + 1, n

    f = jit(f)
    for _ in range(2):
        yield f(torch.ones(1))[0]


def case_finalizer_runs_in_its_place(jit):
    log = []

    class Noisy:
        def __del__(self):
            log.append("finalized")

    @jit
    def f(x):
        noisy = Noisy()
        log.append("before")
        del noisy
        log.append("after")
        return x + 1

    yield from thrice(f)
    yield log


def case_changing_numbers_in_every_position_whole(jit):
    @jit
    def f(x, p):
        return (
            F.dropout(x, p),
            x.pow(p),
            x.add(x, alpha=p),
            torch.full((2,), p),
            x.clamp(p, 0.7),
            p / x,
            x.long() * p,
        )

    @jit
    def g(x, n):
        return x + n, x.add(1, alpha=n), x.to(torch.uint8) * n, x.roll(n), x.long() // n, x > n

    for p in (0.1, 0.2, 0.5, 1.0, 0.0, 2 / 3, 1.0, 0.3):
        yield f(torch.rand(4), p)
    for n in (3, 1, 2, 1, 300, -1, 0, 2**24 + 1, 2**62, 2**70, 5):
        yield attempt(g, torch.rand(4) * 3, n)


def case_distributions_and_inference_mode_whole(jit):
    @jit
    def f(x):
        with torch.inference_mode():
            return torch.distributions.Categorical(logits=x).sample()

    yield from thrice(f)
