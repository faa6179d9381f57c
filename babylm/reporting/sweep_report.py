"""From folders of runs to the report: in the terminal and as files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from babylm.console import console, note, one_line, warn
from babylm.errors import require
from babylm.files import require_writable, write_text
from babylm.output import OutputFolder
from babylm.reporting import page, statistics, sweep_tables
from babylm.reporting.comparability import direction
from babylm.reporting.comparison import FEWEST_SEEDS, Comparison, Result, compare
from babylm.reporting.items import ItemComparison, compare_items
from babylm.reporting.learning_curves import curves_csv
from babylm.reporting.paper_table import PaperTable, Style, find_scored_models, paper_table
from babylm.reporting.runs import counted, find_runs, is_run_folder
from babylm.reporting.settings import Defaults, Setting, with_names
from babylm.reporting.statistics import number, with_interval
from babylm.reporting.sweep_plots import MetricPlot, sweep_plots
from babylm.reporting.tables import Table, as_latex, as_markdown, markdown_text, show
from babylm.reporting.titles import names_a_metric
from babylm.training.run_folder import Upgrade

_KINDS = ("md", "csv", "tex")
_OPENINGS = (b"<!doctype html>", b"| Setting | Seeds", b"| Metric | Setting", b"setting,", rb"% Needs \usepackage")


def write_sweep_report(
    folders: Sequence[Path],
    output_dir: Path | None = None,
    baseline: Sequence[str] = (),
    order: Mapping[str, Sequence[str]] | None = None,
    defaults: Defaults = lambda group, option: {},
    *,
    names: Mapping[str, str] | Sequence[str] | None = None,
    models: Sequence[Path] = (),
    metrics: Sequence[str] = (),
    by_phenomenon: bool = False,
    style: Style | None = None,
    upgrade: Upgrade = dict,
) -> Comparison:
    """Compare the runs under `folders`.

    baseline: values that name a setting. Among those that fit, it is the first by `order`.
    order: for some keys, their values in the order to show them in.
    models: folders of `evaluate` and `submit`, for further rows. `metrics` are tested, and the table's columns.
    """
    require(folders, "runs is empty. Name the folder of a sweep.")
    for folder in folders:
        require(folder.is_dir(), f"runs={folder} is not a folder. Name the folder of a sweep.")
    if output_dir is None:
        output_dir = folders[0] / "report" if is_run_folder(folders[0]) else folders[0]
    require(not output_dir.is_file(), f"output_dir={output_dir} is a file. Name a folder.")
    require(
        not is_run_folder(output_dir),
        f"output_dir={output_dir} is a run's folder, which has a report.html of its own. Name another.",
    )
    require_writable(output_dir, "output_dir")
    output = OutputFolder(output_dir, "report", recognises=_is_from_an_earlier_release)
    output.require_free("report.html", *(f"{stem}.{kind}" for stem in ("table", "results") for kind in _KINDS))

    runs, left_out = find_runs(folders, upgrade)
    where = ", ".join(map(str, folders))
    require(runs or left_out, f"runs={where} holds no run: no folder in it has a config.yaml or a summary.json.")
    if not runs:
        for run in left_out:
            warn(one_line(f"Left out {run.name}, {run.reason}"))
    require(runs, f"runs={where} holds no finished run, only {counted(len(left_out), 'other')}.")

    scored = find_scored_models(models, folders)
    others = {name for model in scored for name in (model.name, model.folder.name)}

    def named(settings: list[Setting], known: list[str]) -> list[Setting]:
        return with_names(settings, names or {}, others | {term for term in names or () if names_a_metric(term, known)})

    comparison = compare(runs, left_out, baseline, order, defaults, named, metrics=metrics, by_phenomenon=by_phenomenon)
    comparison = replace(comparison, names=names if isinstance(names, Mapping) else {})
    paper = paper_table(comparison, scored, style)
    first_lines, plots = list(headlines(comparison, comparison.declared)), sweep_plots(comparison)
    items, item_warnings = compare_items(comparison)
    comparison = replace(comparison, warnings=[*comparison.warnings, *item_warnings])
    title = f"Comparison of {', '.join(folder.resolve().name for folder in folders)}"
    table = sweep_tables.whole_table(comparison)
    remarks = [
        sweep_tables.overview(comparison),
        *first_lines,
        *comparison.conclusions(),
        sweep_tables.method(comparison),
        *sweep_tables.notices(comparison),
    ]
    files = {
        "report.html": page.document(title, sweep_page(comparison, first_lines, paper, plots, items)),
        "table.md": as_markdown(paper.as_table()) + "".join(f"\n{markdown_text(text)}\n" for text in paper.notes),
        "table.csv": paper.as_csv(),
        "table.tex": as_latex(
            paper.as_table(), paper.notes, [*(n for n in paper.notes if n[0] == "*"), *paper.caveats]
        ),
        "results.csv": sweep_tables.results_csv(comparison),
        "results.md": as_markdown(table) + "".join(f"\n{markdown_text(remark)}\n" for remark in remarks),
        "results.tex": as_latex(table, remarks, comparison.warnings),
        "runs.csv": sweep_tables.runs_csv(comparison),
    }
    if comparison.effects:
        files["effects.csv"] = sweep_tables.effects_csv(comparison)
        files["effects.tex"] = as_latex(sweep_tables.effects_table(comparison), [sweep_tables.EFFECTS_NOTE])
    if curves := curves_csv(comparison):
        files["curves.csv"] = curves
    if items:
        files["items.csv"] = sweep_tables.items_csv(items)
    if any(each.sentences for each in items):
        files["sentences.csv"] = sweep_tables.sentences_csv(items)
    # What an earlier report wrote beside these would pass for current.
    with (
        output.claimed(),
        output.writing("curves.csv", "effects.*", "items.csv", "sentences.csv", "figures/*") as draft,
    ):
        for name, content in files.items():
            write_text(draft / name, content)
        (draft / "figures").mkdir()
        for plot in plots:
            for kind in ("svg", "pdf"):
                (draft / "figures" / f"{plot.name}.{kind}").write_bytes(getattr(plot.drawn, kind))
    _print_report(comparison, items, paper, first_lines)
    beside = [*list(files)[1:], *["figures/"] * bool(plots)]
    note(one_line(f"Wrote {output_dir / 'report.html'}, and beside it {', '.join(beside)}."))
    return comparison


def _is_from_an_earlier_release(file: Path) -> bool:
    """Those kept no manifest, only a list of their metrics."""
    if not file.is_file():
        return False
    if file.parent.name == "figures" and (index := file.with_name(".written")).exists():
        return file.name in index.read_text("utf-8").split()
    report = file.with_name("report.html")
    is_beside_ours = report.is_file() and b"<title>Comparison of " in report.read_bytes()
    return is_beside_ours and file.read_bytes().startswith(_OPENINGS)


def _print_report(
    comparison: Comparison, items: Sequence[ItemComparison], paper: PaperTable, first_lines: Sequence[str]
) -> None:
    def title(text: str) -> None:
        console.print(f"\n{one_line(text)}", style="bold")

    note(one_line(sweep_tables.overview(comparison)))
    for metric, results in comparison.by_metric.items():
        title(sweep_tables.metric_title(comparison, metric))
        show(sweep_tables.metric_table(results))
    console.print(f"\n{sweep_tables.method(comparison)}", style="dim")
    if comparison.effects:
        title("Main effects and interactions")
        show(sweep_tables.effects_table(comparison))
        console.print(f"\n{sweep_tables.EFFECTS_NOTE}", style="dim")
    if items:
        title("Item by item")
        show(sweep_tables.items_table(items))
        console.print(f"\n{sweep_tables.ITEMS_NOTE}", style="dim")
    title("Table")
    show(paper.as_table())
    notes = [text for text in paper.notes if text not in comparison.warnings]  # those come last
    console.print(f"\n{one_line(' '.join(notes))}", style="dim")
    title("Verdict")
    for conclusion in (*first_lines, *comparison.conclusions()):
        note(one_line(conclusion))
    for notice in sweep_tables.notices(comparison):
        warn(one_line(notice))
    note("")


# The first lines of a report: how large each effect is on the main metric, and what would settle it.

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
        return "Their metrics are identical."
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


# The report.html of a sweep.


def sweep_page(
    comparison: Comparison,
    headlines: Sequence[str],
    paper: PaperTable,
    plots: Sequence[MetricPlot],
    items: Sequence[ItemComparison],
) -> Iterator[page.Html]:
    yield page.paragraph(sweep_tables.overview(comparison))
    yield page.box("headline", headlines)
    yield page.table(paper.as_table())
    yield page.paragraph(" ".join(text for text in paper.notes if text not in comparison.warnings))
    yield page.box("verdict", comparison.conclusions())
    yield page.box("warning", sweep_tables.notices(comparison))
    yield page.paragraph(sweep_tables.method(comparison))
    if comparison.effects:
        yield page.heading("Main effects and interactions")
        yield page.table(sweep_tables.effects_table(comparison))
        yield page.paragraph(sweep_tables.EFFECTS_NOTE)
    for metric, results in comparison.by_metric.items():
        yield page.heading(sweep_tables.metric_title(comparison, metric))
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
    yield page.table(Table(["Folder", "Seed", *map(comparison.title, metrics)], rows, right=range(1, len(metrics) + 2)))
    if len(comparison.settings) > 1:
        yield page.folded("Every key that differs", page.table(sweep_tables.differing_keys(comparison)))
