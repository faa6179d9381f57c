"""The report.html of a sweep."""

from collections.abc import Iterator, Sequence

from babylm.reporting import page, sweep_tables
from babylm.reporting.comparison import Comparison
from babylm.reporting.items import ItemComparison
from babylm.reporting.paper_table import PaperTable
from babylm.reporting.sweep_figures import Plot
from babylm.reporting.tables import Table
from babylm.reporting.wording import number


def sweep_page(
    comparison: Comparison,
    headlines: Sequence[str],
    paper: PaperTable,
    plots: Sequence[Plot],
    items: Sequence[ItemComparison],
) -> Iterator[page.Html]:
    yield page.paragraph(sweep_tables.overview(comparison))
    yield page.box("headline", headlines)
    yield page.table(paper.as_table())
    yield page.paragraph(" ".join(text for text in paper.notes if text not in comparison.warnings))
    yield page.box("verdict", comparison.conclusions())
    yield page.box("warning", sweep_tables.notices(comparison))
    yield page.paragraph(sweep_tables.method(comparison))
    for metric, results in comparison.by_metric.items():
        yield page.heading(sweep_tables.metric_title(metric))
        yield page.table(sweep_tables.metric_table(results))
        yield page.plots({plot.caption: plot.drawn.svg for plot in plots if plot.metric == metric})

    if items:
        yield page.heading("Item by item")
        yield page.paragraph(sweep_tables.ITEMS_NOTE)
        yield page.table(sweep_tables.items_table(items))
        for each in items:
            subtasks = page.table(sweep_tables.subtasks_table(each))
            yield page.folded(f"{each.task} by subtask: {each.setting.label}", subtasks)
            if each.sentences:
                sentences = page.table(sweep_tables.sentences_table(each))
                yield page.folded(f"{each.task}, the sentences that differ most: {each.setting.label}", sentences)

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
