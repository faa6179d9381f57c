"""Compares each setting with the baseline, and says what the differences amount to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from babylm.reporting import comparability, statistics
from babylm.reporting.runs import LeftOut, Run, counted
from babylm.reporting.settings import Defaults, Setting, choose_baseline, group_runs
from babylm.reporting.statistics import ALPHA, Difference, Estimate


@dataclass(frozen=True)
class Result:
    """One metric of one setting."""

    metric: str
    setting: Setting
    by_seed: dict[str, float]
    # None if the setting's own runs measure different things.
    mean: Estimate | None
    # Why there is no difference; None for the baseline itself.
    obstacle: str | None = None
    difference: Difference | None = None
    adjusted_p: float | None = None
    verdict: str = "baseline"

    @property
    def distinguishable(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < ALPHA


@dataclass(frozen=True)
class Comparison:
    # The baseline comes first.
    settings: list[Setting]
    results: list[Result]
    warnings: list[str]
    left_out: list[LeftOut]

    @property
    def baseline(self) -> Setting:
        return self.settings[0]

    @property
    def by_metric(self) -> dict[str, list[Result]]:
        metrics = dict.fromkeys(result.metric for result in self.results)
        return {metric: [result for result in self.results if result.metric == metric] for metric in metrics}

    @property
    def tests(self) -> int:
        return sum(result.adjusted_p is not None for result in self.results)

    def conclusions(self) -> Iterator[str]:
        """The verdict in a sentence or two for each setting."""
        if len(self.settings) == 1:
            yield "No setting varies between these runs, so there is nothing to compare."
            if len(self.baseline.runs) == 1:
                yield "With one seed, the report cannot tell how large the noise is."
        for setting in self.settings[1:]:
            yield f"{setting.label}: {self._conclusion(setting)}"

    def _conclusion(self, setting: Setting) -> str:
        compared = [result for result in self.results if result.setting is setting and result.difference]
        tested = [result for result in compared if result.adjusted_p is not None]
        if not compared:
            return "none of its metrics can be compared with the baseline's."
        if min(len(setting.runs), len(self.baseline.runs)) == 1:
            return "with one seed, the report cannot tell a difference from noise. Add seeds: -m seed=1,2,3."
        if not any(result.difference and result.difference.estimate.value for result in compared):
            return "its figures are identical to the baseline's."
        if not tested:
            return "the report cannot tell a difference from noise, as no metric shows a spread between seeds."
        if clear := [f"{_side(result)} on {result.metric}" for result in tested if result.distinguishable]:
            return f"{', '.join(clear)}. That is distinguishable from the noise between seeds."
        hints = [f"{_side(result)} on {result.metric}" for result in tested if _passes_alone(result)]
        hint = f" It may be {', '.join(hints)}: more seeds would tell." if hints else ""
        return f"no difference is distinguishable from the noise between seeds.{hint}"


def compare(
    runs: Sequence[Run],
    left_out: Sequence[LeftOut] = (),
    baseline: Sequence[str] = (),
    order: Mapping[str, Sequence[str]] | None = None,
    defaults: Defaults = lambda group, option: {},
) -> Comparison:
    settings, repeats = group_runs(runs, order or {}, defaults)
    first = choose_baseline(settings, baseline)
    settings.sort(key=lambda setting: setting is not first)
    names = {name for setting in settings for run in setting.runs for name in run.metrics}
    results = [
        _result(metric, setting, first)
        for metric in sorted(names, key=lambda name: (name.startswith("train/"), name))
        for setting in settings
        if measured(metric, setting)
    ]
    p_values = {i: p for i, r in enumerate(results) if r.difference and (p := r.difference.estimate.p) is not None}
    adjusted = dict(zip(p_values, statistics.holm(list(p_values.values())), strict=True))
    results = [replace(result, adjusted_p=adjusted.get(index)) for index, result in enumerate(results)]
    results = [replace(result, verdict=_verdict(result, first, len(adjusted))) for result in results]
    warnings = [*comparability.warnings(settings), *_seed_warnings(settings)]
    return Comparison(settings, results, warnings, [*left_out, *repeats])


def measured(metric: str, setting: Setting) -> list[Run]:
    return [run for run in setting.runs if metric in run.metrics]


def _result(metric: str, setting: Setting, baseline: Setting) -> Result:
    def inner_obstacle(runs: list[Run]) -> str | None:
        return next(filter(None, (comparability.obstacle(metric, runs[0], run) for run in runs[1:])), None)

    own, theirs = measured(metric, setting), measured(metric, baseline)
    by_seed = {run.seed: run.metrics[metric] for run in own}
    if reason := inner_obstacle(own):
        return Result(metric, setting, by_seed, None, f"{reason} among its seeds")
    result = Result(metric, setting, by_seed, statistics.mean(list(by_seed.values())))
    if setting is baseline:
        return result
    if not theirs:
        return replace(result, obstacle="the baseline lacks this metric")
    if reason := inner_obstacle([own[0], *theirs]) or inner_obstacle(theirs):
        return replace(result, obstacle=reason)
    return replace(result, difference=statistics.difference(by_seed, {r.seed: r.metrics[metric] for r in theirs}))


def _passes_alone(result: Result) -> bool:
    p = result.difference.estimate.p if result.difference else None
    return p is not None and p < ALPHA


def _side(result: Result) -> str:
    assert result.difference
    rose, direction = result.difference.estimate.value > 0, comparability.direction(result.metric)
    if direction == 0:
        return "higher" if rose else "lower"
    return "better" if rose == (direction > 0) else "worse"


def _verdict(result: Result, baseline: Setting, tests: int) -> str:
    if result.obstacle:
        return f"not compared: {result.obstacle}"
    if result.difference is None:
        return "baseline"
    if min(len(result.by_seed), len(measured(result.metric, baseline))) == 1:
        return "cannot tell with one seed"
    if result.adjusted_p is None:
        return "cannot tell: no spread between seeds" if result.difference.estimate.value else "identical"
    if result.distinguishable:
        return f"{_side(result)}: distinguishable from noise"
    if _passes_alone(result):
        return f"maybe {_side(result)}, but could be noise among {counted(tests, 'comparison')}"
    return "not distinguishable from noise"


def _seed_warnings(settings: Sequence[Setting]) -> Iterator[str]:
    seeds = [[run.seed for run in setting.runs] for setting in settings]
    for setting, own in zip(settings, seeds, strict=True):
        if set(own) != set(seeds[0]):
            yield (
                f"{setting.label} has the seeds {', '.join(own)}, and the baseline {', '.join(seeds[0])}. "
                "A paired difference uses only the seeds of both, so it need not equal that of the means."
            )
