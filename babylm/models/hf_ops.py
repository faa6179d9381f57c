"""What the transformers classes of our models share. Exports carry this file, so it imports nothing from babylm."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.modeling_outputs import MaskedLMOutput


def as_asked(output: Any, return_dict: bool | None) -> Any:
    return output.to_tuple() if return_dict is False else output


def seen_keys(attention_mask: Tensor, keys: int) -> Tensor:
    """bool [rows, 1, queries or 1, keys], from a mask of [rows, keys], [rows, queries, keys] or with heads.

    A float mask of pairs is added to the scores if it has nothing over 0. A static cache's has spare keys.
    """
    mask = attention_mask[..., :keys]
    if mask.dim() == 2:
        return (mask != 0)[:, None, None]
    seen = torch.where((mask > 0).any(), mask > 0, mask == 0) if mask.is_floating_point() else mask != 0
    return seen if seen.dim() == 4 else seen[:, None]


def cached(cache: Any, key: Tensor, value: Tensor, layer: int, past: int) -> tuple[Tensor, Tensor]:
    """Add keys and values [rows, heads, new, size] to the `past` ones in `cache`, and return all."""
    end = past + key.shape[2]
    key, value = cache.update(key, value, layer, {"cache_position": torch.arange(past, end, device=key.device)})
    return key[:, :, :end], value[:, :, :end]


@dataclass
class NextTokenOutput(MaskedLMOutput):
    """Of a model that predicts a mask from the position before it, which is where scorers read it.

    The fill-mask pipeline reads the mask's own position. It alone adds the input ids to an output, and so shows itself.
    """

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "input_ids" and key not in self.keys():
            super().__setitem__("logits", self["logits"].roll(1, dims=1))
        super().__setitem__(key, value)


def masked_output(config: Any) -> Any:
    return NextTokenOutput if getattr(config, "babylm_backend", None) == "mntp" else MaskedLMOutput


def _mean(losses: Tensor, count: Any, options: dict[str, Any]) -> Tensor:
    """`Trainer` passes the count of its whole step, and then adds up the losses of the step's batches."""
    return losses.sum() / (count if (given := options.get("num_items_in_batch")) is None else given)


def token_loss(logits: Tensor, labels: Tensor | None, options: dict[str, Any], shift: bool = False) -> Tensor | None:
    if labels is None:
        return None
    if shift:
        logits, labels = logits[:, :-1], labels[:, 1:]
    losses = F.cross_entropy(logits.flatten(0, -2).float(), labels.flatten(), reduction="none")
    return _mean(losses, (labels != -100).sum(), options)


def pooled(hidden: Tensor, attention_mask: Tensor | None, last: bool) -> Tensor:
    """The state of each row's first real token, or of its last: [rows, width]."""
    real = hidden.new_ones(hidden.shape[:2])
    if attention_mask is not None:
        real = seen_keys(attention_mask, hidden.shape[1])[:, 0].any(dim=1).expand_as(real)
    seen = real.long().cumsum(1)
    chosen = (seen if last else seen.clamp(max=1)).argmax(1)
    return hidden[torch.arange(len(hidden), device=hidden.device), chosen]


def sequence_loss(logits: Tensor, labels: Tensor | None, config: Any, options: dict[str, Any]) -> Tensor | None:
    if labels is None:
        return None
    logits = logits.float()
    if config.problem_type == "regression" or config.num_labels == 1:
        losses = F.mse_loss(logits, labels.float().view_as(logits), reduction="none")
    elif config.problem_type == "multi_label_classification" or labels.is_floating_point():
        losses = F.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none")
    else:
        losses = F.cross_entropy(logits, labels.flatten(), reduction="none")
    return _mean(losses, (labels != -100).sum(), options)
