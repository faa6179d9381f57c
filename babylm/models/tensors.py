"""What goes into a model, and what its head reads."""

from typing import NamedTuple

from torch import Tensor


class Inputs(NamedTuple):
    ids: Tensor  # int64 [rows, length]
    attention_mask: Tensor | None  # bool [rows, length], false at padding; None if there is none
    causal: bool | Tensor  # for all rows, or bool [rows]
    positions: Tensor | None = None  # int64 [n], into the flattened rows; None for all. The head sees only these
    documents: Tensor | None = None  # int64 [rows, length]; a token sees only those of its own number
    causal_rows: int | None = None  # if it is known that `causal` marks just the first so many rows


class States(NamedTuple):
    vectors: Tensor | None  # [n, width]; None if the network does not show them
    logits: Tensor | None = None  # [n, outputs], from a network whose head cannot run by itself
