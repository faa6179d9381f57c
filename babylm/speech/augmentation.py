"""What training does to its inputs: SpecAugment on features, and noise on source text."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from babylm.errors import require
from babylm.speech.symbols import BOS, EOS


@dataclass(frozen=True)
class SpecAugment:
    time_warp: float = 0.2
    freq_masks: int = 2
    freq_mask_bins: int = 10
    time_masks: int = 2
    time_mask_share: float = 0.1

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            require(value >= 0, f"spec_augment.{key}={value}: it cannot be negative.")
        require(self.time_warp < 1, f"spec_augment.time_warp={self.time_warp}: it must be below 1.")
        require(self.time_mask_share <= 1, "spec_augment.time_mask_share is a share, between 0 and 1.")

    def __call__(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A changed copy of normalised features [frames, bins], of the same shape."""
        features = self._warped(features, rng)
        frames, bins = features.shape
        for _ in range(self.freq_masks):
            features[:, _span(bins, self.freq_mask_bins, rng)] = 0
        for _ in range(self.time_masks):
            features[_span(frames, int(self.time_mask_share * frames), rng)] = 0
        return features

    def _warped(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        last = len(features) - 1
        if last < 2 or not self.time_warp:
            return features.copy()
        anchor = rng.uniform(0.2, 0.8) * last
        moved = anchor + rng.uniform(-1, 1) * self.time_warp * min(anchor, last - anchor)
        places = np.interp(np.arange(last + 1), [0, moved, last], [0, anchor, last])
        before = np.minimum(places.astype(np.int64), last - 1)
        weight = (places - before).astype(np.float32)[:, None]
        return (1 - weight) * features[before] + weight * features[before + 1]


def _span(size: int, widest: int, rng: np.random.Generator) -> slice:
    width = rng.integers(min(widest, size) + 1)
    start = rng.integers(size - width + 1)
    return slice(start, start + width)


@dataclass(frozen=True)
class TextNoise:
    ratio: float
    kind: Literal["random", "tail"]
    token: int

    def __call__(self, ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "random":
            chosen = rng.random(len(ids)) < self.ratio
        else:
            # In floating point, 10 × (1 − 0.9) is just under 1.
            chosen = np.arange(len(ids)) >= math.floor(len(ids) * (1 - Fraction(str(self.ratio))))
        return np.where(chosen & (ids != BOS) & (ids != EOS), self.token, ids)
