"""Gives any model the cheap dropout of fast_ops.py on a CPU, without touching its code."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from babylm.models.fast_ops import dropout


class CheapDropout(TorchFunctionMode):
    """Inside this context, torch's dropout is replaced, also within its attention."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout:
            func = dropout
        elif func is F.scaled_dot_product_attention:
            func = _attention
        return func(*args, **kwargs or {})


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if not dropout_p:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if enable_gqa and (group := query.shape[-3] // key.shape[-3]) > 1:
        key, value = key.repeat_interleave(group, -3), value.repeat_interleave(group, -3)
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        # Finite, so that a query with nothing to see gives no NaN.
        lowest = torch.finfo(scores.dtype).min / 2
        added = ~attn_mask * lowest if attn_mask.dtype == torch.bool else attn_mask.clamp(min=lowest)
        scores = scores + added.to(scores.dtype)
    return dropout(scores.softmax(-1), dropout_p).to(value.dtype) @ value
