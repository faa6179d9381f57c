"""Means and differences over seeds with 95% intervals from Student's t, and how they are written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import nctdtr, stdtr, stdtrit

# Means and differences over seeds, with 95% intervals from Student's t.

ALPHA = 0.05
_POWER = 0.8


@dataclass(frozen=True)
class Estimate:
    """A value with its interval and its two-sided p against zero, where the noise could be measured."""

    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None


@dataclass(frozen=True)
class Difference:
    estimate: Estimate
    # The number of seeds that were paired; 0 for Welch's test.
    pairs: int = 0


def estimate(value: float, variance: float, freedom: float) -> Estimate:
    """`variance` is that of the value itself. Without any, there is no noise to judge the value by."""
    error = math.sqrt(variance)
    if freedom <= 0 or error <= 1e-9 * abs(value):
        return Estimate(float(value))
    half = stdtrit(freedom, 1 - ALPHA / 2) * error
    p = 2 * stdtr(freedom, -abs(value) / error)
    return Estimate(float(value), float(value - half), float(value + half), float(p))


def _variance_of_mean(values: Sequence[float]) -> float:
    return float(np.var(values, ddof=1)) / len(values) if len(values) > 1 else 0.0


def mean(values: Sequence[float]) -> Estimate:
    return estimate(float(np.mean(values)), _variance_of_mean(values), len(values) - 1)


def difference(values: Mapping[str, float], baseline: Mapping[str, float]) -> Difference:
    """`values` minus `baseline`, both by seed. Paired if most seeds of the smaller side are on both."""
    shared = [seed for seed in values if seed in baseline]
    fewest = min(len(values), len(baseline))
    if len(shared) > max(1, fewest / 2):
        paired = mean([values[seed] - baseline[seed] for seed in shared])
        # Scores on few items can differ by the very same amount for every seed, which proves nothing.
        if paired.p is not None or paired.value == 0:
            return Difference(paired, len(shared))
    sides = [list(values.values()), list(baseline.values())]
    gap = float(np.mean(sides[0]) - np.mean(sides[1]))
    variances = [_variance_of_mean(side) for side in sides]
    if fewest < 2 or not any(variances):
        return Difference(Estimate(gap))
    freedom = sum(variances) ** 2 / sum(v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    return Difference(estimate(gap, sum(variances), freedom))


def contrast(terms: Sequence[tuple[float, Mapping[str, float]]]) -> Estimate:
    """A weighted sum of settings, each by seed. It is taken for each seed if all have the same, or else as by Welch."""
    seeds = terms[0][1].keys()
    if all(values.keys() == seeds for _, values in terms):
        return mean([math.fsum(weight * values[seed] for weight, values in terms) for seed in seeds])
    total = math.fsum(weight * np.mean(list(values.values())) for weight, values in terms)
    parts = [(weight**2 * _variance_of_mean(list(values.values())), len(values) - 1) for weight, values in terms]
    if not (all(freedom for _, freedom in parts) and (variance := sum(part for part, _ in parts))):
        return Estimate(total)
    return estimate(total, variance, variance**2 / sum(part**2 / freedom for part, freedom in parts))


def seeds_needed(values: Mapping[str, float], baseline: Mapping[str, float], tests: int, most: int) -> int | None:
    """The fewest at which the test has a power of 80% for the measured effect, as one of `tests` comparisons."""
    found, seeds = difference(values, baseline), np.arange(2, most + 1)
    if found.pairs:
        samples, freedom = [[values[seed] - baseline[seed] for seed in values if seed in baseline]], seeds - 1
    else:
        samples, freedom = [list(values.values()), list(baseline.values())], 2 * seeds - 2
    shift = abs(found.estimate.value) * np.sqrt(seeds / sum(np.var(sample, ddof=1) for sample in samples))
    missed = nctdtr(freedom, shift, stdtrit(freedom, 1 - ALPHA / tests / 2))
    # Far out in the tail, scipy gives NaN for what is next to nothing.
    enough = seeds[~(missed > 1 - _POWER)]
    return int(enough[0]) if len(enough) else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false claim among them all is at most the level used."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist()


# How numbers are written, wherever they are shown.

BETTER = {1: "higher is better", -1: "lower is better", 0: ""}
_MOST_DECIMALS = 8


def _decimals(metric: str) -> int:
    in_percent = metric.startswith("eval/") or metric.endswith(("wer", "bleu", "chrf", "perplexity"))
    return 2 if in_percent and "/delta_ll" not in metric else 4


def number(metric: str, value: float, decimals: int | None = None) -> str:
    return f"{value:.{_decimals(metric) if decimals is None else decimals}f}"


def with_interval(metric: str, estimate: Estimate | None, signed: bool = False) -> str:
    """A signed number is a difference, and keeps two digits however small it is."""
    if estimate is None:
        return ""
    numbers = [number for number in (estimate.value, estimate.low, estimate.high) if number is not None]
    decimals = _decimals(metric)
    if signed and (largest := max(map(abs, numbers))):
        decimals = max(decimals, min(_MOST_DECIMALS, 1 - math.floor(math.log10(largest))))
    value, *bounds = (f"{number:{'+' if signed else ''}.{decimals}f}" for number in numbers)
    return f"{value} [{', '.join(bounds)}]" if bounds else value
