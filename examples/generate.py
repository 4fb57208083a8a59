"""Continue a prompt with a pretrained model, eagerly and compiled. Downloads the model."""

import argparse
import time

import firesteel
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to make a program faster is")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=60)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).eval()
    compiled = firesteel.compile(model)
    prompt = tokenizer(arguments.prompt, return_tensors="pt")
    options = {
        "do_sample": False,
        "no_repeat_ngram_size": 3,
        "pad_token_id": tokenizer.eos_token_id,
    }
    model.generate(**prompt, max_new_tokens=2, **options)  # Reads the weights from the disk.

    results = []
    for name, side in (("eager", model), ("firesteel, cold", compiled), ("firesteel", compiled)):
        start = time.perf_counter()
        results.append(side.generate(**prompt, max_new_tokens=arguments.tokens, **options)[0])
        count = len(results[-1]) - prompt["input_ids"].shape[1]
        print(f"{name:16} {count / (time.perf_counter() - start):6.1f} tokens a second")
    counts = firesteel.stats(compiled)
    print(f"the same tokens: {all(torch.equal(result, results[0]) for result in results)}")
    print(f"calls: {counts.recordings} recorded, {counts.replays} replayed\n")
    print(tokenizer.decode(results[-1]))


if __name__ == "__main__":
    main()
