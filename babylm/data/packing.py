"""Cuts a token store into rows. Rows are only offsets, so one store serves every packing and length."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
from pydantic import PositiveInt

from babylm.data.store import WORD_COUNT, TokenStore


@dataclass(frozen=True)
class Rows:
    """Stretches of a store, each of which follows a start token if `bos`."""

    store: TokenStore
    starts: np.ndarray
    lengths: np.ndarray
    bos: bool
    # What did not make it into a row, in words for the log.
    losses: str
    # If so, a start token may open a document anywhere in a row, and the row -1 is an empty one.
    marks_documents: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.starts)

    def real(self, row_ids: np.ndarray) -> np.ndarray:
        """bool [rows, length], false at the padding up to the longest of these rows."""
        lengths = self.lengths[row_ids] + self.bos
        return np.arange(lengths.max()) < lengths[:, None]

    def places(self, row_ids: np.ndarray) -> np.ndarray:
        """Where each token is in the store, int64 [rows, length]; -1 at start tokens and padding."""
        columns = np.arange(self.real(row_ids).shape[1]) - self.bos
        is_text = (columns >= 0) & (columns < self.lengths[row_ids, None])
        return np.where(is_text, self.starts[row_ids, None] + columns, -1)

    def read(self, array: np.ndarray, row_ids: np.ndarray, start: int = 0, padding: int = 0) -> np.ndarray:
        """These rows of one of the store's per-token arrays, int64 [rows, length]."""
        places = self.places(row_ids)
        values = np.take(array, places, mode="clip").astype(np.int64)
        return np.where(places >= 0, values, np.where(self.real(row_ids), start, padding))

    def words(self, row_ids: np.ndarray) -> int:
        """The number of words that begin in these rows, or that their bytes are worth."""
        begun = self.read(self.store.marks, row_ids) & WORD_COUNT
        if self.store.bytes_per_word is None:
            return int(begun.sum())
        sizes = self.store.bytes_per_word[self.store.source_at(self.places(row_ids))]
        widths = self.read(self.store.widths, row_ids)
        return round(np.divide(widths, sizes, out=begun.astype(float), where=sizes > 0).sum())

    def anew(self, rng: np.random.Generator) -> "Rows":
        """As many rows, for an epoch."""
        return self

    @cached_property
    def middles(self) -> np.ndarray:
        """Where each row's middle token is in the store."""
        return self.starts + self.lengths // 2

    @cached_property
    def per_source(self) -> np.ndarray:
        """How many rows begin in each source."""
        ends = np.cumsum([source.tokens for source in self.store.sources])
        return np.diff(np.searchsorted(self.starts, ends), prepend=0)


class Packing(Protocol):
    @property
    def fills_rows(self) -> bool:
        """Whether every row of training has the full length."""

    def rows(self, store: TokenStore, seq_len: int, keep_rest: bool = False) -> Rows:
        """Rows of at most `seq_len` tokens, the start token included. With `keep_rest`, no token is left out."""


@dataclass(frozen=True)
class ConcatPacking:
    """All lines as one stream, cut into full rows."""

    bos: bool = True
    fills_rows = True

    def rows(self, store: TokenStore, seq_len: int, keep_rest: bool = False) -> Rows:
        total, length = len(store.tokens), seq_len - self.bos
        rest = 0 if keep_rest else total % length
        starts = np.arange(0, total - rest, length)
        return Rows(store, starts, np.minimum(length, total - starts), self.bos, f"the last {rest} tokens dropped")


@dataclass(frozen=True)
class SentencePacking:
    """One line a row."""

    bos: bool = True
    min_tokens: PositiveInt = 3
    fills_rows = False

    def rows(self, store: TokenStore, seq_len: int, keep_rest: bool = False) -> Rows:
        lengths, longest = np.diff(store.line_starts), seq_len - self.bos
        if keep_rest:
            # Or the text that is validated on would depend on the tokenizer.
            parts = -(-lengths // longest)
            within = (np.arange(parts.sum()) - np.repeat(parts.cumsum() - parts, parts)) * longest
            starts, rest = np.repeat(store.line_starts[:-1], parts) + within, np.repeat(lengths, parts) - within
            return Rows(store, starts, np.minimum(rest, longest), self.bos, "no token dropped")
        kept = lengths >= self.min_tokens
        excess = np.maximum(lengths[kept] - longest, 0)
        losses = (
            f"{np.count_nonzero(~kept):,} lines under {self.min_tokens} tokens skipped, "
            f"{np.count_nonzero(excess):,} truncated by {excess.sum():,} tokens in all"
        )
        return Rows(store, np.asarray(store.line_starts[:-1])[kept], lengths[kept] - excess, self.bos, losses)
