"""Scores the milestones of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from babylm.console import note
from babylm.evaluation.aoa import FEWEST_POINTS, AoaResult, AoaTask
from babylm.evaluation.history import history_of
from babylm.evaluation.loading import Location, read_config
from babylm.evaluation.milestones import Milestone
from babylm.evaluation.reading import ReadingResult, ReadingTask
from babylm.evaluation.record import record_evaluation
from babylm.evaluation.results import Evaluation, TaskResult
from babylm.evaluation.scheduling import work_through
from babylm.evaluation.score_cache import ScoreCache
from babylm.evaluation.suite import AnyTask
from babylm.evaluation.tasks import Task
from babylm.evaluation.work import Bench, Piece, about_milestone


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


def backends_of(milestones: Sequence[Milestone], final: Location, backend: str) -> dict[Milestone, str]:
    """`backend`, but for milestones of an earlier stage whose objective it does not suit: those get their own."""
    if not milestones or (last := read_config(final).get("babylm_backend")) is None:
        return dict.fromkeys(milestones, backend)
    found = {}
    for each in milestones:
        with about_milestone(each.location):
            trained = read_config(each.location).get("babylm_backend", last)
            is_hybrid = (trained, backend) == ("mntp", "causal") and "causal" in history_of(each.location)[-1].attention
        found[each] = backend if trained == last or is_hybrid else trained
    for other in sorted(set(found.values()) - {backend}):
        names = ", ".join(each.name for each in milestones if found[each] == other)
        note(f"{names} were trained for backend={other}, and are scored with that.")
    return found


def score_milestones(
    milestones: Sequence[Milestone],
    tasks: Sequence[AnyTask],
    final: Location,
    backend: str,
    score_cache: ScoreCache,
    bench: Bench,
) -> tuple[dict[str, Evaluation], list[AoaResult]]:
    """Each milestone's scores, which its run also records, and the age of acquisition over them all."""
    own = backends_of(milestones, final, backend)
    done = work_through(
        [Piece(each.location, task, own[each]) for each in milestones for task in tasks], score_cache, bench
    )
    scored = {}
    for milestone in milestones:
        if (evaluation := evaluation_of(milestone.location, own[milestone], done)).scores:
            record_evaluation(milestone.location, evaluation)
            scored[milestone.name] = evaluation
    return scored, acquisition_of(done)


def keep(score_cache: ScoreCache, location: Location, evaluation: Evaluation) -> None:
    """Spare a later command the work of a finished evaluation."""
    found: list[tuple[AnyTask, Any]] = [(result.task, result.log_probs) for result in evaluation.results]
    found += [(result.task, result.surprisals) for result in evaluation.human if isinstance(result, ReadingResult)]
    for task, result in found:
        score_cache.once(location, Piece(location, task, evaluation.backend).key, lambda result=result: result)  # type: ignore[misc]
