"""Whole models in half precision and under autocast."""

import copy
import math
from pathlib import Path

import firesteel
import pytest
import torch
import transformers
from accuracy import HALVES, Errors

from tests.programs.cases_transformers import ARCHITECTURES, batch, build

ZOO = [(head, name) for head, models in ARCHITECTURES.items() for name in models]


def logits_and_gradients(model, inputs, dtype, autocast=None):
    inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        output = model(**inputs)
    # Scaled, as training in float16 is.
    gradients = torch.autograd.grad(
        output.loss * 64, list(model.parameters()), materialize_grads=True
    )
    return output.logits, torch.cat([each.flatten() for each in gradients])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("head", "name"), ZOO)
@pytest.mark.parametrize("mode", ["bfloat16", "float16", "autocast"])
def test_errors_are_no_larger_than_eagers(head, name, mode):
    if "deberta" in name and not hasattr(torch.jit, "script"):
        pytest.skip("it needs torch.jit, which this torch does not have")
    dtype, autocast = (
        (torch.float32, torch.bfloat16) if mode == "autocast" else (getattr(torch, mode), None)
    )
    torch.manual_seed(0)
    # Grouped products have no kernel in float64.
    overrides = {"experts_implementation": "eager"} if name == "mixtral" else {}
    model = build(head, name, ARCHITECTURES[head][name] | overrides).eval().to(dtype)
    compiled, exact = firesteel.compile(model), copy.deepcopy(model).double()
    errors, compared = (Errors(), Errors()), 0
    for _ in range(6):
        inputs = {k: x.to(dtype) if x.is_floating_point() else x for k, x in batch(head, 8).items()}
        before = firesteel.stats(compiled).fused_ops
        sides = [logits_and_gradients(side, inputs, dtype, autocast) for side in (compiled, model)]
        if firesteel.stats(compiled).fused_ops > before:
            compared += 1
            for part, three in zip(
                errors, zip(*sides, logits_and_gradients(exact, inputs, torch.float64))
            ):
                part.add(*three)
    assert compared >= 3
    assert all(part.are_small for part in errors), [part.ratio for part in errors]


TEXT = (Path(__file__).parents[2] / "LICENSE").read_text()


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_training_under_autocast_follows_eager(dtype):
    windows = torch.tensor(list(" ".join(TEXT.split()).encode())).unfold(0, 32, 1)
    config = transformers.GPT2Config(
        vocab_size=128,
        n_positions=32,
        n_embd=32,
        n_layer=2,
        n_head=2,
        use_cache=False,
        bos_token_id=0,
        eos_token_id=0,
    )
    model, losses = transformers.GPT2LMHeadModel(config).train(), []
    compiled = firesteel.compile(copy.deepcopy(model))
    for side in (compiled, model):
        torch.manual_seed(0)
        optimizer = torch.optim.AdamW(side.parameters(), 1e-3)
        scaler, history = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16), []
        for _ in range(200):
            tokens = windows[torch.randint(len(windows), (4,))]
            with torch.autocast("cpu", dtype):
                loss = side(input_ids=tokens, labels=tokens).loss
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            history.append(loss.item())
        losses.append(sum(history[-20:]) / 20)
        assert history[-1] < 0.7 * history[0]
    stats = firesteel.stats(compiled)
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
    assert stats.recordings <= 5 and stats.fused_ops > 3 * stats.dispatched_ops


def test_a_pretrained_model_keeps_its_perplexity():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(" ".join(TEXT.split())).input_ids
    # Over 512 tokens, eager's own rounding moves its perplexity by 0.5% from that in float32.
    pieces = torch.tensor(tokens[:1792]).view(14, 1, 128)
    for module in model.modules():
        # Without matrix instructions, eager takes a minute over weights in the other order.
        if isinstance(module, transformers.Conv1D):
            module.weight.data = module.weight.data.t().contiguous().t()
    compiled = firesteel.compile(model)

    @torch.no_grad()
    def perplexity(side, pieces):
        losses = [side(input_ids=x, labels=x, use_cache=False).loss.item() for x in pieces]
        return math.exp(sum(losses) / len(losses))

    # The first call of a process also logs a warning, on a path of its own.
    perplexity(compiled, pieces[:2].flip(2))
    before = firesteel.stats(compiled).replays
    ours, eager = perplexity(compiled, pieces), perplexity(model, pieces)
    assert ours == pytest.approx(eager, rel=0.005)
    stats = firesteel.stats(compiled)
    assert stats.replays == before + len(pieces) and stats.fused_ops > stats.dispatched_ops
