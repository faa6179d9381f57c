"""Keeps attention inside each document of a row. `documents` numbers them: int64 [rows, length], rising."""

from collections.abc import Callable

import torch
from torch import Tensor

_SHORTEST_PASS = 8

Forward = Callable[[Tensor, Tensor | None, bool | Tensor, Tensor], tuple[Tensor, Tensor | None]]


def pairs_within(documents: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Which keys each query may see: bool [rows, queries, keys]."""
    same = documents[:, :, None] == documents[:, None, :]
    return same if attention_mask is None else same & attention_mask[:, None, :]


def piece_by_piece(
    forward: Forward,
    input_ids: Tensor,
    attention_mask: Tensor | None,
    causal: bool | Tensor,
    positions: Tensor | None,
    documents: Tensor,
) -> tuple[Tensor, Tensor | None]:
    """For a network that takes no mask of pairs: each piece gets a row of its own, among those of about its length."""
    length, device = input_ids.shape[1], input_ids.device
    if positions is None:
        positions = torch.arange(input_ids.numel(), device=device)
    if not len(positions):
        return forward(input_ids, attention_mask, causal, positions)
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
        results.append(forward(ids, real, own, row * len(columns) + inside))
    order = torch.cat(places).argsort()
    states = [hidden for _, hidden in results if hidden is not None]
    return torch.cat([logits for logits, _ in results])[order], torch.cat(states)[order] if states else None
