"""What firesteel takes for granted of torch's internals. docs/architecture.md lists it."""

import firesteel
import pytest
import torch
from replaying import assert_replays, description, randn
from torch import nn


def test_the_hook_sees_composite_ops_whole_and_numbers_as_wrapped_tensors():
    text = description(
        assert_replays(lambda x, w: nn.functional.linear(x, w) * 2, randn((2, 3), (3, 3)))
    )
    assert "aten::linear(" in text and "aten::mul.Tensor(%2, 2)" in text


def test_reference_counts_tell_what_autograd_saved():
    """`matmul` saves a copy of an operand that it has to fold, and a dense one itself."""

    def raises_after_a_write(function, is_dense):
        x = torch.randn(2, 3, 4) if is_dense else torch.randn(3, 2, 4).transpose(0, 1)
        loss = function(x, torch.randn(4, 4, requires_grad=True)).sum()
        x.add_(1)
        try:
            loss.backward()
        except RuntimeError:
            return True
        return False

    for is_dense in (True, False):
        compiled = firesteel.compile(lambda x, w: x @ w)
        outcomes = [raises_after_a_write(f, is_dense) for f in (torch.matmul, compiled, compiled)]
        assert outcomes == [is_dense] * 3 and "region of" in description(compiled)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        (lambda: torch.utils._python_dispatch.BaseTorchDispatchMode(), "a torch dispatch mode"),
        (lambda: torch.autograd.graph.save_on_cpu(), "a saved-tensor hook"),
        (lambda: torch.autograd.forward_ad.dual_level(), "forward-mode differentiation"),
    ],
)
def test_the_thread_local_state_shows_each_mode(mode, name):
    compiled = assert_replays(lambda x: x + 1, randn(2), fullgraph=False)
    with mode():
        compiled(torch.ones(2))
    assert firesteel.stats(compiled).last_fallback == f"it was called under {name}"


def test_wrappers_that_share_their_code():
    import torch.distributed as dist

    assert dist.all_reduce.__code__ is dist.barrier.__code__ is dist.recv.__code__
    assert torch.optim.Optimizer.zero_grad.__code__ is torch._disable_dynamo(len).__code__


def test_what_dynamo_disables_of_torchs_own_is_still_captured():
    assert_replays(torch.compiler.disable(torch.nn.functional.relu), randn(2))


def test_private_names_that_python_uses():
    allows = torch._C._should_allow_numbers_as_tensors
    assert allows("add") and not allows("where")
    assert torch.ops.aten.add.Tensor._schema.arguments[2].kwarg_only
    model = nn.ReLU()
    model._compiled_call_impl = firesteel.compile(model._call_impl)
    model(torch.ones(1))
    assert firesteel.explain(model).name == "ReLU" and firesteel.stats(model).calls == 1
