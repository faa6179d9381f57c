"""The `shuffle=` options: controls that take word order out of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from babylm.data.shuffling import Shuffler

_LINE_START = 0x80


class WordOrder(Protocol):
    def order(self, row_ids: Sequence[int], marks: np.ndarray, movable: np.ndarray) -> np.ndarray | None:
        """For each place the column to take it from, int64 [rows, length]; None keeps the order.

        row_ids: the numbers of all rows of the global batch.
        marks: uint8 [rows, length], as in the token store.
        movable: bool [rows, length], false at special tokens and padding.
        """


@dataclass(frozen=True)
class KeepOrder:
    def order(self, row_ids: Sequence[int], marks: np.ndarray, movable: np.ndarray) -> None:
        return None


@dataclass(frozen=True)
class ShuffleLines(Shuffler):
    """Permutes the tokens or the words of each line. Nothing crosses a line break or a special token."""

    unit: Literal["tokens", "words"] = "words"

    def order(self, row_ids: Sequence[int], marks: np.ndarray, movable: np.ndarray) -> np.ndarray:
        rows, length = marks.shape
        unit_starts = movable if self.unit == "tokens" else movable & (marks > 0)
        # A stretch is a line, or the part of one that lies in this row. The end of a word that began
        # in an earlier row is no word: it stays in front, or it would be glued to another one.
        after_break = ~np.pad(movable, ((0, 0), (1, 0)))[:, :-1] | (marks >= _LINE_START)
        stretches = np.cumsum(after_break | ~movable)

        starts = np.flatnonzero(unit_starts)
        _, firsts, sizes = np.unique(stretches[starts], return_index=True, return_counts=True)
        stretches_per_row = np.bincount(starts[firsts] // length, minlength=rows)
        lengths = [part.tolist() for part in np.split(sizes, np.cumsum(stretches_per_row))[:-1]]
        permutations = self.permutations([str(int(row)) for row in row_ids], lengths)

        # Each unit's tokens are sorted under the place where the unit's new slot begins.
        slots = np.arange(rows * length)
        if permutations:
            slots[starts[np.concatenate(permutations) + np.repeat(firsts, sizes)]] = starts
        leads = (unit_starts | after_break | ~movable).ravel()
        leader = np.maximum.accumulate(np.where(leads, np.arange(rows * length), 0))
        return np.argsort(slots[leader].reshape(rows, length), axis=1, kind="stable").astype(np.int64)
