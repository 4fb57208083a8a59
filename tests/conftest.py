import signal

import firesteel
import pytest
import torch

pytest.register_assert_rewrite("cases.collecting")


def pytest_pycollect_makemodule(module_path, parent):
    from cases.collecting import CaseFile

    if module_path.name.startswith("cases_"):
        return CaseFile.from_parent(parent, path=module_path)
    return None


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    firesteel.reset()


# A shell ignores Ctrl-C for what it starts in the background, and some tests wait for one.
signal.signal(signal.SIGINT, signal.default_int_handler)
