"""Run clang-tidy on every source file that has not passed in its present state before."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "firesteel" / "tidy"


def flags_of(command: str) -> list[str]:
    """The flags that decide what a file means. GCC's precompiled headers are of no use to clang."""
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    return [word for word in words if re.match(r"-(D|I|isystem|std=|m)", word)]


def own_text(file: Path, seen: set[Path]) -> str:
    """The file and the project's headers that it includes."""
    if file in seen or not file.exists():
        return ""
    seen.add(file)
    text = file.read_text()
    for name in re.findall(r'#include "(.+)"', text):
        text += own_text(ROOT / "src" / name, seen) + own_text(file.parent / name, seen)
    return text


def check(file: Path, flags: list[str]) -> bool:
    settings = [(ROOT / name).read_text() for name in (".clang-tidy", "requirements-dev.txt")]
    identity = "\n".join([*settings, *flags, own_text(file, set())]).replace(str(ROOT), "")
    stamp = CACHE / hashlib.sha256(identity.encode()).hexdigest()
    if stamp.exists():
        return True
    command = ["clang-tidy", "--quiet", str(file), "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main(build: Path) -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    jobs = [
        (Path(entry["file"]), flags_of(entry["command"]))
        for entry in entries
        if entry["file"].endswith(".cpp")
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda job: check(*job), jobs))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
