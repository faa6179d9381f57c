import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and several threads each would only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["COLUMNS"] = "200"
os.environ["WANDB_MODE"] = "offline"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("BABYLM_DATA"):
        pytest.skip("BABYLM_DATA is not set")
    return Path(os.environ["BABYLM_DATA"]).resolve()


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that is imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    from tests.lab import Lab

    return Lab(tmp_path_factory.mktemp("lab"))
