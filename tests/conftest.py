import os
import signal

import firesteel
import pytest
import torch

from tests.cuda import stand_in

pytest.register_assert_rewrite("cases.collecting")
stand_in.follow_environment()


def pytest_pycollect_makemodule(module_path, parent):
    from cases.collecting import CaseFile

    if module_path.name.startswith("cases_"):
        return CaseFile.from_parent(parent, path=module_path)
    return None


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    firesteel.reset()
    yield
    if "FIRESTEEL_TEST_STAND_IN" in os.environ:
        assert not stand_in.settle_accounts()


# A shell ignores Ctrl-C for what it starts in the background, and some tests wait for one.
signal.signal(signal.SIGINT, signal.default_int_handler)
