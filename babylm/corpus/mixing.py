"""Evens out sources of different sizes, while an epoch keeps its size."""

from collections.abc import Sequence

import numpy as np

from babylm.errors import require

Sizes = Sequence[int] | np.ndarray


def mixed_sizes(sizes: Sizes, alpha: float, weights: np.ndarray | None = None) -> np.ndarray:
    """How many items of each source an epoch has: int64, with the sum of `sizes`."""
    counts = np.asarray(sizes, dtype=np.int64)
    wanted = counts * sampling_ratios(counts, alpha) * (1 if weights is None else weights)
    require(wanted.any() or not counts.any(), "data.source_weights leaves only sources that are too small for a row.")
    return apportion(wanted, int(counts.sum()))


def sampling_ratios(sizes: Sizes, alpha: float) -> np.ndarray:
    """Each source's growth when its share s becomes s^alpha / Σ s^alpha; 0 for an empty one."""
    require(0 <= alpha < np.inf, f"data.sampling_alpha={alpha} must be 0 (equal shares) or more (1 is as is).")
    counts = np.asarray(sizes, dtype=np.float64)
    ratios, filled = np.zeros(len(counts)), counts > 0
    if filled.any():
        weights = (counts[filled] / counts.max()) ** alpha
        ratios[filled] = weights / weights.sum() * counts.sum() / counts[filled]
    return ratios


def apportion(weights: np.ndarray, total: int) -> np.ndarray:
    """Split `total` into whole numbers in proportion to `weights`; the largest remainders round up."""
    if not total:
        return np.zeros(len(weights), dtype=np.int64)
    exact = weights / weights.sum() * total
    parts = np.floor(exact).astype(np.int64)
    parts[np.argsort(parts - exact, kind="stable")[: total - parts.sum()]] += 1
    return parts


def draw_epoch(sizes: Sizes, alpha: float, rng: np.random.Generator, weights: np.ndarray | None = None) -> np.ndarray:
    """One epoch, as shuffled int64 indices into the sources laid end to end.

    A source that grows is drawn with replacement, any other without. Under `weights` it is repeated whole instead.
    """
    draws, start = [np.empty(0, dtype=np.int64)], 0
    for size, wanted in zip(map(int, sizes), mixed_sizes(sizes, alpha, weights), strict=True):
        if weights is not None and size:
            times, wanted = divmod(wanted, size)
            draws.append(np.tile(start + np.arange(size), times))
        draws.append(start + rng.choice(size, wanted, replace=wanted > size))
        start += size
    return rng.permutation(np.concatenate(draws))
