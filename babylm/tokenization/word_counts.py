"""The training text as tokenizers learn from it: a table of words and their counts, of bounded size."""

import itertools
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from babylm.cache import fingerprint
from babylm.corpus.sources import Source
from babylm.tokenization.blocks import BLOCK_CHARS, blocks

# A word weighs its characters and this much for its place in the table.
_ENTRY_WEIGHT = 32
_MAX_WEIGHT = 64_000_000
_SHRED_CHARS = 1024


class TrainingText:
    """Reads the sources at most once, and only if a stage has to be built."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.fingerprint = fingerprint([source.fingerprint for source in sources])

    @cached_property
    def word_counts(self) -> Counter[str]:
        return count_words(line for source in self._sources for line in source.lines())


def count_words(lines: Iterable[str]) -> Counter[str]:
    """Count what stands between spaces. Whenever the table is full, its rarer half is forgotten."""
    counts: Counter[str] = Counter()
    weight = 0
    for block in blocks(lines):
        text, known = " ".join(block.lines), len(counts)
        if len(text) > BLOCK_CHARS:
            counts.update(text[start : start + _SHRED_CHARS] for start in range(0, len(text), _SHRED_CHARS))
        else:
            counts.update(text.split(" "))
        weight += sum(len(word) + _ENTRY_WEIGHT for word in itertools.islice(reversed(counts), len(counts) - known))
        if weight > _MAX_WEIGHT:
            counts = Counter({word: counts[word] for word in by_frequency(counts)[: len(counts) // 2]})
            weight = sum(map(len, counts)) + _ENTRY_WEIGHT * len(counts)
    return counts


def by_frequency(counts: Mapping[str, int]) -> list[str]:
    """Most frequent first. A checksum orders equals, so that a cap favours no source and no letter."""
    return sorted(counts, key=lambda word: zlib.crc32(word.encode()) - (counts[word] << 32))
