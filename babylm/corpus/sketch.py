"""A small sample of the hashes of a text, which tells whether another text was part of it.

It holds the smallest hashes of passages and of lines, so the sketch of two texts follows from theirs. The lowest bit
is set for a line.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from babylm.cache import cached, fingerprint
from babylm.corpus.sources import Source
from babylm.corpus.survey import CACHED_FROM_CHARACTERS, passage_hashes

_FORMAT_VERSION = 1
_SIZE = 1 << 15
_SHORTEST_LINE = 20
# Any two texts of one kind share many a line, but hardly a passage.
_MOST_PASSAGES, _MOST_LINES, _FEWEST_HITS = 0.1, 0.8, 3


def sketch_of(sources: Sequence[Source], cache_root: Path) -> np.ndarray:
    """uint64, sorted."""
    if sum(source.characters for source in sources) < CACHED_FROM_CHARACTERS:
        return _measure(sources)
    key = fingerprint(_FORMAT_VERSION, [source.fingerprint for source in sources])
    entry = cached(cache_root, "sketches", key, lambda draft: np.save(draft / "sketch.npy", _measure(sources)))
    return np.load(entry / "sketch.npy")


def _measure(sources: Sequence[Source]) -> np.ndarray:
    found, one = united(), np.uint64(1)
    for lines in (lines for source in sources for lines in source.batches()):
        digests = (hashlib.blake2b(x.encode(), digest_size=8).digest() for x in lines if len(x) >= _SHORTEST_LINE)
        parts = [np.frombuffer(b"".join(digests), "<u8") | one, *(each & ~one for each in passage_hashes(lines))]
        found = united(found, *(part[part <= _limit(found)] for part in parts))
    return found


def united(*sketches: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *sketches]))[:_SIZE]


def _limit(sketch: np.ndarray) -> np.uint64:
    """Up to here it has all hashes of its text."""
    return sketch[-1] if len(sketch) == _SIZE else np.uint64(2**64 - 1)


def is_part_of(text: np.ndarray, other: np.ndarray, aside: np.ndarray) -> bool:
    """Whether more of `text` is in `other` than by chance. What is also in `aside` is not looked at."""
    probes = np.setdiff1d(text[text <= min(_limit(other), _limit(aside))], aside)
    hits, is_line = np.isin(probes, other), probes & np.uint64(1) > 0
    kinds = [(hits[~is_line], _MOST_PASSAGES), (hits[is_line], _MOST_LINES)]
    return any(found.sum() >= _FEWEST_HITS and found.mean() > most for found, most in kinds)
