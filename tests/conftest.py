import pytest
import torch

import firesteel


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    firesteel.reset()
