"""The time of one token of a model of SmolLM-135M's shape, beside llama.cpp's.

Ours is a turn of Hugging Face's `generate`, with its Python, and always at a length of the cache
that is new. llama.cpp's is a turn of `llama-bench`, which samples nothing, on a file of the same
shape. Both quantise every product's weights.

    decoding.py --bandwidth GB_PER_S [--llama-cpp FOLDER_OF_ITS_PROGRAMS]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import firesteel
import full_size
import torch

TOKENS, WARM_UP, ROUNDS = 64, 6, 3
FORMATS = {"float32": "F32", "float16": "F16", "8 bits": "Q8_0", "4 bits": "Q4_0"}


def model_in(precision):
    model = full_size.smollm_135m()
    if precision.startswith("float"):
        return model.to(getattr(torch, precision))
    from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    eight = precision == "8 bits"
    quantize_(
        model, Int8WeightOnlyConfig() if eight else PrototypeInt4WeightOnlyConfig(group_size=32)
    )
    return model


def bytes_of(tensor):
    if hasattr(tensor, "__tensor_flatten__"):
        return sum(bytes_of(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    return tensor.nbytes


def seconds_of_token(model):
    moments = []

    def note(_, scores):
        moments.append(time.perf_counter())
        return scores

    firesteel.reset()
    options = {"do_sample": False, "pad_token_id": 0, "eos_token_id": None}
    model.generate(
        full_size.tokens(1, 4), max_new_tokens=TOKENS, logits_processor=[note], **options
    )
    return (moments[-1] - moments[WARM_UP]) / (TOKENS - 1 - WARM_UP)


def write_gguf(path):
    import gguf

    model = full_size.smollm_135m()
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout


def seconds_in_llama_cpp(programs, path):
    options = "-p", 0, "-n", TOKENS, "-r", 1, "-t", torch.get_num_threads(), "-o", "json"
    return 1 / json.loads(run(programs / "llama-bench", "-m", path, *options))[0]["avg_ts"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--bandwidth", type=float, required=True)
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("precisions", nargs="*", default=FORMATS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Weights | MB | firesteel | Of the bandwidth | llama.cpp |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        whole, quantised = Path(folder, "whole.gguf"), Path(folder, "quantised.gguf")
        if args.llama_cpp:
            write_gguf(whole)
        for precision in args.precisions:
            model = model_in(precision).eval()
            size = sum(
                bytes_of(m.weight) for m in model.modules() if isinstance(m, torch.nn.Linear)
            )
            model.forward = firesteel.compile(model.forward)
            sides = [lambda model=model: seconds_of_token(model)]
            if args.llama_cpp:
                run(
                    args.llama_cpp / "llama-quantize",
                    "--pure",
                    whole,
                    quantised,
                    FORMATS[precision],
                )
                sides.append(lambda: seconds_in_llama_cpp(args.llama_cpp, quantised))
            rounds = [[side() for side in sides] for _ in range(ROUNDS)]
            ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
            share = size / ours / 1e9 / args.bandwidth
            other = f"{theirs[0] * 1e3:.1f} ms" if theirs else ""
            print(
                f"| {precision} | {size / 1e6:.0f} | {ours * 1e3:.1f} ms | {share:.0%} | {other} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
