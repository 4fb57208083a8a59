"""docs/architecture.md is written by hand, but for the dumps of its example, which this renews."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/architecture.md"
REPORT = "\nprint(firesteel.explain(fast).to_json())"


def dumps_of(example: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output(
            [sys.executable, "-c", example + REPORT], env=os.environ | {"FIRESTEEL_DUMP": folder}
        )
        recorded, planned = (
            [path.read_text() for path in sorted(Path(folder).glob(f"*_{name}.txt"))]
            for name in ("recorded", "plan_memory")
        )
    report = json.loads(output)
    (segment,) = report["segments"]
    # The others are on torch's own attributes and state, and differ with its version.
    shown = r"(x|temperature|torch\.tanh|type\((x|history)\)|torch\.is_grad_enabled\(\))[ .]"
    guards = [guard["text"] for guard in segment["guards"] if re.match(shown, guard["text"])]
    plans = [dump[dump.index("plan, with") :] for dump in planned]
    counts = ("recordings", "replays", "fused_ops", "dispatched_ops")
    return {
        "checks": "\n".join(guards).replace(" and x.requires", "\n    and x.requires") + "\n",
        "graph": recorded[0],
        "plan": plans[0],
        "backward graph": recorded[1],
        "backward plan": plans[1],
        "stats": ", ".join(f"{name}={report['stats'][name]}" for name in counts) + "\n",
    }


def text() -> str:
    page = PAGE.read_text()
    dumps = dumps_of(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    for name, dump in dumps.items():
        before, rest = page.split(opening := f"<!-- {name} -->\n```\n")
        page = before + opening + dump + rest[rest.index("```") :]
    return page
