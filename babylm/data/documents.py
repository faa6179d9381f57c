"""Packs documents into full rows. Each opens with the start token, and an epoch holds every token once."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from babylm.data.packing import Rows
from babylm.data.store import TokenStore


@dataclass(frozen=True)
class DocumentPacking:
    """`isolate` keeps attention inside each document. `shuffle` orders and cuts them anew in each epoch.

    With `line_starts`, each line opens with the start token too, but keeps its place in its document.
    """

    blank_lines: bool = False
    isolate: bool = False
    shuffle: bool = False
    line_starts: bool = False
    fills_rows = True

    def rows(self, store: TokenStore, seq_len: int, keep_rest: bool = False) -> Rows:
        firsts = store.line_starts[store.document_lines(self.blank_lines)]
        bounds = np.unique(store.line_starts) if self.line_starts else np.append(firsts, len(store.tokens))
        documents = (
            np.searchsorted(firsts, bounds[:-1], side="right") - 1 if self.line_starts else np.arange(len(firsts))
        )
        pieces = _Pieces(bounds[:-1], np.diff(bounds), documents)
        return _cut(store, pieces, seq_len, not keep_rest, self.shuffle and not keep_rest)


class _Pieces(NamedTuple):
    """The stretches of the store that follow a marker: documents, or their lines."""

    firsts: np.ndarray  # where each begins in the store
    sizes: np.ndarray
    documents: np.ndarray  # the number of the document that it is or is in


@dataclass(frozen=True)
class _DocumentRows(Rows):
    """`starts` are offsets into a stream in which each piece follows a marker.

    A row that has too little text is filled with markers, which are never targets. So it needs no padding mask.
    """

    pieces: _Pieces
    markers: np.ndarray  # where each one's marker is in the stream, and at last the stream's length
    seq_len: int
    fills: bool
    shuffles: bool
    marks_documents = True

    def real(self, row_ids: np.ndarray) -> np.ndarray:
        return np.ones((len(row_ids), self.seq_len), bool) if self.fills else super().real(row_ids)

    def places(self, row_ids: np.ndarray) -> np.ndarray:
        # A step asks for its tokens, its marks and its words in turn.
        if (key := row_ids.tobytes()) not in self._last_places:
            self._last_places.clear()
            self._last_places[key] = self._places(row_ids)
        return self._last_places[key]

    @cached_property
    def _last_places(self) -> dict[bytes, np.ndarray]:
        return {}

    def _places(self, row_ids: np.ndarray) -> np.ndarray:
        """It looks up each row's start and counts the markers from there: there may be millions to search."""
        starts, width = self.starts[row_ids, None], self.real(row_ids).shape[1]
        first = np.searchsorted(self.markers, starts, side="right") - 1
        columns = np.arange(width)
        # Column 0 is the row's own start token, and the spare last one takes the markers beyond the row.
        ahead = np.minimum(self.markers.take(first + 1 + columns, mode="clip") - starts + 1, width)
        is_marker = np.zeros((len(row_ids), width + 1), bool)
        np.put_along_axis(is_marker, ahead, True, axis=1)
        pieces = first + is_marker[:, :width].cumsum(axis=1)
        inside = starts + columns - 2 - self.markers.take(pieces, mode="clip")
        is_text = (inside >= 0) & (columns > 0) & (columns <= self.lengths[row_ids, None]) & (row_ids[:, None] >= 0)
        return np.where(is_text, self.pieces.firsts.take(pieces, mode="clip") + inside, -1)

    @cached_property
    def middles(self) -> np.ndarray:
        return _locate(self.starts + self.lengths // 2, self.pieces.firsts, self.markers)

    @cached_property
    def per_source(self) -> np.ndarray:
        return np.bincount(self.store.source_at(self.middles), minlength=len(self.store.sources))

    def anew(self, rng: np.random.Generator) -> Rows:
        if not self.shuffles:
            return self
        # A source's documents stay together, so that a row belongs to one source and can be given its weight.
        firsts, _, documents = self.pieces
        sources = rng.permutation(len(self.store.sources))[self.store.source_at(firsts)]
        order = np.lexsort((rng.random(documents.max() + 1)[documents], sources))
        lead = int(rng.integers(self.seq_len - 1))
        return _cut(self.store, _Pieces(*(values[order] for values in self.pieces)), self.seq_len, True, True, lead)


def _locate(offsets: np.ndarray, firsts: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """The places in the store. A marker has its piece's first place."""
    offsets = offsets.clip(0, markers[-1] - 1)
    pieces = np.searchsorted(markers, offsets, side="right") - 1
    return firsts[pieces] + np.maximum(offsets - markers[pieces] - 1, 0)


def _cut(store: TokenStore, pieces: _Pieces, seq_len: int, fills: bool, shuffles: bool, lead: int = 0) -> Rows:
    """The first row is shorter by `lead`, which moves every cut. The number of rows does not depend on it."""
    firsts, markers, length = pieces.firsts, np.append(0, np.cumsum(pieces.sizes + 1)), seq_len - 1
    count = -(-(markers[-1] + shuffles * (length - 1)) // length)
    cuts = (np.arange(count + 1) * length - lead).clip(0, markers[-1])
    # The row's own start token stands for a marker that would come first.
    starts = cuts[:-1] + ((markers[np.searchsorted(markers, cuts[:-1])] == cuts[:-1]) & (cuts[:-1] < markers[-1]))
    lengths = np.maximum(cuts[1:] - starts, 0)
    order = np.argsort(store.source_at(_locate(starts + lengths // 2, firsts, markers)), kind="stable")
    documents = pieces.documents.max(initial=-1) + 1
    losses = f"{documents:,} document{'s' * int(documents != 1)}, no token dropped"
    return _DocumentRows(store, starts[order], lengths[order], True, losses, pieces, markers, seq_len, fills, shuffles)
