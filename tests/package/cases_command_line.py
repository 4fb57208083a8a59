"""A script under `firesteel run` behaves as under `python`."""

import subprocess
import sys
import tempfile

from cases.calling import attempt


def outcome_of(function, *args):
    """The result, or the name of the error."""
    try:
        return function(*args)
    except (Exception, KeyboardInterrupt) as error:
        return type(error).__name__


def case_exit_with_an_empty_message_any(jit):
    """`sys.exit("")` is a failure, with status 1."""
    runner = [] if jit(outcome_of) is attempt else ["-m", "firesteel", "run"]
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        script.write("import sys\nsys.exit('')\n")
        script.flush()
        yield subprocess.run([sys.executable, *runner, script.name], capture_output=True).returncode
