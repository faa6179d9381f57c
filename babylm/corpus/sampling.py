"""Chooses held-out text and word budgets, in runs of neighbouring pieces. A choice is a mask over them."""

import numpy as np

from babylm.corpus.mixing import apportion
from babylm.corpus.scanning import Scan
from babylm.errors import require
from babylm.seeds import generator

_HELD_OUT_RUN_CHARACTERS = 5000
_BUDGET_RUN_WORDS = 1000
_PIECES_TO_SPARE_ONE = 10


def hold_out(scans: list[Scan], share: float) -> list[np.ndarray]:
    """About `share` of each source's characters. The choice follows from the text alone."""
    spares = [len(scan.words) >= _PIECES_TO_SPARE_ONE for scan in scans]
    if not any(spares):
        largest = max(scans, key=lambda scan: len(scan.words))
        require(
            len(largest.words) > 1,
            f"{largest.path} has too little text to train on and to hold some out. Add text to data.train.",
        )
        spares[scans.index(largest)] = True
    masks = [np.zeros(len(scan.words), dtype=bool) for scan in scans]
    for scan, mask, spare in zip(scans, masks, spares, strict=True):
        if spare:
            wanted = int(share * scan.characters.sum())
            run = min(_HELD_OUT_RUN_CHARACTERS, wanted // 8)
            order = _shuffled_runs(scan.characters, run, generator("held out", scan.text_digest))
            mask[order[: min(max(_fitting(scan.characters[order], wanted), 1), len(order) - 1)]] = True
    return masks


def keep_budget(scans: list[Scan], masks: list[np.ndarray], max_words: int, seed: int) -> list[np.ndarray]:
    """At most `max_words` of the pieces in `masks`, from each source in proportion."""
    totals = np.array([scan.words[mask].sum() for scan, mask in zip(scans, masks, strict=True)], np.int64)
    if totals.sum() <= max_words:
        return masks
    kept, unspent = [], 0
    for scan, mask, total, quota in zip(scans, masks, totals, apportion(totals, max_words), strict=True):
        # The runs do not depend on the budget, so that a larger sample extends a smaller one.
        run = min(_BUDGET_RUN_WORDS, int(total) // 100)
        order = _shuffled_runs(scan.words, run, generator("budget", seed, scan.text_digest))
        order = order[mask[order]]
        taken = order[: _fitting(scan.words[order], quota)]
        # Where even one line is over the quota, as among many small files, quotas are pooled.
        if not len(taken):
            unspent += quota
            taken = order[: _fitting(scan.words[order], unspent)]
            unspent -= int(scan.words[taken].sum())
        kept.append(np.zeros_like(mask))
        kept[-1][taken] = True
    require(any(mask.any() for mask in kept), f"data.max_words={max_words} is less than one line. Raise it.")
    return kept


def _shuffled_runs(sizes: np.ndarray, run_size: int, rng: np.random.Generator) -> np.ndarray:
    """All indices, with runs of about `run_size` in a random order and each run in its own."""
    run_of = (np.cumsum(sizes, dtype=np.int64) - sizes) // max(run_size, 1)
    return np.argsort(rng.permutation(run_of[-1] + 1)[run_of], kind="stable")


def _fitting(sizes: np.ndarray, budget: int) -> int:
    return int(np.searchsorted(np.cumsum(sizes, dtype=np.int64), budget, side="right"))
