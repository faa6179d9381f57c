"""What a run is fed when sources are weighted or ordered: the weights, and the figures that show their effect."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from babylm.console import caution
from babylm.corpus.naming import named
from babylm.corpus.sources import Source
from babylm.errors import require

_MOST_GROUPS = 9
# The challenge's limit.
_MOST_EXPOSURES = 10


def source_weights(given: Mapping[str, float] | None, sources: Sequence[Source]) -> np.ndarray | None:
    if not given:
        return None
    weights, names = np.ones(len(sources)), [source.name for source in sources]
    for name, weight in given.items():
        weights[named(name, names, "data.source_weights")] *= weight
    require(weights.any(), "data.source_weights gives every source the weight 0.")
    if len(set(weights)) == 1:
        caution("data.source_weights has no effect: every source gets the same weight.")
    return weights


class Shares:
    """Sources as few enough groups to plot: languages, or files, or their folders, with the smallest as one."""

    def __init__(self, sources: Sequence[Source]) -> None:
        few = len(sources) <= _MOST_GROUPS
        labels = [s.scan.language or (s.name if few else s.name.partition("/")[0]) for s in sources]
        words: Counter[str] = Counter()
        for label, source in zip(labels, sources, strict=True):
            words[label] += source.words
        kept = dict(words.most_common(_MOST_GROUPS - (len(words) > _MOST_GROUPS)))
        self._names, self._groups = np.unique([x if x in kept else "(others)" for x in labels], return_inverse=True)

    def of(self, sources: np.ndarray) -> dict[str, float]:
        """`sources` has the source of each token of a step."""
        shares = np.bincount(self._groups[sources], minlength=len(self._names)) / len(sources)
        return {f"data/share/{name}": share for name, share in zip(self._names, shares.tolist(), strict=True)}


def judge_exposures(counts: np.ndarray) -> None:
    if counts.max() > _MOST_EXPOSURES:
        caution(
            f"{np.mean(counts > _MOST_EXPOSURES):.1%} of the text is seen over {_MOST_EXPOSURES} times, and some "
            f"{counts.max()} times, where the mean is {counts.mean():.1f}. The challenge allows ten epochs. "
            "Shorten the run, or even out curriculum.pacing, data.source_weights or data.sampling_alpha."
        )
