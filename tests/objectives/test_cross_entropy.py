import pytest
import torch
from torch.nn import functional as F

from babylm.objectives.prediction import SummedCrossEntropy
from tests.lab import column


@pytest.mark.parametrize(("rows", "spread"), [(150, 3), (150, 200), (0, 1)])
def test_the_loss_in_pieces_and_its_gradient_are_torchs(rows, spread):
    torch.manual_seed(0)
    logits, targets = (spread * torch.randn(rows, 4096)).bfloat16().requires_grad_(), torch.randint(4096, (rows,))
    losses = SummedCrossEntropy.apply(logits, targets), F.cross_entropy(logits.float(), targets, reduction="sum")
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss / 7, logits)[0] for loss in losses))


def test_a_run_in_bfloat16_follows_the_one_in_float32(lab, tmp_path):
    runs = [
        lab.fit(tmp_path / precision, "model=rotary_tiny", "objective=clm", f"trainer.precision={precision}")[1]
        for precision in ("bf16-mixed", "32-true")
    ]
    rounded, exact = (column(rows, "train/loss") for rows in runs)
    assert rounded != exact and rounded == pytest.approx(exact, abs=0.02)
