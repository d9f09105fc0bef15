import os
from pathlib import Path

import pytest

from shiftgauge.models.hub import limit_timeouts
from shiftgauge.process import tune_process

tune_process()  # as the command does; page faults would slow the networks down
import torch  # noqa: E402

torch.set_num_threads(1)  # the suite runs two processes


@pytest.fixture(autouse=True)
def seeded():
    """Random weights are the same in every run, whichever tests came before."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """Reference data that is not part of the project."""
    folder = os.environ.get("SHIFTGAUGE_SHARED")
    if not folder:
        pytest.skip("SHIFTGAUGE_SHARED is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def hub():
    """For tests that load real models from Hugging Face."""
    if not os.environ.get("SHIFTGAUGE_HUB"):
        pytest.skip("SHIFTGAUGE_HUB is not set")
    limit_timeouts()  # these tests also call timm and transformers themselves
