"""Chooses held-out text and word budgets, in runs of neighbouring pieces. A choice is a mask over them."""

import numpy as np

from babylm.corpus.mixing import apportion
from babylm.corpus.scanning import Scan
from babylm.errors import require
from babylm.seeds import generator

_HELD_OUT_RUN_CHARACTERS = 5000
_BUDGET_RUN_WORDS = 1000
_SAMPLE_RUN_CHARACTERS, _FEWEST_SAMPLE_RUNS = 2000, 16
_PIECES_TO_SPARE_ONE = 10
_CLOSE_ENOUGH = 0.1
_LINE_CHARACTERS = 100


def hold_out(scans: list[Scan], share: float, rules: int = 2) -> list[np.ndarray]:
    """About `share` of the characters. The choice follows from the text alone."""
    if rules == 1 or len(scans) == 1:
        return _from_each(scans, share)
    if all(len(scan.words) == 1 for scan in scans):
        return _pooled(scans, [np.zeros(1, dtype=bool) for _ in scans], share)
    masks, wanted = _from_each(scans, share), share * sum(int(scan.characters.sum()) for scan in scans)
    if (error := abs(_characters(scans, masks) - wanted)) <= max(_CLOSE_ENOUGH * wanted, _LINE_CHARACTERS):
        return masks
    pooled = _pooled(scans, masks, share)
    return pooled if abs(_characters(scans, pooled) - wanted) < error else masks


def _characters(scans: list[Scan], masks: list[np.ndarray]) -> int:
    return sum(int(scan.characters[mask].sum()) for scan, mask in zip(scans, masks, strict=True))


def _pooled(scans: list[Scan], masks: list[np.ndarray], share: float) -> list[np.ndarray]:
    """`masks`, except that the sources which miss their own share give theirs together, as if they were one."""

    def misses(place: int) -> bool:
        sizes = scans[place].characters
        return abs(sizes[masks[place]].sum() / (share * sizes.sum()) - 1) > _CLOSE_ENOUGH

    places = sorted(filter(misses, range(len(scans))), key=lambda place: scans[place].text_digest)
    if not places:
        return masks
    sizes = np.concatenate([scans[place].characters for place in places])
    wanted = int(share * sizes.sum())
    rng = generator("held out", *(scans[place].text_digest for place in places))
    order = _shuffled_runs(sizes, min(_HELD_OUT_RUN_CHARACTERS, wanted // 8), rng)
    count = _fitting(sizes[order], wanted)
    taken, spare = order[:count].tolist(), wanted - int(sizes[order[:count]].sum())
    # A long piece that does not fit must not end the search.
    for piece in order[count:][sizes[order[count:]] <= spare].tolist():
        if sizes[piece] <= spare:
            taken.append(piece)
            spare -= int(sizes[piece])
    mask = np.zeros(len(sizes), dtype=bool)
    mask[taken] = True
    if not taken and len(places) == len(scans):
        mask[sizes.argmin()] = True
    parts = np.split(mask, np.cumsum([len(masks[place]) for place in places])[:-1])
    replaced = dict(zip(places, parts, strict=True))
    return [replaced.get(place, own) for place, own in enumerate(masks)]


def _from_each(scans: list[Scan], share: float) -> list[np.ndarray]:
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


def keep_budget(
    scans: list[Scan], masks: list[np.ndarray], max_words: int, seed: int, run_words: int = _BUDGET_RUN_WORDS
) -> list[np.ndarray]:
    """At most `max_words` of the pieces in `masks`, from each source in proportion."""
    totals = np.array([scan.words[mask].sum() for scan, mask in zip(scans, masks, strict=True)], np.int64)
    if totals.sum() <= max_words:
        return masks
    kept, unspent = [], 0
    for scan, mask, total, quota in zip(scans, masks, totals, apportion(totals, max_words), strict=True):
        # The runs do not depend on the budget, so that a larger sample extends a smaller one.
        run = min(run_words, int(total) // 100)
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


def spread_evenly(sizes: np.ndarray, most: int) -> np.ndarray:
    """A mask of evenly spaced runs of pieces whose sizes sum to at most `most`, or else of the first piece."""
    ends = np.cumsum(sizes, dtype=np.int64)
    if ends[-1] <= most:
        return np.ones(len(sizes), dtype=bool)
    run = min(_SAMPLE_RUN_CHARACTERS, most / _FEWEST_SAMPLE_RUNS)
    taken = (ends - sizes) % (run * ends[-1] / most) < run
    taken[1:] &= np.cumsum(sizes * taken, dtype=np.int64)[1:] <= most
    return taken


def _shuffled_runs(sizes: np.ndarray, run_size: int, rng: np.random.Generator) -> np.ndarray:
    """All indices, with runs of about `run_size` in a random order and each run in its own."""
    run_of = (np.cumsum(sizes, dtype=np.int64) - sizes) // max(run_size, 1)
    return np.argsort(rng.permutation(run_of[-1] + 1)[run_of], kind="stable")


def _fitting(sizes: np.ndarray, budget: int) -> int:
    return int(np.searchsorted(np.cumsum(sizes, dtype=np.int64), budget, side="right"))
