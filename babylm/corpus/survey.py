"""One pass over a corpus, for what would make its metrics mislead: shared text, and text without spaces."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from babylm.cache import cached, fingerprint
from babylm.corpus.sources import Corpus, Source
from babylm.corpus.unspaced import chunks, unspaced_characters
from babylm.files import read_json, write_json

_FORMAT_VERSION = 1
# A smaller corpus is surveyed in a moment.
CACHED_FROM_CHARACTERS = 2 << 20
_PASSAGE_BYTES = 64
_MOST_PASSAGES = 1 << 19
_FEW_PASSAGES = 20
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Survey:
    """`line_overlap` is the share of the validation characters in lines that are also trained on.

    `passage_overlap` is that of its passages, whatever their case, spaces and line breaks.
    `repeated` holds the places of training sources of which most passages are in other ones too.
    """

    valid_lines: int
    shared_lines: int
    line_overlap: float
    passage_overlap: float
    repeated: list[int]
    train_unspaced: int
    valid_unspaced: int


def survey(corpus: Corpus, cache_root: Path) -> Survey:
    if sum(source.characters for source in corpus.train + corpus.valid) < CACHED_FROM_CHARACTERS:
        return _measure(corpus)
    key = fingerprint(_FORMAT_VERSION, [[s.fingerprint for s in part] for part in (corpus.train, corpus.valid)])
    entry = cached(cache_root, "surveys", key, lambda new: write_json(new / "survey.json", asdict(_measure(corpus))))
    return Survey(**read_json(entry / "survey.json"))


def _measure(corpus: Corpus) -> Survey:
    # Lines are kept as hashes, and passages as a sample, so that memory does not follow the size of the text.
    unseen: Counter[int] = Counter()
    lengths: dict[int, int] = {}
    valid_limit, train_limit = _hash_limit(corpus.valid), _hash_limit(corpus.train)
    valid_parts, valid_unspaced = [], 0
    for source in corpus.valid:
        for lines in source.batches():
            unseen.update(map(hash, lines))
            lengths.update(zip(map(hash, lines), map(len, lines), strict=True))
            valid_unspaced += unspaced_characters(lines)
            valid_parts += [hashes[hashes <= valid_limit] for hashes in passage_hashes(lines)]
    valid_lines, characters = unseen.total(), sum(lengths[line] * count for line, count in unseen.items())
    passages, counts = np.unique(np.concatenate(valid_parts), return_counts=True)

    seen = np.zeros(len(passages), dtype=bool)
    samples, train_unspaced = [], 0
    for source in corpus.train:
        sample = []
        for lines in source.batches():
            for line in unseen.keys() & map(hash, lines):
                del unseen[line]
            train_unspaced += unspaced_characters(lines)
            for hashes in passage_hashes(lines):
                sample.append(hashes[hashes <= train_limit])
                if len(passages):
                    hashes = np.sort(hashes[hashes <= valid_limit])
                    places = np.searchsorted(passages, hashes) % len(passages)
                    seen[places[passages[places] == hashes]] = True
        samples.append(np.unique(np.concatenate(sample)))
    return Survey(
        valid_lines=valid_lines,
        shared_lines=valid_lines - unseen.total(),
        line_overlap=1 - sum(lengths[line] * count for line, count in unseen.items()) / max(characters, 1),
        passage_overlap=float(counts[seen].sum() / max(counts.sum(), 1)),
        repeated=_mostly_repeated(samples),
        train_unspaced=train_unspaced,
        valid_unspaced=valid_unspaced,
    )


def passage_hashes(lines: list[str]) -> Iterator[np.ndarray]:
    """Hashes of about one in 32 passages, uint64. Its first bytes choose a passage, so both sides choose alike."""
    for chunk in chunks(lines):
        raw = chunk.encode().lower().translate(None, b" \t\n")
        eights = np.ndarray(max(len(raw) - 7, 0), "<u8", raw, strides=(1,))
        starts = np.flatnonzero(eights[: max(len(raw) - _PASSAGE_BYTES + 1, 0)] * _MIX < np.uint64(1 << 59))
        hashes = np.zeros(len(starts), np.uint64)
        for offset in range(0, _PASSAGE_BYTES, 8):
            hashes = (hashes ^ hashes >> np.uint64(29) ^ eights[starts + offset]) * _MIX
        yield hashes


def _hash_limit(sources: Sequence[Source]) -> np.uint64:
    expected = sum(source.characters for source in sources) // 32
    return np.uint64((2**64 - 1) // (1 + expected // _MOST_PASSAGES))


def _mostly_repeated(samples: list[np.ndarray]) -> list[int]:
    _, which, counts = np.unique(np.concatenate(samples), return_inverse=True, return_counts=True)
    elsewhere = np.split(counts[which] > 1, np.cumsum([len(sample) for sample in samples])[:-1])
    return [place for place, flags in enumerate(elsewhere) if len(flags) >= _FEW_PASSAGES and flags.mean() > 0.5]
