"""Scores the milestones of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from babylm.evaluation.aoa import FEWEST_POINTS, AoaResult
from babylm.evaluation.aoa_data import AoaTask
from babylm.evaluation.ledger import Ledger
from babylm.evaluation.milestones import Milestone
from babylm.evaluation.reading import ReadingResult
from babylm.evaluation.reading_tables import ReadingTask
from babylm.evaluation.record import record_evaluation
from babylm.evaluation.results import Evaluation, TaskResult
from babylm.evaluation.scheduling import work_through
from babylm.evaluation.subject import Location
from babylm.evaluation.suite import AnyTask
from babylm.evaluation.tasks import Task
from babylm.evaluation.work import Bench, Piece


def too_few_for_aoa(count: int) -> str | None:
    found = f"it needs {FEWEST_POINTS} milestones (chck_1M, chck_2M, ...), and this model has {count or 'none'}"
    return found if count < FEWEST_POINTS else None


def evaluation_of(location: Location, backend: str, done: Mapping[Piece, Any]) -> Evaluation:
    """The zero-shot tasks of one model among the pieces."""
    own = [(piece.task, result) for piece, result in done.items() if piece.location == location]
    results = [TaskResult(task, result) for task, result in own if isinstance(task, Task)]
    human = [ReadingResult(task, result) for task, result in own if isinstance(task, ReadingTask)]
    return Evaluation(backend, results, human=human)


def acquisition_of(done: Mapping[Piece, Any]) -> list[AoaResult]:
    """One result, or none without such pieces."""
    stages = {piece.location.revision: result for piece, result in done.items() if isinstance(piece.task, AoaTask)}
    return [AoaResult(piece.task, stages) for piece in done if isinstance(piece.task, AoaTask)][:1]


def score_milestones(
    milestones: Sequence[Milestone], tasks: Sequence[AnyTask], backend: str, ledger: Ledger, bench: Bench
) -> tuple[dict[str, Evaluation], list[AoaResult]]:
    """Each milestone's scores, which its run also records, and the age of acquisition over them all."""
    done = work_through([Piece(each.location, task, backend) for each in milestones for task in tasks], ledger, bench)
    scored = {}
    for milestone in milestones:
        if (evaluation := evaluation_of(milestone.location, backend, done)).scores:
            record_evaluation(milestone.location, evaluation)
            scored[milestone.name] = evaluation
    return scored, acquisition_of(done)


def keep(ledger: Ledger, location: Location, evaluation: Evaluation) -> None:
    """Spare a later command the work of a finished evaluation."""
    found: list[tuple[AnyTask, Any]] = [(result.task, result.log_probs) for result in evaluation.results]
    found += [(result.task, result.surprisals) for result in evaluation.human if isinstance(result, ReadingResult)]
    for task, result in found:
        ledger.once(location, Piece(location, task, evaluation.backend).key, lambda result=result: result)  # type: ignore[misc]
