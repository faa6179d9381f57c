"""The report.html of a sweep."""

from collections.abc import Iterator, Sequence

from babylm.reporting import page, plots, sweep_tables
from babylm.reporting.comparability import obstacle
from babylm.reporting.comparison import Comparison, Result, measured
from babylm.reporting.items import ItemComparison
from babylm.reporting.tables import Table
from babylm.reporting.wording import number


def sweep_page(title: str, comparison: Comparison, items: Sequence[ItemComparison]) -> str:
    return page.document(title, _parts(comparison, items))


def _parts(comparison: Comparison, items: Sequence[ItemComparison]) -> Iterator[page.Html]:
    yield page.paragraph(sweep_tables.overview(comparison))
    yield page.box("verdict", comparison.conclusions())
    yield page.box("warning", sweep_tables.notices(comparison))
    yield page.paragraph(sweep_tables.method(comparison))
    for metric, results in comparison.by_metric.items():
        yield page.heading(sweep_tables.metric_title(metric))
        yield page.table(sweep_tables.metric_table(results))
        yield from _plots(comparison, metric, results)

    if items:
        yield page.heading("Item by item")
        yield page.paragraph(sweep_tables.ITEMS_NOTE)
        yield page.table(sweep_tables.items_table(items))
        for each in items:
            subtasks = page.table(sweep_tables.subtasks_table(each))
            yield page.folded(f"{each.task} by subtask: {each.setting.label}", subtasks)

    yield page.heading("Runs")
    metrics = list(comparison.by_metric)
    rows = [
        [run.name, run.seed, *(number(m, run.metrics[m]) if m in run.metrics else "" for m in metrics)]
        for setting in comparison.settings
        for run in setting.runs
    ]
    yield page.table(Table(["Folder", "Seed", *metrics], rows, right=range(1, len(metrics) + 2)))
    if len(comparison.settings) > 1:
        yield page.folded("Every key that differs", page.table(sweep_tables.differing_keys(comparison)))


def _plots(comparison: Comparison, metric: str, results: Sequence[Result]) -> Iterator[page.Html]:
    """A shared axis is a comparison too, so only the settings that may be compared get onto it."""
    usable = [result for result in results if result.mean]
    firsts = [measured(metric, result.setting)[0] for result in usable]
    shown = {
        comparison.settings.index(result.setting): result
        for result, run in zip(usable, firsts, strict=True)
        if obstacle(metric, firsts[0], run) is None
    }
    if len(shown) < min(2, len(comparison.settings)):
        return
    means = {i: (result.mean, list(result.by_seed.values())) for i, result in shown.items() if result.mean}
    figures = {"Mean, 95% interval and seeds": plots.intervals(means)}
    if differences := {i: (result.difference.estimate, ()) for i, result in shown.items() if result.difference}:
        figures["Difference from the baseline"] = plots.intervals(differences, zero_line=True)

    logged = [
        (plots.colour(index), run.curves[metric], run.curves.get("words_seen", {}))
        for index, result in shown.items()
        for run in result.setting.runs
        if len(run.curves.get(metric, ())) > 1
    ]
    if logged and all(points.keys() <= words.keys() for _, points, words in logged):
        lines = [(colour, {words[step]: points[step] for step in points}) for colour, points, words in logged]
        figures["Each seed during training"] = plots.curves(lines, "words seen")
    elif logged:
        figures["Each seed during training"] = plots.curves((colour, points) for colour, points, _ in logged)
    yield page.plots(figures)
    yield page.legend({f"{i + 1}: {result.setting.label}": plots.colour(i) for i, result in shown.items()})
