"""Packs documents into full rows. Each opens with the start token, and an epoch holds every token once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from babylm.data.packing import Rows
from babylm.data.store import TokenStore


@dataclass(frozen=True)
class DocumentPacking:
    """`isolate` keeps attention inside each document. `shuffle` orders and cuts them anew in each epoch."""

    blank_lines: bool = False
    isolate: bool = False
    shuffle: bool = False
    fills_rows = True

    def rows(self, store: TokenStore, seq_len: int, keep_rest: bool = False) -> Rows:
        bounds = np.append(store.line_starts[store.document_lines(self.blank_lines)], len(store.tokens))
        return _cut(store, bounds[:-1], np.diff(bounds), seq_len, not keep_rest, self.shuffle and not keep_rest)


@dataclass(frozen=True)
class _DocumentRows(Rows):
    """`starts` are offsets into a stream in which each document follows a marker.

    A row that has too little text is filled with markers, which are never targets. So it needs no padding mask.
    """

    firsts: np.ndarray  # where each document begins in the store
    markers: np.ndarray  # where its marker is in the stream, and at last the stream's length
    seq_len: int
    fills: bool
    shuffles: bool
    marks_documents = True

    def real(self, row_ids: np.ndarray) -> np.ndarray:
        return np.ones((len(row_ids), self.seq_len), bool) if self.fills else super().real(row_ids)

    def places(self, row_ids: np.ndarray) -> np.ndarray:
        offsets = super().places(row_ids)
        places, is_marker = _locate(offsets, self.firsts, self.markers)
        return np.where((offsets < 0) | is_marker | (row_ids[:, None] < 0), -1, places)

    @cached_property
    def middles(self) -> np.ndarray:
        return _locate(self.starts + self.lengths // 2, self.firsts, self.markers)[0]

    @cached_property
    def per_source(self) -> np.ndarray:
        return np.bincount(self.store.source_at(self.middles), minlength=len(self.store.sources))

    def anew(self, rng: np.random.Generator) -> Rows:
        if not self.shuffles:
            return self
        # A source's documents stay together, so that a row belongs to one source and can be given its weight.
        sources = rng.permutation(len(self.store.sources))[self.store.source_at(self.firsts)]
        order = np.lexsort((rng.random(len(sources)), sources))
        sizes, lead = np.diff(self.markers) - 1, int(rng.integers(self.seq_len - 1))
        return _cut(self.store, self.firsts[order], sizes[order], self.seq_len, True, True, lead)


def _locate(offsets: np.ndarray, firsts: np.ndarray, markers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places in the store, and which offsets are markers. A marker has its document's first place."""
    offsets = offsets.clip(0, markers[-1] - 1)
    documents = np.searchsorted(markers, offsets, side="right") - 1
    inside = offsets - markers[documents]
    return firsts[documents] + np.maximum(inside - 1, 0), inside == 0


def _cut(
    store: TokenStore, firsts: np.ndarray, sizes: np.ndarray, seq_len: int, fills: bool, shuffles: bool, lead: int = 0
) -> Rows:
    """The first row is shorter by `lead`, which moves every cut. The number of rows does not depend on it."""
    markers, length = np.append(0, np.cumsum(sizes + 1)), seq_len - 1
    count = -(-(markers[-1] + shuffles * (length - 1)) // length)
    cuts = (np.arange(count + 1) * length - lead).clip(0, markers[-1])
    # The row's own start token stands for a marker that would come first.
    starts = cuts[:-1] + np.isin(cuts[:-1], markers[:-1])
    lengths = np.maximum(cuts[1:] - starts, 0)
    order = np.argsort(store.source_at(_locate(starts + lengths // 2, firsts, markers)[0]), kind="stable")
    losses = f"{len(firsts):,} document{'s' * (len(firsts) != 1)}, no token dropped"
    return _DocumentRows(store, starts[order], lengths[order], True, losses, firsts, markers, seq_len, fills, shuffles)
