"""What the loader delivers: token ids, and no masks or labels."""

from collections.abc import Mapping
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
    word_starts: Tensor | None = None  # bool [rows, length]
    documents: Tensor | None = None  # int64 [rows, length], the number of each token's document in its row
    figures: Mapping[str, float] | None = None  # of the text, for the log
    language: str | None = None  # in validation: the one whose own figures it counts for
