import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(script, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / script, *arguments], text=True)


def test_demo():
    output = output_of("demo.py")
    assert float(re.search(r"largest difference +(\S+)", output)[1]) < 1e-4
    assert "1 recorded, 201 replayed" in output


@pytest.mark.parametrize("script", ["train_gpt.py", "physics_informed.py"])
def test_training_follows_eager(script):
    output = output_of(script, "--steps", "40")
    rows = re.findall(r"^ *\d+ +(\S+) +(\S+)$", output, re.MULTILINE)
    compiled, eager = ([float(loss) for loss in side] for side in zip(*rows, strict=True))
    assert compiled == pytest.approx(eager, rel=1e-2)
    assert compiled[-1] < compiled[0]
    assert int(re.search(r"(\d+) replayed", output)[1]) >= 35


def test_sentiment():
    output = output_of("sentiment.py", "A joy from start to finish.", "Dull.", "I want a refund.")
    labels = re.findall(r"^(\w+) .* \(eager: \1\)", output, re.MULTILINE)
    assert labels == ["POSITIVE", "NEGATIVE", "NEGATIVE"]
    assert int(re.search(r"(\d+) replayed", output)[1]) >= 2


def test_generate():
    output = output_of("generate.py", "Once upon a time", "--tokens", "12")
    assert "the same tokens: True" in output
    assert int(re.search(r"(\d+) replayed", output)[1]) >= 20


def test_finetune_lora():
    sizes = "--steps", "4", "--batch", "1", "--length", "8"
    output = output_of("finetune_lora.py", "--model", "distilbert/distilgpt2", *sizes)
    rows = re.findall(r"^ *\d+ +(\S+) +(\S+)$", output, re.MULTILINE)
    compiled, eager = ([float(loss) for loss in side] for side in zip(*rows, strict=True))
    assert len(rows) == 4 and compiled == pytest.approx(eager, rel=2e-2)
    assert int(re.search(r"(\d+) replayed", output)[1]) >= 2


def test_export_onnx(tmp_path):
    sentences = "A joy from start to finish.", "Dull.", "I want a refund."
    output = output_of("export_onnx.py", "--output", tmp_path / "model.onnx", *sentences)
    assert re.findall(r"^([A-Z]+)  ", output, re.MULTILINE) == ["POSITIVE", "NEGATIVE", "NEGATIVE"]
    assert float(re.search(r"largest difference from eager (\S+)", output)[1]) < 1e-4
