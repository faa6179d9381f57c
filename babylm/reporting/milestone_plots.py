"""Each task against the words seen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from babylm.evaluation.milestones import words_of
from babylm.evaluation.record import Figure
from babylm.reporting import page, plots
from babylm.reporting.tables import Table


def milestone_parts(figures: Sequence[Figure]) -> Iterator[page.Html]:
    series: dict[tuple[str, str, str, str], dict[str, float]] = defaultdict(dict)
    for figure in figures:
        if figure.milestone:
            method = figure.backend or f"seed={figure.seed} {figure.settings}".strip()
            series[figure.name, figure.folder, method, figure.fingerprint][figure.milestone] = figure.score
    if not series:
        return
    titles = [f"{name} ({folder}, {method})" for name, folder, method, _ in series]
    # A file may have changed under its name.
    titles = [f"{t} {key[3][:7]}" if titles.count(t) > 1 else t for t, key in zip(titles, series, strict=True)]
    curves = dict(zip(titles, series.values(), strict=True))
    yield page.heading("Milestones")
    yield page.plots(
        {title: plots.against_words({words_of(stage): y for stage, y in own.items()}) for title, own in curves.items()}
    )
    stages = sorted({stage for own in curves.values() for stage in own}, key=words_of)
    rows = [[stage, *(f"{own[stage]:.2f}" if stage in own else "" for own in curves.values())] for stage in stages]
    table = Table(["Milestone", *(name for name, *_ in series)], rows, right=range(1, len(series) + 1))
    yield page.folded("The figures", page.table(table))
