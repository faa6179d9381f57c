"""The `data.*` keys that shape batches, and the word budget."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from babylm.errors import require


@dataclass(frozen=True)
class BatchSettings:
    """`seq_len_schedule` holds pairs: a shorter row length, and the share of the run up to which it applies."""

    max_seq_len: PositiveInt = 128
    batch_size: PositiveInt = 32
    micro_batch_size: PositiveInt | None = None
    seq_len_schedule: tuple[tuple[PositiveInt, float], ...] = ()
    sampling_alpha: NonNegativeFloat = 1.0
    num_workers: NonNegativeInt = 0
    source_weights: dict[str, NonNegativeFloat] | None = None

    def __post_init__(self) -> None:
        require(self.max_seq_len >= 4, f"data.max_seq_len={self.max_seq_len}: a row needs at least 4 tokens.")
        stages = [(3, 0.0), *self.seq_len_schedule, (self.max_seq_len, 1.0)]
        require(
            all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(stages)),
            "data.seq_len_schedule needs [length, until] pairs in which both rise, with lengths from 4 to "
            f"under data.max_seq_len={self.max_seq_len} and shares of the run between 0 and 1.",
        )
        for length, _ in self.seq_len_schedule:
            require(
                self.tokens_per_step % length == 0,
                f"data.seq_len_schedule: rows of {length} cannot fill a step of {self.tokens_per_step} tokens "
                "(data.batch_size times data.max_seq_len).",
            )

    @property
    def tokens_per_step(self) -> int:
        return self.batch_size * self.max_seq_len


@dataclass(frozen=True)
class WordBudget:
    max_corpus_words: PositiveInt | None = None
    max_words_seen: PositiveInt | None = None
    milestones: Literal["log"] | list[NonNegativeInt] | bool = True
    outside_words: NonNegativeInt | None = None
