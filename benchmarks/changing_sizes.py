"""What changing sizes cost: recordings, and the speed of a trace that serves every size."""

import random
import statistics
import time

import firesteel
import torch
from workloads import bert, llama, tokens


def seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def many_lengths(training):
    model = bert().train(training)
    compiled, spent = firesteel.compile(model), {"eager": 0, "firesteel": 0}
    for length in random.Random(0).sample(range(1, 129), 100):
        batch = tokens(1, length)
        for name, side in (("eager", model), ("firesteel", compiled)):
            model.zero_grad()
            start = time.perf_counter()
            with torch.set_grad_enabled(training):
                loss = side(batch, labels=batch).loss
            if training:
                loss.backward()
            spent[name] += time.perf_counter() - start
    print(
        f"BERT, 100 new lengths, {'training' if training else 'inference'}: "
        f"{firesteel.stats(compiled).recordings} recordings, "
        f"{spent['eager'] / spent['firesteel']:.2f}x eager with start-up"
    )


def generation():
    plain, model = llama().eval(), llama().eval()
    model.forward = firesteel.compile(model.forward)
    options = {"max_new_tokens": 100, "min_new_tokens": 100, "do_sample": False, "pad_token_id": 0}
    for length in (16, 5, 40, 23, 130):
        prompt = tokens(1, length)
        eager, compiled = (
            seconds(lambda side=side, prompt=prompt: side.generate(prompt, **options))
            for side in (plain, model)
        )
        print(f"Llama, 100 tokens after {length:3}: {eager / compiled:.2f}x eager")
    print(firesteel.stats(model.forward))


def price_of_generality():
    model, batch = bert().eval(), tokens(1, 128)
    sides = [firesteel.compile(model, dynamic=dynamic) for dynamic in (False, True)]
    with torch.no_grad():
        rounds = [[seconds(lambda side=side: side(batch), 10) for side in sides] for _ in range(21)]
    ratio = statistics.median(general / special for special, general in rounds)
    print(f"bert_infer: a trace for changing sizes takes {ratio:.3f} of the time of one for 128")


if __name__ == "__main__":
    many_lengths(training=False)
    many_lengths(training=True)
    generation()
    price_of_generality()
