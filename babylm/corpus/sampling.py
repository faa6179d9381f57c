"""Chooses held-out text and word budgets, in runs of neighbouring pieces. A choice is a mask over them.

A piece's content decides whether a passage begins at it, so a small edit of a corpus changes its sample a little.
"""

import numpy as np

from babylm.corpus.mixing import apportion
from babylm.corpus.scanning import Scan
from babylm.errors import require
from babylm.seeds import derive_seed, generator

_HELD_OUT_RUN_CHARACTERS = 5000
_BUDGET_RUN_WORDS = 1000
_SAMPLE_RUN_CHARACTERS, _FEWEST_SAMPLE_RUNS = 2000, 16
_PIECES_TO_SPARE_ONE = 10
_CLOSE_ENOUGH = 0.1
_LINE_CHARACTERS = 100
# Passages overlap. So many times the text's size of them leave out 0.03% of it, which then comes last.
_COVERINGS = 8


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
    order = _in_passages([scans[p] for p in places], sizes, min(_HELD_OUT_RUN_CHARACTERS, wanted // 8), "held out")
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
            order = _in_passages([scan], scan.characters, run, "held out")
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
        # Shorter ones, of which fewer words are lost with a line that is removed.
        run = run if scan.checksums is None else min(run, run_words // 2)
        order = _in_passages([scan], scan.words, run, "budget", seed)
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


def further_text(scan: Scan, free: np.ndarray, words: float) -> np.ndarray:
    """A mask of passages among the `free` pieces, with at least so many words if there are."""
    order = _in_passages([scan], scan.words, _BUDGET_RUN_WORDS // 2, "further")
    order, mask = order[free[order]], np.zeros_like(free)
    mask[order[: np.searchsorted(np.cumsum(scan.words[order], dtype=float), words) + 1]] = True
    return mask


def _in_passages(scans: list[Scan], sizes: np.ndarray, run_size: int, *key: int | str) -> np.ndarray:
    """All pieces' indices, with passages of about `run_size` in a random order and each passage in its own."""
    starts, run_size = np.cumsum(sizes, dtype=np.result_type(sizes, np.int64)) - sizes, max(run_size, 1)
    if any(scan.checksums is None for scan in scans):
        rng, run_of = generator(*key, *(scan.text_digest for scan in scans)), starts // run_size
        return np.argsort(rng.permutation(int(run_of[-1]) + 1)[run_of.astype(np.int64)], kind="stable")
    # Each piece draws a time to wait, which is shorter for a long one, so that every word is as likely to be taken.
    draws = _mixed(_identities(np.concatenate([scan.checksums for scan in scans])) ^ np.uint64(derive_seed(*key)))
    waits = -np.log((draws >> np.uint64(11)) / 2**53 + 2**-54) / np.maximum(sizes, 1e-9)
    count = min(len(sizes), int(_COVERINGS * (starts[-1] + sizes[-1]) / run_size) + 1)
    firsts = np.argpartition(waits, count - 1)[:count]
    firsts = firsts[np.argsort(waits[firsts], kind="stable")]
    # A passage that passes the end goes on at the beginning, which would otherwise be taken less often.
    ends = np.searchsorted(starts, starts[firsts] + run_size)
    wrapped = np.searchsorted(starts, starts[firsts] + run_size - starts[-1] - sizes[-1])
    ranks = np.full(len(sizes), 2 * count, np.int32)
    for rank, first, end, more in reversed(list(zip(range(0, 2 * count, 2), firsts, ends, wrapped, strict=True))):
        if more:
            ranks[:more] = rank + 1
        ranks[first:end] = rank
    return np.argsort(ranks, kind="stable")


def _identities(checksums: np.ndarray) -> np.ndarray:
    """A number for each piece, from its text. One that recurs is told apart by the pieces before it, or by its turn."""
    found = _mixed(checksums.astype(np.uint64))
    recurring = np.arange(len(found))
    for distance in (1, 2, 3, None):
        order = recurring[np.argsort(found[recurring], kind="stable")]
        is_repeat = np.append(False, found[order[1:]] == found[order[:-1]])[: len(order)]
        is_shared = is_repeat | np.append(is_repeat[1:], False)[: len(order)]
        turns = np.arange(len(order)) - np.maximum.accumulate(np.arange(len(order)) * ~is_repeat)
        recurring = np.sort(shared := order[is_shared])
        more = turns[is_shared] if distance is None else checksums.take(shared - distance, mode="wrap")
        found[shared] = _mixed(found[shared] + more.astype(np.uint64) + np.uint64(1))
    return found


def _mixed(values: np.ndarray) -> np.ndarray:
    """The last step of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def _fitting(sizes: np.ndarray, budget: int) -> int:
    return int(np.searchsorted(np.cumsum(sizes, dtype=np.int64), budget, side="right"))
