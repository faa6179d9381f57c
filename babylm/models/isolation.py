"""Keeps attention inside each document of a row. `documents` numbers them: int64 [rows, length], rising."""

from collections.abc import Callable

import torch
from torch import Tensor

from babylm.models.tensors import Inputs, States

_SHORTEST_PASS = 8


def pairs_within(documents: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Which keys each query may see: bool [rows, queries, keys]."""
    same = documents[:, :, None] == documents[:, None, :]
    return same if attention_mask is None else same & attention_mask[:, None, :]


def piece_by_piece(encode: Callable[[Inputs], States], inputs: Inputs) -> States:
    """For a network that takes no mask of pairs: each piece gets a row of its own, among those of about its length."""
    input_ids, attention_mask, causal, positions, documents, _ = inputs
    assert documents is not None
    length, device = input_ids.shape[1], input_ids.device
    if positions is None:
        positions = torch.arange(input_ids.numel(), device=device)
    if not len(positions):
        return encode(Inputs(input_ids, attention_mask, causal, positions))
    opens = (documents.diff(dim=1, prepend=documents[:, :1] - 1) > 0).flatten()
    piece_of, starts = opens.cumsum(0) - 1, opens.nonzero()[:, 0]
    sizes = torch.bincount(
        piece_of if attention_mask is None else piece_of[attention_mask.flatten()], minlength=len(starts)
    )
    wanted = piece_of[positions]
    groups = sizes[wanted].clamp(min=_SHORTEST_PASS).log2().ceil()
    results, places = [], []
    for group in groups.unique():
        places.append((groups == group).nonzero()[:, 0])
        pieces, row = wanted[places[-1]].unique(return_inverse=True)
        columns = torch.arange(int(sizes[pieces].max()), device=device)
        real = columns < sizes[pieces, None]
        ids = input_ids.flatten()[starts[pieces, None] + columns * real]
        inside = (positions[places[-1]] - starts[pieces][row]).clamp(max=len(columns) - 1)
        own = causal[starts[pieces] // length] if isinstance(causal, Tensor) else causal
        results.append(encode(Inputs(ids, real, own, row * len(columns) + inside)))
    order = torch.cat(places).argsort()
    present = ([part for part in parts if part is not None] for parts in zip(*results, strict=True))
    return States(*(torch.cat(parts)[order] if len(parts) == len(results) else None for parts in present))
