"""Finds given sentences in a corpus."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from babylm.corpus.sources import Source
from babylm.tokenization.blocks import blocks

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_ITEM = re.compile(r"[^\W\u3040-\u9fff]+|\S")
_OPENING = 3


def find_verbatim(sentences: Iterable[str], sources: Sequence[Source]) -> set[str]:
    """Those that occur with the same words, case and punctuation. Spacing and line breaks may differ."""
    wanted: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for sentence in set(sentences):
        if key := tuple(_ITEM.findall(unicodedata.normalize("NFC", sentence))):
            wanted[key].append(sentence)
    lengths: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
    for key in wanted:
        lengths[key[:_OPENING]].add(len(key))
    opening_sizes, longest = set(map(len, lengths)), max(map(len, wanted), default=1)

    found: set[str] = set()
    for source in sources:
        items: list[str] = []
        for block in blocks(source.lines()):
            items = items[-longest:] + _ITEM.findall(" ".join(block.lines))
            for size in opening_sizes:
                openings = zip(*(items[shift:] for shift in range(size)), strict=False)
                for start in itertools.compress(itertools.count(), map(lengths.__contains__, openings)):
                    for length in lengths[tuple(items[start : start + size])]:
                        found.update(wanted.get(tuple(items[start : start + length]), ()))
    return found
