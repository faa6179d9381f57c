"""The report.html of one run."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from babylm.console import note
from babylm.evaluation.loading import locate
from babylm.evaluation.milestones import is_milestone, run_of, words_of
from babylm.evaluation.score_store import Score, stored_scores
from babylm.files import read_json, write_text
from babylm.output import FolderTakenError
from babylm.reporting import page, plots
from babylm.reporting.comparability import direction
from babylm.reporting.contents import own_config
from babylm.reporting.runs import Run, counted, is_finite, is_metric, with_distinct_names
from babylm.reporting.settings import as_text
from babylm.reporting.statistics import BETTER, Estimate, number
from babylm.reporting.tables import Table
from babylm.training.run_folder import RunFolder
from babylm.trees import flatten

_FACTS = {
    "steps": "Steps",
    "words_seen": "Words seen",
    "ancillary_words": "Words seen by teachers and scorers",
    "parameters": "Parameters",
    "train_seconds": "Seconds of training",
}
_SHARE, _DIFFICULTY = "data/share/", "data/difficulty"
_PATHS = ("init_from", "distill.teachers", "data.train", "data.valid", "data.parallel_text_data", "tokenizer.path")
_ORIGINS = ("data_fingerprint", "text_fingerprint", "tokenizer_fingerprint", "git_commit")


def write_run_report(run_dir: Path, summary: dict[str, Any]) -> None:
    """Write `run_dir/report.html` from the summary and from the files that the folder already holds."""
    folder = RunFolder(run_dir)
    (run,) = with_distinct_names([Run(run_dir.resolve().name, run_dir, flatten(folder.read_config()), summary)])
    try:
        with folder.output.writing() as draft:
            write_text(draft / folder.report.name, page.document(f"Run {run.name}", _parts(run)))
    except FolderTakenError:
        note(f"{folder.report} has been edited, and is left as it is.")


def refresh_run_page(model_path: str) -> None:
    """If the model is a finished run's, show on that run's page what has been measured since."""
    run = run_of(locate(model_path))
    if run and run.is_finished and os.access(run.path, os.W_OK) and any(not s.by_training for s in stored_scores(run)):
        with suppress(FolderTakenError), run.output.claimed(wait=10):
            write_run_report(run.path, run.read_summary())


def _description(run: Run) -> str:
    config = own_config(run)
    shown = {key.removeprefix("choices."): value for key, value in config.items() if key.startswith("choices.")}
    shown |= {key: config.get(key) for key in _PATHS}
    # data.name can be set without an option of its own.
    if shown.get("data") == "demo" and config.get("data.name", "demo") != "demo":
        shown |= {"data": None, "data.name": config["data.name"]}
    chosen = [f"{key}={as_text(value)}" for key, value in sorted(shown.items()) if value]
    return ", ".join([*chosen, f"seed={run.seed}"])


def _parts(run: Run) -> Iterator[page.Html]:
    yield page.paragraph(_description(run))
    if warnings := run.warnings:
        yield page.alert(f"{counted(len(warnings), 'warning')} about this run's metrics", warnings)
    if run.summary.get("stopped_early"):
        yield page.paragraph("A callback ended the run before its last step.")
    facts = {title: f"{run.summary[key]:,.0f}" for key, title in _FACTS.items() if is_finite(run.summary.get(key))}
    yield page.table(Table(list(facts), [list(facts.values())], right=range(len(facts))))

    yield page.heading("Results")
    rows = []
    for name, value in sorted(run.metrics.items()):
        start = run.curves.get(name, {}).get(0)
        rows.append([name, "" if start is None else number(name, start), number(name, value), BETTER[direction(name)]])
    if any(start for _, start, *_ in rows):
        yield page.table(Table(["Metric", "Untrained", "Final", ""], rows, right=(1, 2)))
    else:
        yield page.table(Table(["Metric", "Final", ""], [[name, *rest] for name, _, *rest in rows], right=(1,)))
    if is_finite(entropy := run.summary.get("unigram_entropy")):
        yield page.paragraph(f"Knowing only how frequent each token is gives a loss of {entropy:.3f} nats.")

    yield page.heading("Curves")
    names = [name for name, points in run.curves.items() if name != "words_seen" and len(points) > 1]
    shares = [name for name in names if name.startswith(_SHARE)]
    names = [name for name in names if name not in shares and name != _DIFFICULTY]
    names.sort(key=lambda name: (not is_metric(name), name))
    yield page.plots({name: _plot(run.curves[name]) for name in names})
    if not names:
        yield page.paragraph("No metric was logged more than once.")

    if shares:
        yield from _source_shares(run, shares)
    yield from milestone_parts(run.stored)
    yield from _subtasks(RunFolder(run.folder).evaluation / "details.json")
    yield page.heading("How it was made")
    settings = [[key, as_text(value)] for key, value in run.config.items() if not key.startswith("choices.")]
    yield page.folded("Settings", page.table(Table(["Key", "Value"], settings)))
    origins = {key: run.summary[key] for key in _ORIGINS if run.summary.get(key)} | run.summary.get("versions", {})
    rows = [[key, as_text(value)] for key, value in origins.items()]
    yield page.folded("Data and versions", page.table(Table(["Key", "Value"], rows)))


def _source_shares(run: Run, shares: list[str]) -> Iterator[page.Html]:
    yield page.heading("What was seen when")
    entries = {"Each source's share of the tokens": plots.stacked([run.curves[name] for name in shares]).svg}
    if _DIFFICULTY in run.curves:
        entries["Mean difficulty"] = _plot(run.curves[_DIFFICULTY])
    yield page.plots(entries)
    yield page.legend({name.removeprefix(_SHARE): plots.colour(index) for index, name in enumerate(shares)})
    yield page.paragraph("These are measured on the rows of the logged steps.")


def _subtasks(path: Path) -> Iterator[page.Html]:
    if not (path.exists() and (tasks := read_json(path)["tasks"])):
        return
    yield page.heading("Evaluation")
    yield page.paragraph("The 95% intervals are over items. They leave out the noise between seeds.")
    for task, details in tasks.items():
        rows = [
            [name, f"{part['items']:,}", f"{part['score']:.1f}", f"[{part['low']:.1f}, {part['high']:.1f}]"]
            for name, part in [(f"{task} ({details['backend']})", details), *details["subtasks"].items()]
        ]
        table = page.table(Table(["Task", "Items", "Score", "95% interval"], rows, right=(1, 2, 3)))
        yield table if len(rows) <= 12 else page.folded(f"{rows[0][0]}: {rows[0][2]}", table)


def milestone_parts(entries: Sequence[Score]) -> Iterator[page.Html]:
    """Each task against the words seen."""
    series: dict[tuple[str, str, str, str], dict[str, float]] = defaultdict(dict)
    for entry in entries:
        if entry.milestone and is_milestone(entry.milestone):
            method = f"{entry.backend or f'seed={entry.seed}'} {entry.settings}".strip()
            series[entry.name, entry.folder, method, entry.fingerprint][entry.milestone] = entry.score
    if not series:
        return
    titles = [f"{name} ({folder}, {method})" for name, folder, method, _ in series]
    # A file may have changed under its name.
    titles = [f"{t} {key[3][:7]}" if titles.count(t) > 1 else t for t, key in zip(titles, series, strict=True)]
    curves = dict(zip(titles, series.values(), strict=True))
    yield page.heading("Milestones")
    yield page.plots(
        {
            title: _plot({words_of(stage): y for stage, y in own.items()}, "words seen", True)
            for title, own in curves.items()
        }
    )
    stages = sorted({stage for own in curves.values() for stage in own}, key=words_of)
    rows = [[stage, *(f"{own[stage]:.2f}" if stage in own else "" for own in curves.values())] for stage in stages]
    table = Table(["Milestone", *(name for name, *_ in series)], rows, right=range(1, len(series) + 1))
    yield page.folded("The scores", page.table(table))


def _plot(points: Mapping[Any, float], x_label: str = "step", is_log: bool = False) -> bytes:
    line = plots.Line(2, "", {x: Estimate(y) for x, y in plots.thinned(points).items()})
    return plots.bands([line], x_label, "", is_log).svg
