import os

import pytest
import torch
from firesteel import _cuda

from tests.cuda import stand_in

ON_GPU = "FIRESTEEL_TEST_GPU" in os.environ


class NoStandIn:
    def __getattr__(self, name):
        pytest.skip("it needs the stand-in")


def counting(method, counter):
    def counted(*arguments):
        setattr(stand_in.Capture, counter, getattr(stand_in.Capture, counter) + 1)
        return method(*arguments)

    return counted


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """The CUDA target, on the stand-in or on a device. It may retire nothing."""
    if ON_GPU:
        for name, counter in (("__init__", "begun"), ("replay", "replays")):
            monkeypatch.setattr(
                _cuda.Capture, name, counting(getattr(_cuda.Capture, name), counter)
            )
        # Unlike set_default_device, this installs no torch function mode.
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
    earlier = stand_in.retirements()
    yield NoStandIn() if ON_GPU else stand_in.switch_on(tmp_path)
    retired = [each for each in stand_in.retirements() if each not in earlier]
    if ON_GPU:
        torch.set_default_tensor_type(torch.FloatTensor)
    else:
        stand_in.settle_accounts()
        stand_in.switch_off()
    assert not retired, retired[0]


@pytest.fixture
def switch_on(tmp_path):
    """For tests that set the stand-in up themselves."""
    if ON_GPU:
        pytest.skip("it needs the stand-in")
    yield lambda cache=tmp_path, **how: stand_in.switch_on(cache, **how)
    stand_in.switch_off()
