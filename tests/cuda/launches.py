"""Counts the launches and the bytes of a step, in eager and in tier 1, on the stand-in.

    python -m tests.cuda.launches

An op that torch dispatches counts as one launch, unless it is a view or only allocates. It moves
each of its tensors once, as does a generated kernel.
"""

import functools
import json
import math
import tempfile

import firesteel
import torch
import transformers
from torch.profiler import ExecutionTraceObserver

from tests.cuda import stand_in
from tests.cuda.serving import compile_for

FREE = ("empty", "empty_like", "empty_strided", "_unsafe_view", "detach_", "_local_scalar_dense")
PICKING = ("index_select", "embedding", "gather", "nll_loss_forward")


def bytes_in(side):
    def size(value, shape, strides, kind):
        if kind.startswith("GenericList"):
            return (
                sum(size(*each, "Tensor") for each in zip(value, shape, strides))
                if "Tensor" in kind
                else 0
            )
        if not kind.startswith("Tensor") or not value:
            return 0
        return value[4] * math.prod(n for n, stride in zip(shape, strides) if stride)

    return [
        size(*each) for each in zip(side["values"], side["shapes"], side["strides"], side["types"])
    ]


def dispatched_by(step):
    with tempfile.NamedTemporaryFile("r", suffix=".json") as file:
        observer = ExecutionTraceObserver().register_callback(file.name)
        observer.start()
        step()
        observer.stop()
        observer.unregister_callback()
        nodes = {node["id"]: node for node in json.load(open(file.name))["nodes"]}
    children = {(node["ctrl_deps"], node["name"]) for node in nodes.values()}

    @functools.cache
    def op_of(number):
        """None for what only passes its work on."""
        node = nodes[number]
        # Autocast dispatches an op again after its casts.
        if not node["name"].startswith("aten::") or (number, node["name"]) in children:
            return None
        [schema] = [each["value"] for each in node["attrs"] if each["name"] == "op_schema"]
        name, _, overload = schema.removeprefix("aten::").split("(")[0].partition(".")
        op = getattr(getattr(torch.ops.aten, name), overload or "default")
        keys = torch._C.DispatchKey
        is_own = op.has_kernel_for_dispatch_key(keys.CPU)
        return (
            op
            if is_own or not op.has_kernel_for_dispatch_key(keys.CompositeImplicitAutograd)
            else None
        )

    def is_within_an_op(node):
        parent = nodes.get(node["ctrl_deps"])
        return parent not in (None, node) and bool(op_of(parent["id"]) or is_within_an_op(parent))

    moved = []
    for number, node in nodes.items():
        op, name = op_of(number), node["name"].removeprefix("aten::")
        if op and not op.is_view and name not in FREE and not is_within_an_op(node):
            read, written = bytes_in(node["inputs"]), sum(bytes_in(node["outputs"]))
            moved.append((name, (written if name in PICKING else sum(read)) + written))
    return moved


def count(make_step, driver):
    """Gives the launches and the bytes of eager, and then ours."""
    made = []
    steps = [make_step(lambda f: f), make_step(lambda f: made.append(compile_for(1, f)) or made[0])]
    for _ in range(2):
        torch.testing.assert_close(steps[1](), steps[0](), rtol=3e-2, atol=3e-2)
    steps[1](), steps[1]()
    runs = {graph.name: graph.runs for graph in firesteel.explain(made[0]).graphs}
    before, replays = driver.stand_in_launches(), firesteel.stats(made[0]).replays
    eager, ours = map(dispatched_by, steps)
    assert firesteel.stats(made[0]).replays == replays + 1 and not stand_in.retirements()
    graphs = [g for g in firesteel.explain(made[0]).graphs if g.runs != runs.get(g.name)]
    fused = sum(step.bytes for graph in graphs for step in graph.fused_groups)
    total = lambda ops: sum(size for _, size in ops)
    return (len(eager), total(eager)), (
        len(ours) + driver.stand_in_launches() - before,
        total(ours) + fused,
    )


def gpt2_training(shape, autocast, **sizes):
    def make_step(jit):
        torch.manual_seed(0)
        config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes)
        model = transformers.GPT2LMHeadModel(config)
        compiled, tokens = jit(model), torch.randint(config.vocab_size, shape)

        def step():
            model.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                loss = compiled(input_ids=tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            return loss.detach()

        return step

    return make_step


def llama_token(**sizes):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(tie_word_embeddings=True, **sizes)
    model = transformers.LlamaForCausalLM(config).bfloat16().eval().requires_grad_(False)

    def make_step(jit):
        cache, forward = model(torch.arange(32)[None]).past_key_values, jit(model.forward)
        return lambda: forward(torch.tensor([[7]]), past_key_values=cache).logits.float() / 10

    return make_step


def main():
    # The depth decides the launches. The widths are cut, because the stand-in is slow.
    gpt2 = dict(n_layer=12, n_embd=128, n_head=2, vocab_size=2048)
    llama = dict(
        hidden_size=512,
        num_hidden_layers=16,
        num_attention_heads=8,
        num_key_value_heads=2,
        intermediate_size=2048,
        vocab_size=8192,
    )
    for name, make in {
        "GPT-2, float32": lambda: gpt2_training((2, 64), False, **gpt2),
        "GPT-2, autocast": lambda: gpt2_training((2, 64), True, **gpt2),
        "Llama, bfloat16": lambda: llama_token(**llama),
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            (launches, moved), (ours, our_moved) = count(make(), stand_in.switch_on(cache))
            stand_in.switch_off()
        print(
            f"{name}: {ours} launches of eager's {launches} ({ours / launches:.2f}); "
            f"{our_moved / 1e6:,.1f} MB of {moved / 1e6:,.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
