import firesteel
import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    firesteel.reset()
