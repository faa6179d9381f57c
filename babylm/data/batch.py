"""What the loader delivers: token ids, and no masks or labels."""

from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """The rows of one step over all ranks. Each rank masks them all, alike, and computes only its share."""

    number: int
    tokens: Tensor  # int64 [rows, length]
    attention_mask: Tensor | None  # bool [rows, length], false at padding; None if there is none
    real_tokens: int
    words: int
    widths: Tensor | None = None  # in validation: the bytes of raw text behind each token
