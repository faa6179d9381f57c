"""Encodes text by looking its words up, so that each distinct one is tokenized only once."""

from array import array
from collections.abc import Callable
from itertools import repeat

import numpy as np
import pyarrow as pa


class WordTable:
    """Keeps an entry of `dtype` for each token. Starts again beyond `max_words`, or 16 times as many entries."""

    def __init__(self, dtype: np.dtype, max_words: int) -> None:
        self._dtype, self._max_words = dtype, max_words
        self._numbers: dict[str, int] = {}
        # Word k has the bytes from _offsets[k] to _offsets[k + 1].
        self._offsets, self._entries = array("q", [0]), bytearray()

    def encode(
        self, text: np.ndarray, cuts: np.ndarray, tokenize: Callable[[list[str]], tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The entries of the words between the offsets `cuts` of UTF-8 bytes, and the cuts' places among them.

        `tokenize` gives the entries of new words, and the place at which each word's end.
        """
        size = self._dtype.itemsize
        if len(self._numbers) > self._max_words or len(self._entries) > 16 * self._max_words * size:
            self._numbers, self._offsets, self._entries = {}, array("q", [0]), bytearray()
        # Arrow finds the distinct words, so that only those become Python strings.
        coded = _view(pa.string(), len(cuts) - 1, cuts.astype(np.int32, copy=False), text).dictionary_encode()
        words = coded.dictionary.to_pylist()
        numbers = np.fromiter(map(self._numbers.get, words, repeat(-1)), np.int64, len(words))
        if new := [words[place] for place in np.flatnonzero(numbers < 0).tolist()]:
            entries, ends = tokenize(new)
            self._offsets.extend((ends * size + len(self._entries)).tolist())
            self._entries += entries.tobytes()
            numbers[numbers < 0] = fresh = range(len(self._numbers), len(self._numbers) + len(new))
            self._numbers.update(zip(new, fresh, strict=True))
        table = _view(pa.large_binary(), len(self._numbers), self._offsets, self._entries)
        _, offsets, content = table.take(_view(pa.int64(), len(words), numbers)).take(coded.indices).buffers()
        places = np.frombuffer(offsets, np.int64, len(cuts)) // size
        return np.frombuffer(content, self._dtype, places[-1]), places


def _view(kind: pa.DataType, length: int, *buffers: object) -> pa.Array:
    """Not pa.array, which imports pandas."""
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])
