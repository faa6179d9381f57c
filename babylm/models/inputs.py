"""What goes into a model: its tensors, the documents of a row, and windows over a long row."""

import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

# What goes into a model, and what its head reads.


class Inputs(NamedTuple):
    ids: Tensor  # int64 [rows, length]
    attention_mask: Tensor | None  # bool [rows, length], false at padding; None if there is none
    causal: bool | Tensor  # for all rows, or bool [rows]
    positions: Tensor | None = None  # int64 [n], into the flattened rows; None for all. The head sees only these
    documents: Tensor | None = None  # int64 [rows, length]; a token sees only those of its own number
    causal_rows: int | None = None  # if it is known that `causal` marks just the first so many rows
    # By row, [rows], or by token, [rows, length, ...]. A network gets those that its forward names.
    attached: Mapping[str, Tensor] = {}
    wants_layers: bool = False


class States(NamedTuple):
    vectors: Tensor | None  # [n, width]; None if the network does not show them
    logits: Tensor | None = None  # [n, outputs], from a network whose head cannot run by itself
    layers: Tensor | None = None  # [n, layers, width], if they are wanted: the first one's input, and each one's output


def named_by(forward: Callable[..., object], attached: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: values for name, values in attached.items() if name in inspect.signature(forward).parameters}


# Keeps attention inside each document of a row. `documents` numbers them: int64 [rows, length], rising.

_SHORTEST_PASS = 8


def pairs_within(documents: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Which keys each query may see: bool [rows, queries, keys]."""
    same = documents[:, :, None] == documents[:, None, :]
    return same if attention_mask is None else same & attention_mask[:, None, :]


def piece_by_piece(encode: Callable[[Inputs], States], inputs: Inputs) -> States:
    """For a network that takes no mask of pairs: each piece gets a row of its own, among those of about its length."""
    input_ids, attention_mask, causal, positions, documents, *_ = inputs
    assert documents is not None
    length, device = input_ids.shape[1], input_ids.device
    if positions is None:
        positions = torch.arange(input_ids.numel(), device=device)
    if not len(positions):
        return encode(inputs._replace(positions=positions, documents=None))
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
        sources = starts[pieces, None] + columns * real
        inside = (positions[places[-1]] - starts[pieces][row]).clamp(max=len(columns) - 1)
        own = causal[starts[pieces] // length] if isinstance(causal, Tensor) else causal
        attached = {
            name: values[starts[pieces] // length] if values.dim() == 1 else values.flatten(0, 1)[sources]
            for name, values in inputs.attached.items()
        }
        part = Inputs(input_ids.flatten()[sources], real, own, row * len(columns) + inside)
        results.append(encode(part._replace(attached=attached, wants_layers=inputs.wants_layers)))
    order = torch.cat(places).argsort()
    present = ([part for part in parts if part is not None] for parts in zip(*results, strict=True))
    return States(*(torch.cat(parts)[order] if len(parts) == len(results) else None for parts in present))


# Reads a row that is longer than those of a model's training through windows of that length.
#
# Each keeps the row's first token, which is the start token, and they overlap by half.

Places = TypeVar("Places", np.ndarray, Tensor)


def window_columns(length: int, window: int) -> np.ndarray:
    """Which of a row's `length` tokens each window holds: int64 [windows, window]."""
    starts = np.arange(0, length - window + _stride(window), _stride(window)).clip(max=length - window)
    columns = starts[:, None] + np.arange(window)
    columns[:, 0] = 0
    return columns


def window_of(places: Places, length: int, window: int, causal: bool | Tensor) -> tuple[Places, Places]:
    """For each place in the row, its window and its place there. It comes late if causal, and else in the middle."""
    stride = _stride(window)
    latest = window - 1 - (1 - causal * 1) * ((window - 1 - stride) // 2)
    number = ((places - latest + stride - 1) // stride).clip(0, -(-(length - window) // stride))
    return number, places - (number * stride).clip(0, length - window)


def _stride(window: int) -> int:
    return max(1, (window - 1) // 2)
