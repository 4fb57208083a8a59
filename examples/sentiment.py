"""Label sentences as positive or negative with a pretrained DistilBERT, compiled and eager."""

import argparse
import sys

import firesteel
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+")
    sentences = parser.parse_args().sentences

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    compiled = firesteel.compile(model)

    # Padded to one length, all sentences share a trace. The first call records it.
    batch = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
    rows = [{name: ids[i : i + 1] for name, ids in batch.items()} for i in range(len(sentences))]
    disagreements = 0
    with torch.no_grad():
        compiled(**rows[0])
        for sentence, row in zip(sentences, rows, strict=True):
            score, label = compiled(**row).logits[0].softmax(-1).max(-1)
            eager_label = model(**row).logits[0].argmax()
            names = [model.config.id2label[int(index)] for index in (label, eager_label)]
            print(f"{names[0]} {score:.4f} (eager: {names[1]})  {sentence}")
            disagreements += names[0] != names[1]
    counts = firesteel.stats(compiled)
    print(f"{counts.recordings} recorded, {counts.replays} replayed")
    return 1 if disagreements else 0


if __name__ == "__main__":
    sys.exit(main())
