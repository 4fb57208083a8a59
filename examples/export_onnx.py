"""Export a pretrained classifier to ONNX, and run it in ONNX Runtime. Downloads the model."""

import argparse
import time
import timeit

import firesteel
import onnxruntime
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--output", default="sentiment.onnx")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval().requires_grad_(False)

    def inputs_for(sentences: list[str]) -> dict[str, torch.Tensor]:
        batch = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
        return {name: batch[name] for name in ("input_ids", "attention_mask")}

    example = inputs_for(["An example.", "Another one, which is longer."])
    changing = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    start = time.perf_counter()
    program = firesteel.export(model, (), example, dict.fromkeys(example, changing))
    print(f"exported in {time.perf_counter() - start:.2f} s")
    torch.onnx.export(program, f=options.output, external_data=False, verbose=False)

    session = onnxruntime.InferenceSession(options.output)
    inputs = inputs_for(options.sentences)
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    logits, eager = torch.from_numpy(session.run(None, arrays)[0]), model(**inputs).logits
    for sentence, row in zip(options.sentences, logits, strict=True):
        print(f"{model.config.id2label[int(row.argmax())]}  {sentence}")
    print(f"largest difference from eager {(logits - eager).abs().max():.1e}")
    for name, run in (
        ("ONNX Runtime", lambda: session.run(None, arrays)),
        ("eager", lambda: model(**inputs)),
    ):
        print(f"{name:13} {min(timeit.repeat(run, number=1, repeat=30)) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
