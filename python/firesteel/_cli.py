"""The command line."""

import argparse
import atexit
import os
import platform
import shutil
import sys
from pathlib import Path
from typing import Any, NoReturn

import torch

import firesteel
from firesteel import _compile, _cuda, _native, _settings
from firesteel._script import Module, Script


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _parser() -> _Parser:
    parser = _Parser(prog="firesteel", description=firesteel.__doc__)
    parser.add_argument("--version", action="version", version=firesteel.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run a script, with firesteel in place of torch.compile")
    run.add_argument("--report", metavar="OUT.html", help="write a page on what was compiled")
    run.add_argument(
        "--check", action="store_true", help="compare each replayed graph with its ops run unfused"
    )
    run.add_argument(
        "-m",
        dest="module",
        nargs=argparse.REMAINDER,
        help="a module in place of a script, and its own arguments",
    )
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script, and its own arguments")
    commands.add_parser(
        "info", help="print versions, the instruction set, the threads and the CUDA tier"
    )
    return parser


def _print_info() -> None:
    rows = {
        "firesteel": firesteel.__version__,
        "torch": torch.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "instruction set": _native.INSTRUCTION_SET,
        "threads": torch.get_num_threads(),
        "CUDA": _cuda.status(),
    }
    for name, value in rows.items():
        print(f"{name:16} {value}")


class _Checks:
    def __init__(self) -> None:
        self.runs = self.differences = 0

    def note(self, difference: str) -> None:
        self.runs += 1
        self.differences += bool(difference)
        if difference and self.differences == 1:
            print(f"firesteel: {difference}", file=sys.stderr)


def _write_report(path: Path, title: str, compiled: list[Any], process: int) -> None:
    if os.getpid() == process:
        from firesteel._report import collect, page

        reports = [collect.collect(each) for each in compiled if firesteel.stats(each).calls]
        path.write_text(page.render(reports, title), encoding="utf-8", errors="replace")


def _run(parser: _Parser, options: argparse.Namespace) -> int:
    argv = options.script[1:] if options.script[:1] == ["--"] else options.script
    if options.module is not None:
        argv = options.module + options.script
    if not argv:
        parser.error("run needs a script, or -m and a module")
    # Such as torchrun and accelerate.
    if options.module is None and not os.path.exists(argv[0]):
        argv[0] = shutil.which(argv[0]) or argv[0]
    path = Path(argv[0])
    report = Path(options.report).absolute() if options.report is not None else None
    try:
        script = Script(argv[0]) if options.module is None else Module()
    except OSError as error:
        parser.error(f"cannot read {path}: {error.strerror}")
    try:
        _settings.apply()
        if report is not None:
            if report.exists() and report.samefile(path):
                parser.error(f"the report would overwrite {path}")
            report.open("a").close()
    except OSError as error:
        parser.error(f"cannot write {options.report}: {error.strerror}")
    except ValueError as error:
        parser.error(str(error))

    checks, process = _Checks(), os.getpid()
    if report is not None:
        compiled: list[Any] = []
        _compile.watchers.append(compiled.append)
        # After the script's threads, and after its own exit handlers.
        atexit.register(_write_report, report, path.name, compiled, process)
    if options.check:
        _native.on_check(checks.note)
    firesteel.install()
    try:
        script.run(argv)
    except SystemExit as request:
        if request.code is not None and not (isinstance(request.code, int) and request.code == 0):
            raise
    finally:
        if options.check and os.getpid() == process:
            summary = f"{checks.differences} of {checks.runs} graph runs differ"
            print(f"firesteel: {summary}", file=sys.stderr)
    return int(checks.differences > 0)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.command == "run":
        return _run(parser, options)
    try:
        _print_info()
    except ValueError as error:
        parser.error(str(error))
    return 0
