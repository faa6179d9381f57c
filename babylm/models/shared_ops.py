"""What training and the transformers classes share. Exports carry this file, so it imports nothing from babylm."""

import torch
from torch import Tensor


def padding_last(input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Move padding to the end of each row, so that absolute positions count from the first real token.

    Also returns the new flat index of each old one.
    """
    order = (attention_mask == 0).to(torch.uint8).argsort(dim=1, stable=True)
    rows, length = input_ids.shape
    moved_to = order.argsort(dim=1) + length * torch.arange(rows, device=order.device)[:, None]
    return input_ids.gather(1, order), attention_mask.gather(1, order).long(), moved_to.flatten()
