import pytest
import torch

from babylm.models.base import isolating
from tests.models.helpers import small_model, token_ids, with_hidden

MIXED = torch.tensor([True, False, True])


@pytest.mark.parametrize(
    ("option", "causal", "masks"),
    [
        *((option, causal, True) for option in ("tiny", "rotary_tiny") for causal in (True, False, MIXED)),
        ("gpt2", True, False),
        ("deberta", False, False),
        ("lstm.Lstm", True, False),
        ("networks.OneKindAtATime", MIXED, False),
        ("squared_relu.SquaredReluGptBert", False, False),
    ],
)
def test_a_piece_has_the_same_logits_packed_as_alone(option, causal, masks):
    model, ids = small_model(option, causal is True), token_ids(3, 24)
    ids[:, 0] = ids[0, 5] = ids[0, 6] = ids[0, 9] = ids[1, 20] = ids[2, 11] = 1
    real = torch.arange(24) < torch.tensor([24, 24, 17])[:, None]
    pieces = [(0, 0, 5), (0, 5, 6), (0, 6, 9), (0, 9, 24), (1, 0, 20), (1, 20, 24), (2, 0, 11), (2, 11, 17)]
    kinds = torch.as_tensor(causal).expand(3).tolist()
    alone = [with_hidden(model, ids[None, row, a:b], None, kinds[row], None) for row, a, b in pieces]
    positions = real.flatten().nonzero()[:, 0]
    with isolating(model, 1):
        packed = with_hidden(model, ids, real, causal, positions)
        few = model(ids, real, causal, positions[[40, 3, 60]])
    assert model.masks_documents == masks
    for found, wanted in zip(packed, zip(*alone, strict=True), strict=True):
        torch.testing.assert_close(found, torch.cat(wanted), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(few, packed[0][[40, 3, 60]], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(model(ids, real, causal, positions), packed[0], atol=1e-3)
