"""A leaderboard entry in the terminal and as a page."""

from collections.abc import Iterator
from dataclasses import replace

from babylm.console import note, warn
from babylm.evaluation.finetuning.data import GLUE
from babylm.evaluation.submission.entry import Submission
from babylm.evaluation.submission.rules import AVERAGES, BASELINES, LEADERBOARD
from babylm.reporting import page
from babylm.reporting.finetuning import CHOSEN_ON_SCORED, finetuning_table
from babylm.reporting.runs import counted
from babylm.reporting.tables import Table, show

_COLUMNS = (*AVERAGES["overall"], *AVERAGES)


def as_page(submission: Submission) -> str:
    return page.document(f"{submission.location.name} on the leaderboard", _parts(submission))


def present(submission: Submission) -> None:
    note("")
    show(_columns(submission))
    for caveat in _caveats(submission):
        note(caveat)
    if submission.glue.results:
        note("")
        show(_glue(submission))
    if submission.aoa:
        note(f"aoa: {submission.aoa.remark}.")
    if submission.warnings:
        warn(f"this entry has {counted(len(submission.warnings), 'warning')}, above and on its page.")
    note(f"\nUpload: {submission.file}\nTo:     {LEADERBOARD}\nPage:   {submission.folder / 'report.html'}")
    note("The leaderboard also needs the model and its milestones to be public on the Hub.")
    if "ewok" in submission.scores:
        warn("the file to upload holds EWoK's sentences. Give it to the leaderboard only, and never publish it.")


def _columns(submission: Submission) -> Table:
    baselines, rows = BASELINES[submission.track], []
    for name in _COLUMNS:
        entry = submission.entries.get(name)
        own = f"{'* ' * bool(entry.caveat)}{entry.score:.2f}" if entry else "absent"
        rows.append([name, own, *(f"{scores[name]:.2f}" if name in scores else "" for scores in baselines.values())])
    return Table(["Column", "This model", *baselines], rows, right=range(1, len(baselines) + 2))


def _caveats(submission: Submission) -> list[str]:
    entries = (submission.entries[name] for name in _COLUMNS if name in submission.entries)
    return [f"* {entry.caveat}" for entry in entries if entry.caveat]


def _glue(submission: Submission) -> Table:
    table, (name, scores) = finetuning_table(submission.glue), next(iter(BASELINES[submission.track].items()))
    rows = [[*row, f"{scores[row[0]]:.2f}" if row[0] in GLUE.keys() & scores else ""] for row in table.rows]
    return Table([*table.header, name], rows, right=range(2, len(table.header) + 1))


def _parts(submission: Submission) -> Iterator[page.Html]:
    from babylm.reporting.run_page import milestone_parts  # late, because matplotlib would delay a refusal

    yield page.paragraph(f"track={submission.track}, backend={submission.backend}. Upload {submission.file.name}.")
    if submission.warnings:
        yield page.alert(f"{counted(len(submission.warnings), 'warning')} about this entry", submission.warnings)
    yield page.table(_columns(submission))
    yield from map(page.paragraph, _caveats(submission))
    if submission.glue.results:
        yield page.heading("Fine-tuning")
        yield page.table(_glue(submission))
        changes = submission.glue.hyperparameters.changes
        yield page.paragraph(
            f"The official hyperparameters{f', but for {changes}' if changes else ''}. {CHOSEN_ON_SCORED}"
        )
    if parts := {name: score for name, score in submission.scores.items() if name.startswith("reading/")}:
        yield page.heading("Reading times")
        yield page.table(Table(["Measure", "Score"], [[name, f"{score:.2f}"] for name, score in parts.items()], (1,)))
    if submission.aoa:
        yield page.heading("Age of acquisition")
        yield page.paragraph(f"{submission.aoa.remark}.")
    stages = ((stage, submission.milestone_entries(stage)) for stage in submission.milestones)
    yield from milestone_parts([replace(f, milestone=stage) for stage, entries in stages for f in entries.values()])
