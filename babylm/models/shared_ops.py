"""What the transformers classes of our models share. Exports carry this file, so it imports nothing from babylm."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def padding_last(input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Move padding to the end of each row, so that absolute positions count from the first real token.

    Also returns the new flat index of each old one.
    """
    order = (attention_mask == 0).to(torch.uint8).argsort(dim=1, stable=True)
    rows, length = input_ids.shape
    moved_to = order.argsort(dim=1) + length * torch.arange(rows, device=order.device)[:, None]
    return input_ids.gather(1, order), attention_mask.gather(1, order).long(), moved_to.flatten()


def as_asked(output: Any, return_dict: bool | None) -> Any:
    return output.to_tuple() if return_dict is False else output


def token_loss(logits: Tensor, labels: Tensor | None, shift: bool = False) -> Tensor | None:
    if labels is None:
        return None
    if shift:
        logits, labels = logits[:, :-1], labels[:, 1:]
    return F.cross_entropy(logits.flatten(0, -2).float(), labels.flatten())


def pooled(hidden: Tensor, attention_mask: Tensor | None, last: bool) -> Tensor:
    """The state of each row's first real token, or of its last: [rows, width]."""
    real = hidden.new_ones(hidden.shape[:2]) if attention_mask is None else attention_mask
    seen = real.long().cumsum(1)
    chosen = (seen if last else seen.clamp(max=1)).argmax(1)
    return hidden[torch.arange(len(hidden), device=hidden.device), chosen]


def sequence_loss(logits: Tensor, labels: Tensor | None, config: Any) -> Tensor | None:
    if labels is None:
        return None
    logits = logits.float()
    if config.problem_type == "regression" or config.num_labels == 1:
        return F.mse_loss(logits, labels.float().view_as(logits))
    if config.problem_type == "multi_label_classification" or labels.is_floating_point():
        return F.binary_cross_entropy_with_logits(logits, labels.float())
    return F.cross_entropy(logits, labels.flatten())
