"""The scores of fine-tuning in the terminal: of one job, and over the seeds of a sweep."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from babylm.console import note
from babylm.evaluation.finetuning.outcome import FineTuning
from babylm.files import read_json, write_text
from babylm.output import OutputFolder
from babylm.reporting import statistics
from babylm.reporting.statistics import with_interval
from babylm.reporting.tables import Table, show
from babylm.spreadsheets import as_csv

CHOSEN_ON_SCORED = "As in the challenge, the best epoch is chosen on the rows that are scored, which flatters a score."


def finetuning_table(outcome: FineTuning) -> Table:
    rows = [
        [name, own["metric"], f"{own['score']:.2f}", f"{own['majority']:.2f}", str(own["epoch"]), f"{own['rows']:,}"]
        for name, own in outcome.details.items()
    ]
    return Table(["Task", "Metric", "Score", "Majority", "Epoch", "Rows"], rows, right=range(2, 6))


def print_finetuning(outcome: FineTuning) -> None:
    show(finetuning_table(outcome))
    if "glue" in outcome.scores:
        note(f"glue, the mean of the seven: {outcome.scores['glue']:.2f}")
    if any(task.official for task, _ in outcome.results):
        note(CHOSEN_ON_SCORED)
    note(f"Results are in {outcome.folder}")


def summarise_seeds(folder: OutputFolder, jobs: Sequence[tuple[list[str], str]]) -> None:
    """Print and write seeds.csv. Each job comes with its settings other than the seed, and its folder."""
    scores, majority = defaultdict(list), {}
    for settings, job in jobs:
        label = " ".join(setting for setting in settings if not all(setting in others for others, _ in jobs))
        tasks = read_json(Path(job, "details.json"))["tasks"]
        for task, score in read_json(Path(job, "scores.json")).items():
            scores[label, task].append(score)
            majority[label, task] = tasks.get(task, {}).get("majority")
    if not scores:
        return
    means = {key: statistics.mean(values) for key, values in scores.items()}
    rows = [
        [*key, str(len(scores[key])), with_interval("eval/", mean), f"{majority[key]:.2f}" if majority[key] else ""]
        for key, mean in means.items()
    ]
    skip = 0 if any(label for label, _ in means) else 1
    header = ["Setting", "Task", "Seeds", "Mean [95%]", "Majority"]
    show(Table(header[skip:], [row[skip:] for row in rows], right=range(2 - skip, 5 - skip)))
    cells = ([*key, len(scores[key]), mean.value, mean.low, mean.high, majority[key]] for key, mean in means.items())
    with folder.claimed(), folder.writing() as draft:
        write_text(draft / "seeds.csv", as_csv(["setting", "task", "seeds", "mean", "low", "high", "majority"], cells))
    note(f"The intervals are by Student's t over the seeds of fine-tuning. They are in {folder.path / 'seeds.csv'}")
