import signal

import firesteel
import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    firesteel.reset()


# A shell ignores Ctrl-C for what it starts in the background, and some tests wait for one.
signal.signal(signal.SIGINT, signal.default_int_handler)
