"""Each task and phenomenon against the words seen, from milestones and from scores during training."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from babylm.evaluation.milestones import is_milestone, words_of
from babylm.reporting import plots, statistics
from babylm.reporting.comparison import Comparison
from babylm.reporting.runs import Run
from babylm.reporting.statistics import Estimate
from babylm.spreadsheets import as_csv

Curve = dict[int, float]
# curves.csv has them all.
_MOST_PHENOMENA = 30


class LearningCurve(NamedTuple):
    metric: str
    phenomenon: str  # empty for the whole task
    plot: plots.Plot


def curves_of(run: Run, metric: str) -> dict[str, Curve]:
    """By phenomenon. They are of the items and the way of scoring that the run's final score is of."""
    final, curves = run.scored_on(metric), defaultdict[str, Curve](dict)
    for score in run.stored:
        if score.measurement[:4] != final.measurement[:4]:
            continue
        named = words_of(score.milestone) if is_milestone(score.milestone or "") and score.milestone else None
        words = next((n for n in (score.words_seen, named) if n is not None), run.summary.get("words_seen"))
        for name, value in {"": score.score, **(score.phenomena if len(score.phenomena) > 1 else {})}.items():
            curves[name][words or 0] = value
    return {name: dict(sorted(curve.items())) for name, curve in curves.items() if len(curve) > 1}


def band(curves: Sequence[Curve]) -> dict[float, Estimate]:
    """Over seeds. Their steps differ a little in words, so points that correspond are averaged as they are."""
    xs = [np.array(list(curve), dtype=float) for curve in curves]
    if all(len(own) == len(xs[0]) and np.allclose(own, xs[0], rtol=0.25) for own in xs):
        grid, values = np.mean(xs, axis=0), np.array([list(curve.values()) for curve in curves])
    else:
        grid = np.unique(xs[0].clip(max(own[0] for own in xs), min(own[-1] for own in xs)))
        values = np.array(
            [np.interp(np.log1p(grid), np.log1p(own), list(c.values())) for own, c in zip(xs, curves, strict=True)]
        )
    return {float(x): statistics.mean(list(own)) for x, own in zip(grid, values.T, strict=True)}


def learning_curves(comparison: Comparison) -> Iterator[LearningCurve]:
    for metric in (metric for metric in comparison.by_metric if metric.startswith("eval/")):
        lines = defaultdict(list)
        for setting in (result.setting for result in comparison.comparable(metric)):
            found = [curves_of(run, metric) for run in setting.runs]
            for name in dict.fromkeys(name for own in found for name in own):
                label = setting.short_label if len(comparison.settings) > 1 else ""
                points = band([own[name] for own in found if name in own])
                lines[name].append(plots.Line(comparison.settings.index(setting), label, points))
        for name in list(lines)[: 1 if len(lines) > _MOST_PHENOMENA + 1 else None]:
            yield LearningCurve(
                metric,
                name,
                plots.bands(lines[name], "words seen", comparison.title(f"{metric}/{name}".rstrip("/")), is_log=True),
            )


def curves_csv(comparison: Comparison) -> str | None:
    rows = [
        [run.name, run.seed, setting.label, metric, name, words, value]
        for setting in comparison.settings
        for run in setting.runs
        for metric in run.metrics
        if metric.startswith("eval/")
        for name, curve in curves_of(run, metric).items()
        for words, value in curve.items()
    ]
    return as_csv(["run", "seed", "setting", "metric", "phenomenon", "words_seen", "value"], rows) if rows else None
