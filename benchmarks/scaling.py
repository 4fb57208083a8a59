"""How costs grow: start-up with depth, speed with threads, and the share that guards take."""

import re
import statistics
import time

import firesteel
import torch
from firesteel import _native
from measure import seconds
from transformers import BertConfig, BertModel
from workloads import WORKLOADS, tokens


def start_up(layers, training):
    """What the first two calls take beyond two replays. The second builds the backward plans."""
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64}
    model = BertModel(BertConfig(vocab_size=4000, num_hidden_layers=layers, **sizes))
    batch, spent = tokens(1, 8), []
    for _ in range(9):
        firesteel.reset()  # Or it would go on with the trace of the last turn.
        compiled = firesteel.compile(model.train(training))

        def step(compiled=compiled):
            with torch.set_grad_enabled(training):
                result = compiled(batch).pooler_output
            if training:
                result.sum().backward()

        spent.append(2 * (seconds(step, 2) - seconds(step, 2)))
    ops = len(re.findall(r"^ +%.* = ", _native.describe(compiled.__call__), re.MULTILINE))
    median = statistics.median(spent)
    print(
        f"start-up, {layers:2} layers, {'training ' if training else 'inference'}: "
        f"{median * 1e3:6.1f} ms for {ops:5} ops, {median / ops * 1e6:.0f} us each"
    )


def with_threads(name):
    eager, compiled = (WORKLOADS[name][1](jit) for jit in (lambda f: f, firesteel.compile))
    for threads in (1, 2):
        torch.set_num_threads(threads)
        # A thread that has slept takes a while to get a core to itself again.
        settled = time.perf_counter() + 3
        while time.perf_counter() < settled:
            eager(), compiled()
        rounds = [[seconds(step, 2) for step in (eager, compiled)] for _ in range(9)]
        own = statistics.median(ours for _, ours in rounds)
        ratio = statistics.median(theirs / ours for theirs, ours in rounds)
        print(f"{name}, {threads} threads: {own * 1e3:.2f} ms, {ratio:.2f}x eager")


def share_of_guards(name, repeats):
    step = WORKLOADS[name][1](firesteel.compile)
    seconds(step, 5)
    before = _native.seconds_in_checks()
    total = seconds(step, repeats) * repeats
    print(f"{name}: guards take {(_native.seconds_in_checks() - before) / total:.1%}")


if __name__ == "__main__":
    for is_training in (False, True):
        for depth in (4, 12, 48):
            start_up(depth, is_training)
    for workload in ("gated_activation", "bert_infer", "resnet18_infer", "gpt2_train"):
        with_threads(workload)
    share_of_guards("bert_infer", 300)
    share_of_guards("llama_generate", 60)
