import pytest
import torch


@pytest.fixture(autouse=True)
def _default_matmul_precision():
    """Commands tune this setting for their whole process."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    yield
    torch.set_float32_matmul_precision(before)
