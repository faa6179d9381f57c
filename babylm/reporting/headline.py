"""The first lines of a report: how large each effect is on the main metric, and what would settle it."""

from collections.abc import Iterator, Sequence

from babylm.reporting import statistics
from babylm.reporting.comparability import direction
from babylm.reporting.comparison import FEWEST_SEEDS, Comparison, Result
from babylm.reporting.runs import counted
from babylm.reporting.wording import number, with_interval

# Fixed beforehand, because the metric with the largest effect would flatter.
_MAIN_METRICS = ("eval/overall", "eval/nlp_average", "eval/blimp", "eval/", "valid/bits_per_byte", "valid/", "train/")
_MOST_LINES = 5
_MOST_SEEDS = 200


def headlines(comparison: Comparison, wanted: Sequence[str] = ()) -> Iterator[str]:
    """The main metric is the first of `wanted`, or else the sweep's own target or the broadest score."""
    compared = [result for result in comparison.results if result.difference]
    target = comparison.baseline.runs[0].config.get("optimized_metric")
    names = list(dict.fromkeys(result.metric for result in compared))
    exact = [name for name in (*wanted[:1], target) if name in names]
    ranked = [*exact, *(name for start in _MAIN_METRICS for name in names if name.startswith(start))]
    if not ranked:
        return
    results = [result for result in compared if result.metric == ranked[0]]
    results.sort(key=lambda result: -direction(result.metric) * result.difference.estimate.value)  # type: ignore[union-attr]
    for result in results[:_MOST_LINES]:
        yield f"{_effect(comparison, result)} {_standing(comparison, result)}"
    if rest := results[_MOST_LINES:]:
        yield f"The tables have the other {counted(len(rest), 'setting')}."


def _effect(comparison: Comparison, result: Result) -> str:
    base, metric = comparison.by_metric[result.metric][0].mean, result.metric
    assert base and result.difference
    change = result.difference.estimate
    is_score = metric.startswith("eval/")
    size = " points" if is_score else f", or {change.value / abs(base.value):+.1%}," if base.value else ""
    return (
        f"{result.setting.label} changes {metric} by {with_interval(metric, change, signed=True)}{size} "
        f"from the {number(metric, base.value)} of {comparison.baseline.label}."
    )


def _standing(comparison: Comparison, result: Result) -> str:
    assert result.difference
    if result.distinguishable:
        return "That is more than the noise between seeds."
    if result.verdict == "identical":
        return "Their figures are identical."
    if result.seeds < FEWEST_SEEDS or result.difference.estimate.p is None:
        return f"Whether that is noise takes at least {max(FEWEST_SEEDS, result.seeds + 1)} seeds to tell."
    baseline = comparison.by_metric[result.metric][0]
    needed = statistics.seeds_needed(result.by_seed, baseline.by_seed, comparison.tests, _MOST_SEEDS)
    if needed is None:
        return f"That could be noise, and is so small beside it that {_MOST_SEEDS} seeds would not settle it."
    return (
        f"That could be noise. If the effect and the spread are as measured, about {max(needed, result.seeds + 1)} "
        "seeds a setting would settle it four times out of five."
    )
