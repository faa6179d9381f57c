"""A token store that still knows its text, and a view of one with its lines in another order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from babylm.corpus.documents import Annotations, Column, annotate
from babylm.corpus.sources import Source
from babylm.data.store import TokenStore
from babylm.tokenization.folder import read_parts


class CorpusStore(TokenStore):
    """Documents and columns are read when they are first asked for, so one store serves every packing."""

    def __init__(self, folder: Path, texts: Sequence[Source], tokenizer_folder: Path, cache_root: Path) -> None:
        super().__init__(folder)
        self.cache_root, self._texts, self._tokenizer_folder = cache_root, texts, tokenizer_folder
        if any(text.scan.bytes_per_word for text in texts):
            self.bytes_per_word = np.array([text.scan.bytes_per_word or 0.0 for text in texts])
            self.sources = [replace(own, words=text.words) for own, text in zip(self.sources, texts, strict=True)]

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's workers get it without its text, whose index grows with the corpus."""
        counting = (
            {} if self.bytes_per_word is None else {"bytes_per_word": self.bytes_per_word, "sources": self.sources}
        )
        return type(self), (self.folder, (), self._tokenizer_folder, self.cache_root), counting

    def lines(self) -> Iterator[str]:
        kept, lines = self._kept(self._annotations().documents.size), self._all_lines()
        return lines if kept is None else compress(lines, kept)

    def document_lines(self, blank_lines: bool = False) -> np.ndarray:
        documents = self._of_kept_lines(self._annotations(blank_lines).documents)
        return np.flatnonzero(np.diff(documents, prepend=-1))

    def column(self, column: Column) -> np.ndarray:
        """For each line, the number in this column of its table's row."""
        return self._of_kept_lines(self._annotations(column=column).values)

    def _annotations(self, blank_lines: bool = False, column: Column | None = None) -> Annotations:
        assert self._texts, "a copy of a store has no text"
        return annotate(self._texts, self.cache_root, blank_lines, column)

    def _all_lines(self) -> Iterator[str]:
        return chain.from_iterable(text.lines() for text in self._texts)

    def _of_kept_lines(self, values: np.ndarray) -> np.ndarray:
        kept = self._kept(len(values))
        return values if kept is None else values[kept]

    def _kept(self, lines: int) -> np.ndarray | None:
        """A pretrained tokenizer may have no token for a line, which is then not in the store."""
        if lines == len(self.line_starts) - 1:
            return None
        backend = read_parts(self._tokenizer_folder)[0]
        return np.fromiter((len(backend.encode(line, add_special_tokens=False)) for line in self._all_lines()), bool)


class Reordered(TokenStore):
    """`store` with its lines in `order`, which keeps each among those of its source. No token is copied."""

    def __init__(self, store: TokenStore, order: np.ndarray) -> None:
        self._store, self._order = store, order
        self.folder, self.sources, self.counts = store.folder, store.sources, store.counts
        self.bytes_per_word = store.bytes_per_word
        self.line_starts = np.append(0, np.cumsum(np.diff(store.line_starts)[order]))
        shifts = store.line_starts[order] - self.line_starts[:-1]
        views: list[Any] = [
            _View(array, self.line_starts, shifts) for array in (store.tokens, store.marks, store.widths)
        ]
        self.tokens, self.marks, self.widths = views

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._store, self._order)

    def document_lines(self, blank_lines: bool = False) -> np.ndarray:
        """A line that no longer follows the one before it opens a document too."""
        opened = np.isin(self._order, self._store.document_lines(blank_lines))
        return np.flatnonzero(opened | (np.diff(self._order, prepend=-2) != 1))


class _View:
    def __init__(self, array: np.ndarray, line_starts: np.ndarray, shifts: np.ndarray) -> None:
        self._array, self._line_starts, self._shifts = array, line_starts, shifts

    def __len__(self) -> int:
        return len(self._array)

    def take(self, places: np.ndarray, **_: Any) -> np.ndarray:
        places = np.clip(places, 0, len(self) - 1)
        return self._array[places + self._shifts[np.searchsorted(self._line_starts, places, side="right") - 1]]

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.take(np.arange(len(self)))
