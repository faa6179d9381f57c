"""Main effects and interactions of a sweep that crosses keys."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from babylm.reporting import statistics
from babylm.reporting.settings import Setting
from babylm.reporting.statistics import Estimate

# By key, the first of which is the baseline's.
Levels = dict[str, list[str]]


@dataclass(frozen=True)
class Effect:
    """Of changing each key of `levels` from the baseline's value to that one, averaged over the other keys.

    For one key it is a difference, and for two a difference of differences.
    """

    metric: str
    levels: Mapping[str, str]
    estimate: Estimate
    seeds: int
    adjusted_p: float | None = None

    @property
    def term(self) -> str:
        return ":".join(self.levels)

    @property
    def distinguishable(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < statistics.ALPHA


def crossed_keys(settings: Sequence[Setting]) -> Levels:
    """Empty unless two or more keys vary, and every combination of their values was run."""
    keys = list(settings[0].values)
    if len(keys) < 2 or any(list(setting.values) != keys for setting in settings):
        return {}
    levels = {key: list(dict.fromkeys(setting.values[key] for setting in settings)) for key in keys}
    return levels if math.prod(map(len, levels.values())) == len(settings) else {}


def effects_of(metric: str, levels: Levels, cells: Mapping[tuple[str, ...], Mapping[str, float]]) -> Iterator[Effect]:
    """`cells` has the metric by seed, for each combination of the keys' values."""
    seeds = min(map(len, cells.values()))
    for size in range(1, len(levels) + 1):
        for keys in combinations(levels, size):
            for chosen in product(*(levels[key][1:] for key in keys)):
                changed = dict(zip(keys, chosen, strict=True))
                weights = [
                    math.prod(_weight(x, levels[key], changed.get(key)) for key, x in zip(levels, cell, strict=True))
                    for cell in cells
                ]
                terms = [(weight, values) for weight, values in zip(weights, cells.values(), strict=True) if weight]
                yield Effect(metric, changed, statistics.contrast(terms), seeds)


def _weight(value: str, levels: Sequence[str], chosen: str | None) -> float:
    return 1 / len(levels) if chosen is None else (value == chosen) - (value == levels[0])
