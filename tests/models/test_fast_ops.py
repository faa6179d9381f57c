import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from babylm.models.cpu import CheapDropout
from babylm.models.fast_ops import Dropout


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    ones = torch.ones(999, 1001, requires_grad=True)
    first, second = Dropout(rate)(ones), Dropout(rate)(ones)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    dropped = (first == 0).float()
    assert dropped.mean() == pytest.approx(rate, abs=0.002)
    assert (dropped[:, 1:] * dropped[:, :-1]).mean() == pytest.approx(rate**2, abs=0.002)
    assert (dropped * (second == 0)).mean() == pytest.approx(rate**2, abs=0.002)
    assert torch.equal(torch.autograd.grad(first.sum(), ones)[0], first)
    assert torch.equal(Dropout(rate).eval()(ones), ones)


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"attn_mask": torch.arange(6)[None] < 4, "scale": 0.2},
        {"attn_mask": torch.linspace(-2, 0, 6)[None]},
    ],
)
def test_attention_with_cheap_dropout_is_torchs_attention_with_some_weights_dropped(options):
    torch.manual_seed(0)
    # With the identity for values, the result is the attention weights themselves.
    inputs = torch.randn(50, 4, 6, 8), torch.randn(50, 2, 6, 8), torch.eye(6).expand(50, 2, 6, 6)
    weights = F.scaled_dot_product_attention(*inputs, **options, enable_gqa=True)
    torch.manual_seed(1)
    with CheapDropout():
        found = F.scaled_dot_product_attention(*inputs, **options, enable_gqa=True, dropout_p=0.25)
    torch.manual_seed(1)
    torch.testing.assert_close(found, Dropout(0.25)(weights))


def test_tuning_the_cpu_keeps_float32_precision():
    # In a process of its own, because the settings last.
    script = """
import torch
from babylm.models.cpu import tune_cpu
tune_cpu()
torch.manual_seed(0)
a, b = torch.randn(2, 4, 512, 512)
for left, right in [(a, b), (a[0], b[0].T)]:
    assert (left @ right - left.double() @ right.double()).abs().max() < 1e-3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
