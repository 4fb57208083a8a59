import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(script, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / script, *arguments], text=True)


def test_demo():
    output = output_of("demo.py")
    assert float(re.search(r"largest difference +(\S+)", output)[1]) < 1e-4
    assert "1 recorded, 201 replayed" in output


def test_sentiment():
    output = output_of("sentiment.py", "A joy from start to finish.", "Dull.", "I want a refund.")
    labels = re.findall(r"^(\w+) .* \(eager: \1\)", output, re.MULTILINE)
    assert labels == ["POSITIVE", "NEGATIVE", "NEGATIVE"]
    assert int(re.search(r"(\d+) replayed", output)[1]) >= 2
