"""Compares each setting with the baseline, and says what the differences amount to."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from babylm.reporting import comparability, statistics
from babylm.reporting.contents import with_common_task_names
from babylm.reporting.effects import Effect, crossed_keys, effects_of
from babylm.reporting.runs import LeftOut, Run, counted, with_distinct_names, with_metrics
from babylm.reporting.settings import Defaults, Setting, choose_baseline, group_runs
from babylm.reporting.statistics import ALPHA, Difference, Estimate, number, with_interval
from babylm.reporting.titles import title

# Two seeds measure the noise by a single gap, and any effect passes the test when that gap happens to be small.
FEWEST_SEEDS = 3
_NOT_DECLARED = "not tested: not in metrics"
# For each verdict without a test, how a conclusion says it.
_UNTESTED = {
    "cannot tell with one seed": "with one seed, the report cannot tell a difference from noise",
    "cannot tell with two seeds": "with two seeds, the report cannot tell a difference from noise",
    "cannot tell: no spread between seeds": "without a spread between seeds, the report cannot tell what is noise",
    "identical": "identical to the baseline",
}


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
    # How many the difference rests on: the pairs, or those of the smaller side.
    seeds: int = 0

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
    # The metrics that `metrics=` has declared. If there are any, only these are tested.
    declared: Sequence[str] = ()
    effects: Sequence[Effect] = ()
    # The user's names for values and metrics.
    names: Mapping[str, str] = field(default_factory=dict)

    def title(self, metric: str) -> str:
        return title(metric, self.names)

    @property
    def baseline(self) -> Setting:
        return self.settings[0]

    @property
    def by_metric(self) -> dict[str, list[Result]]:
        metrics = dict.fromkeys(result.metric for result in self.results)
        return {metric: [result for result in self.results if result.metric == metric] for metric in metrics}

    @property
    def tests(self) -> int:
        return sum(r.adjusted_p is not None for r in self.results) + sum(e.adjusted_p is not None for e in self.effects)

    def comparable(self, metric: str) -> list[Result]:
        """Those that measure the same as the first that has the metric."""
        usable = [(result, measured(metric, result.setting)[0]) for result in self.by_metric[metric] if result.mean]
        return [result for result, run in usable if comparability.obstacle(metric, usable[0][1], run) is None]

    def conclusions(self) -> Iterator[str]:
        """The verdict in a sentence or two for each setting."""
        if len(self.settings) == 1:
            yield "No setting varies between these runs, so there is nothing to compare."
            if len(self.baseline.runs) == 1:
                yield "With one seed, the report cannot tell how large the noise is."
        for setting in self.settings[1:]:
            yield f"{setting.label}: {self._conclusion(setting)}"
        for effect in (effect for effect in self.effects if effect.distinguishable):
            kind = "main effect" if len(effect.levels) == 1 else "interaction"
            size = with_interval(effect.metric, effect.estimate, signed=True)
            levels = " and ".join(f"{key}={value}" for key, value in effect.levels.items())
            yield f"The {kind} of {levels} on {effect.metric}, {size}, is distinguishable from the noise between seeds."

    def _conclusion(self, setting: Setting) -> str:
        compared = [result for result in self.results if result.setting is setting and result.difference]
        compared = [result for result in compared if result.verdict != _NOT_DECLARED]
        if not compared:
            return "none of its metrics can be compared with the baseline's."
        if all(result.verdict == "identical" for result in compared):
            return "its metrics are identical to the baseline's."
        clear, hints, unclear, untested = [], [], [], defaultdict(list)
        for result in compared:
            effect = self._effect(result)
            if result.adjusted_p is None:
                untested[result.verdict].append(effect)
            elif result.distinguishable:
                clear.append(f"{_side(result)} on {effect}")
            elif _passes_alone(result):
                hints.append(f"{_side(result)} on {effect}")
            else:
                unclear.append(effect)

        sentences = []
        if clear:
            sentences.append(f"{'; '.join(clear)}. That is distinguishable from the noise between seeds.")
        if unclear or (hints and not clear):
            sizes = f": {'; '.join(unclear)}" if unclear else ""
            which = "no other difference" if clear else "no difference"
            sentences.append(f"{which} is distinguishable from the noise between seeds{sizes}.")
        if hints:
            sentences.append(f"it may be {'; '.join(hints)}. More seeds would tell.")
        sentences += [f"{_UNTESTED[verdict]}: {'; '.join(effects)}." for verdict, effects in untested.items()]
        if any(result.seeds < FEWEST_SEEDS for result in compared):
            sentences.append("a verdict needs three seeds on both sides: -m seed=1,2,3.")
        return " ".join([sentences[0], *(sentence[0].upper() + sentence[1:] for sentence in sentences[1:])])

    def _effect(self, result: Result) -> str:
        """The difference with its interval, and the baseline's metric to measure it by."""
        first = self.by_metric[result.metric][0]
        assert result.difference and first.mean
        size = with_interval(result.metric, result.difference.estimate, signed=True)
        return f"{result.metric} {size} (baseline {number(result.metric, first.mean.value)})"


def compare(
    runs: Sequence[Run],
    left_out: Sequence[LeftOut] = (),
    baseline: Sequence[str] = (),
    order: Mapping[str, Sequence[str]] | None = None,
    defaults: Defaults = lambda group, option: {},
    name: Callable[[list[Setting], list[str]], list[Setting]] = lambda settings, metrics: settings,
    *,
    metrics: Sequence[str] = (),
    by_phenomenon: bool = False,
) -> Comparison:
    """`name` gives the settings their short names, and is told all metrics. `metrics` declares those to test."""
    runs, declared = with_metrics(with_common_task_names(with_distinct_names(runs)), metrics, by_phenomenon)
    settings, repeats = group_runs(runs, order or {}, defaults)
    first = choose_baseline(settings, baseline)
    names = {name for setting in settings for run in setting.runs for name in run.metrics}
    settings = name(sorted(settings, key=lambda setting: setting is not first), sorted(names))
    first = settings[0]
    results = [
        _result(metric, setting, first)
        for metric in sorted(names, key=lambda name: (name.startswith("train/"), name))
        for setting in settings
        if measured(metric, setting)
    ]
    tested = set(declared or names)
    effects = _effects(settings, [result for result in results if result.metric in tested])
    # One correction over both, so that the whole report claims something in vain once in twenty times at most.
    estimates = [(r.difference.estimate, r.seeds) if r.difference and r.metric in tested else None for r in results]
    estimates += [(effect.estimate, effect.seeds) for effect in effects]
    p_values = {
        i: p for i, each in enumerate(estimates) if each and each[1] >= FEWEST_SEEDS and (p := each[0].p) is not None
    }
    adjusted = dict(zip(p_values, statistics.holm(list(p_values.values())), strict=True))
    effects = [replace(effect, adjusted_p=adjusted.get(index)) for index, effect in enumerate(effects, len(results))]
    results = [replace(result, adjusted_p=adjusted.get(index)) for index, result in enumerate(results)]
    results = [
        replace(r, verdict=_NOT_DECLARED if r.difference and r.metric not in tested else _verdict(r, len(adjusted)))
        for r in results
    ]
    warnings = [*comparability.caveats(settings), *comparability.warnings(settings), *_seed_warnings(settings)]
    return Comparison(settings, results, warnings, [*left_out, *repeats], declared, effects)


def _effects(settings: Sequence[Setting], results: Sequence[Result]) -> list[Effect]:
    """Of the metrics that every setting has, and that measure the same in all."""
    found: list[Effect] = []
    for metric in dict.fromkeys(result.metric for result in results) if (levels := crossed_keys(settings)) else ():
        own = [result for result in results if result.metric == metric and not result.obstacle]
        if len(own) == len(settings):
            found += effects_of(metric, levels, {tuple(r.setting.values.values()): r.by_seed for r in own})
    return found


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
    difference = statistics.difference(by_seed, {run.seed: run.metrics[metric] for run in theirs})
    return replace(result, difference=difference, seeds=difference.pairs or min(len(own), len(theirs)))


def _passes_alone(result: Result) -> bool:
    p = result.difference.estimate.p if result.difference else None
    return p is not None and p < ALPHA


def _side(result: Result) -> str:
    assert result.difference
    rose, direction = result.difference.estimate.value > 0, comparability.direction(result.metric)
    if direction == 0:
        return "higher" if rose else "lower"
    return "better" if rose == (direction > 0) else "worse"


def _verdict(result: Result, tests: int) -> str:
    if result.obstacle:
        return f"not compared: {result.obstacle}"
    if result.difference is None:
        return "baseline"
    if result.seeds == 1:
        return "cannot tell with one seed"
    if result.difference.estimate.p is None:
        return "cannot tell: no spread between seeds" if result.difference.estimate.value else "identical"
    if result.seeds < FEWEST_SEEDS:
        return "cannot tell with two seeds"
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
