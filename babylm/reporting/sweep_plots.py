"""Which plots a sweep gets for each metric."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from babylm.reporting import plots, statistics
from babylm.reporting.comparability import direction
from babylm.reporting.comparison import Comparison, Result, measured
from babylm.reporting.learning_curves import learning_curves
from babylm.reporting.plots import Line, Plot
from babylm.reporting.runs import Run

_MOST_POINTS = 100


class MetricPlot(NamedTuple):
    metric: str
    # Of its files, without the suffix.
    name: str
    caption: str
    drawn: Plot


def sweep_plots(comparison: Comparison) -> list[MetricPlot]:
    found: dict[str, MetricPlot] = {}
    drawn = [(metric, *each) for metric in comparison.by_metric for each in _of_metric(comparison, metric)]
    for metric, phenomenon, plot in learning_curves(comparison):
        caption = f"{phenomenon or 'The whole task'} by words seen, with the 95% interval over seeds"
        drawn.append((metric, f"learning {phenomenon}".strip(), caption, plot))
    drawn += _at_test_time(comparison)
    for metric, kind, caption, plot in drawn:
        name = re.sub(r"[^A-Za-z0-9_]+", "-", f"{metric[:80]} {kind[:80]}")
        # Some file systems ignore case, and metrics may differ only in what a file's name leaves out.
        name += f"-{len(found)}" * (name.lower() in found)
        found[name.lower()] = MetricPlot(metric, name, caption, plot)
    return list(found.values())


def _of_metric(comparison: Comparison, metric: str) -> Iterator[tuple[str, str, Plot]]:
    """A shared axis is a comparison too, so only the settings that may be compared get onto it."""
    shown = {comparison.settings.index(result.setting): result for result in comparison.comparable(metric)}
    if len(shown) < min(2, len(comparison.settings)):
        return
    name = comparison.title(metric)
    means = {i: (r.setting.short_label, r.mean, list(r.by_seed.values())) for i, r in shown.items() if r.mean}
    yield "means", "Mean, 95% interval and seeds", plots.intervals(means, name)
    if gaps := {i: (r.setting.short_label, r.difference.estimate, ()) for i, r in shown.items() if r.difference}:
        axis = f"{name}, less that of {comparison.baseline.short_label}"
        yield "difference", "Difference from the baseline", plots.intervals(gaps, axis, zero_line=True)

    logged = {i: [run for run in r.setting.runs if len(run.curves.get(metric, ())) > 1] for i, r in shown.items()}
    if every := [run for runs in logged.values() for run in runs]:
        by_words = all(run.curves[metric].keys() <= run.curves.get("words_seen", {}).keys() for run in every)
        lines = [
            Line(i, shown[i].setting.short_label, _band(runs, metric, by_words)) for i, runs in logged.items() if runs
        ]
        caption = "Mean and 95% interval over seeds during training"
        yield "curve", caption, plots.bands(lines, "words seen" if by_words else "step", name)

    for key in dict.fromkeys(key for result in shown.values() for key in result.setting.values):
        if drawn := _against(key, list(shown.values()), name):
            yield f"by {key}", f"Mean and 95% interval by {key}", drawn


def _at_test_time(comparison: Comparison) -> Iterator[tuple[str, str, str, Plot]]:
    """A task's score against a number that `evaluate` has changed in the network, such as its loops."""
    curves: dict[tuple[str, ...], dict[int, dict[float, statistics.Estimate]]] = defaultdict(lambda: defaultdict(dict))
    places: dict[tuple[str, ...], str] = {}
    for result in (result for result in comparison.results if result.metric.startswith("eval/") and result.mean):
        score = measured(result.metric, result.setting)[0].scored_on(result.metric)
        if result.mean and (change := re.fullmatch(r"(.*?)(\w+)=(-?\d+(?:\.\d+)?)", score.settings)):
            curve: tuple[str, ...] = (score.name, change[2], score.fingerprint, change[1])
            curves[curve][comparison.settings.index(result.setting)][float(change[3])] = result.mean
            places.setdefault(curve, result.metric)
    for curve, by_setting in curves.items():
        if any(len(points) > 1 for points in by_setting.values()):
            labels = [setting.short_label * (len(by_setting) > 1) for setting in comparison.settings]
            lines = [Line(i, labels[i], dict(sorted(points.items()))) for i, points in by_setting.items()]
            plot = plots.against_number(lines, None, f"{curve[1]} at test time", comparison.title(f"eval/{curve[0]}"))
            yield (
                places[curve],
                f"by {curve[1]} at test time",
                f"Mean and 95% interval by {curve[1]} at test time",
                plot,
            )


def _band(runs: Sequence[Run], metric: str, by_words: bool) -> dict[float, statistics.Estimate]:
    """Seeds see slightly different words by a step, so all are read at the first one's points."""
    curves = []
    for run in runs:
        steps = sorted(run.curves[metric])
        # The untrained model's plot would flatten the rest.
        steps = steps[1:] if steps[0] == 0 and len(steps) > 3 else steps
        xs = [run.curves["words_seen"][step] for step in steps] if by_words else steps
        curves.append((np.array(xs, float), np.array([run.curves[metric][step] for step in steps])))
    grid = np.unique(curves[0][0].clip(max(xs[0] for xs, _ in curves), min(xs[-1] for xs, _ in curves)))
    values = np.array([np.interp(grid, *curve) for curve in curves])
    parts = np.array_split(np.arange(len(grid)), min(len(grid), _MOST_POINTS))
    return {float(grid[part].mean()): statistics.mean(values[:, part].mean(axis=1)) for part in parts}


def _against(key: str, results: Sequence[Result], title: str) -> Plot | None:
    """A line for each combination of the other keys, if `key` is a number that varies within one."""
    groups: dict[str, dict[float, statistics.Estimate]] = defaultdict(dict)
    for result in results:
        values = result.setting.values
        if result.mean and re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", values.get(key, "")):
            others = " ".join(f"{name}={value}" for name, value in result.setting.shown.items() if name != key)
            groups[others][float(values[key])] = result.mean
    if not any(len(points) > 1 for points in groups.values()):
        return None
    metric, only_one = results[0].metric, len(groups) == 1
    lines = [Line(i, "" if only_one else label, dict(sorted(groups[label].items()))) for i, label in enumerate(groups)]
    points, sign = [(x, each.value) for line in lines for x, each in line.points.items()], direction(metric)
    return plots.against_number(lines, max(points, key=lambda xy: sign * xy[1]) if sign else None, key, title)
