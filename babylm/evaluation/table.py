"""An evaluation in the terminal."""

from rich import box
from rich.table import Table
from rich.text import Text

from babylm.console import console, note, printable
from babylm.evaluation.results import Evaluation
from babylm.evaluation.statistics import Accuracy


def print_evaluation(evaluation: Evaluation) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("Task and phenomenon", overflow="fold")
    for heading in ("Score", "95% interval", "Items", "Ties"):
        table.add_column(heading, justify="right", no_wrap=True)
    for result in evaluation.results:
        table.add_row(*_cells(result.task.name, result.overall), style="bold")
        phenomena = result.by("phenomenon")
        # With one group only, as in one file of entity tracking, the subtasks say more.
        parts = phenomena if len(phenomena) > 1 else result.by("subtask")
        if len(parts) > 1:
            for name, part in parts.items():
                table.add_row(*_cells(f"  {name}", part))
    for each in evaluation.human:
        for name, score in each.scores.items():
            is_whole = name == each.task.name
            shown = name if is_whole else "  " + name.removeprefix(f"{each.task.name}/")
            table.add_row(Text(printable(shown)), f"{score:.2f}", style="bold" if is_whole else None)
    console.print(table)
    for each in evaluation.human:
        note(f"{each.task.name}: {each.remark}.")
    if evaluation.milestones:
        console.print("", _milestones(evaluation), sep="\n")
    if any(result.overall.ties for result in evaluation.results):
        note("A tie counts as the share that a random choice would win.")
    if evaluation.backend == "rtd":
        note("backend=rtd scores how original the tokens look, which is not comparable with the leaderboard.")


def _milestones(evaluation: Evaluation) -> Table:
    table = Table("Milestone", box=box.SIMPLE_HEAD, show_edge=False)
    names = [name for name in next(iter(evaluation.milestones.values())).scores if "/" not in name]
    for name in names:
        table.add_column(Text(printable(name)), justify="right", overflow="fold")
    for milestone, stage in evaluation.milestones.items():
        table.add_row(milestone, *(f"{stage.scores[name]:.2f}" for name in names))
    return table


def _cells(name: str, accuracy: Accuracy) -> list[Text | str]:
    interval = f"{accuracy.low:.1f} to {accuracy.high:5.1f}"
    return [
        Text(printable(name)),
        f"{accuracy.score:.2f}",
        interval,
        f"{accuracy.items:,}",
        f"{accuracy.ties:,}",
    ]
