"""The figures that a run got after its training. Its page and the report read them."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from filelock import FileLock

from babylm.console import note
from babylm.errors import UserError
from babylm.evaluation.loading import Location
from babylm.evaluation.milestones import run_of
from babylm.evaluation.results import Evaluation, TaskResult
from babylm.files import read_json, write_json, write_text
from babylm.training.run_folder import RunFolder, of_known_format

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Figure:
    name: str
    score: float
    # Of what it was measured on. Figures compare only where this is the same.
    fingerprint: str
    folder: str
    backend: str = ""
    milestone: str | None = None
    # Of fine-tuning, with the settings that depart from the official recipe.
    seed: int | None = None
    settings: str = ""
    caveat: str = ""
    # In the run's scores/, the file with each item's result.
    items: str | None = None


def record(location: Location, figures: Iterable[Figure]) -> None:
    """Add them to the run that `location` belongs to, if any, in place of earlier ones of the same measurement."""
    if (run := _writable_run(location)) is None:
        return
    milestone = None if location.revision == "main" else location.revision
    run.scores.mkdir(exist_ok=True)
    with FileLock(run.scores / ".lock"):
        every = [*recorded(run), *(replace(figure, milestone=milestone) for figure in figures)]
        kept = {(f.name, f.fingerprint, f.backend, f.milestone, f.seed): asdict(f) for f in every}
        write_json(run.scores / "figures.json", {"format_version": _FORMAT_VERSION, "figures": list(kept.values())})


def recorded(run: RunFolder) -> list[Figure]:
    if not (path := run.scores / "figures.json").exists():
        return []
    try:
        return [Figure(**fields) for fields in of_known_format(read_json(path), path)["figures"]]
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is not a list of a run's figures. Remove it, and score the run again.") from None


def record_evaluation(location: Location, evaluation: Evaluation) -> None:
    files = {result.task.name: keep_items(location, result, evaluation.backend) for result in evaluation.results}
    figures = [
        Figure(name, evaluation.scores[name], on["fingerprint"], on["folder"], on["backend"], items=files.get(name))
        for name, on in evaluation.provenance.items()
    ]
    record(location, figures)


def keep_items(location: Location, result: TaskResult, backend: str) -> str | None:
    """Store a final model's items in its run, for comparing runs item by item."""
    run = run_of(location)
    if run is None or location.revision != "main" or not os.access(run.path, os.W_OK):
        return None
    name = f"items/{result.task.fingerprint}_{backend}.jsonl"
    write_text(run.scores / name, result.as_lines())
    return name


def _writable_run(location: Location) -> RunFolder | None:
    run = run_of(location)
    if run and not os.access(run.path, os.W_OK):
        if location.revision == "main":
            note(f"{run.path} cannot be written to, so its page and the report will not have these figures.")
        return None
    return run
