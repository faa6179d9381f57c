"""Examples as ids and features, ready to be put into batches."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from babylm.speech.feature_store import FeatureStore


class Sentences:
    """Many id sequences in one array."""

    def __init__(self, sentences: Sequence[np.ndarray]) -> None:
        self.lengths = np.array([len(ids) for ids in sentences], np.int64)
        self.ids = np.concatenate([np.empty(0, np.int32), *sentences], dtype=np.int32)
        self._ends = np.cumsum(self.lengths)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.ids[self._ends[row] - self.lengths[row] : self._ends[row]]


class Example(NamedTuple):
    features: np.ndarray | None
    source: np.ndarray
    tag: int
    target: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """One manifest, or one language pair. Sources and targets end with `</s>`; a missing source is empty."""

    name: str
    sources: Sentences
    targets: Sentences
    tags: np.ndarray
    rows: np.ndarray  # those that are in use
    features: FeatureStore | None = None

    def example(self, row: int) -> Example:
        features = self.features[row] if self.features else None
        return Example(features, self.sources[row], int(self.tags[row]), self.targets[row])

    @property
    def widths(self) -> np.ndarray:
        """What each row counts for in a batch: its frames, or the tokens of its longer side."""
        if self.features is not None:
            return self.features.lengths
        return np.maximum(self.sources.lengths, self.targets.lengths)

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.features.folder.name.encode() if self.features else b"")
        for values in (self.sources.ids, self.sources.lengths, self.targets.ids, self.tags):
            digest.update(values.tobytes())
        return digest.hexdigest()
