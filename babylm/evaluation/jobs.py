"""One model on one task is a job: the unit that is stored, and that a device takes. This works through many."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from babylm.console import caution, duration, muted, note, silenced
from babylm.errors import UserError
from babylm.evaluation.aoa import FEWEST_POINTS, AoaResult, AoaTask
from babylm.evaluation.finetuning.data import Classification
from babylm.evaluation.finetuning.settings import Hyperparameters
from babylm.evaluation.history import history_of
from babylm.evaluation.loading import (
    LoadedModel,
    Location,
    differ_in_weights_only,
    load_scored_model,
    read_config,
    swap_weights,
)
from babylm.evaluation.milestones import Milestone
from babylm.evaluation.reading import ReadingTask
from babylm.evaluation.results import USUAL, Conventions
from babylm.evaluation.score_store import ScoreStore
from babylm.evaluation.stimuli import Stimuli
from babylm.evaluation.suite import AnyTask

if TYPE_CHECKING:
    import torch

    from babylm.evaluation.token_scores import TokenScorer

# Calls a function, by its import path, in one process for each set of environment variables.
Launcher = Callable[[str, Sequence[Any], Sequence[Mapping[str, object]]], None]


@dataclass(frozen=True, eq=False)
class Job:
    location: Location
    task: AnyTask | Stimuli | Classification
    # The back end of a zero-shot task, or the hyperparameters of a classification.
    method: str | Hyperparameters
    conventions: Conventions = USUAL
    run: str = ""  # its name, among several

    @cached_property
    def key(self) -> object:
        if isinstance(self.task, Classification):
            assert isinstance(self.method, Hyperparameters)
            return [
                self.task.fingerprint,
                self.method.for_task(self.task),
                *["last epoch"] * self.task.takes_last_epoch,
            ]
        departures = filter(None, [self.conventions.settings(self.task), self.conventions.rule_for(self.task)])
        return [self.task.fingerprint, self.method, *departures, *self._method]

    @property
    def _method(self) -> list[str]:
        """Tells the results of a user's own texts from those that were stored before they were read through windows."""
        return ["in windows"] * (self.task.kind is None or getattr(self.task, "is_of_words", False))

    @property
    def label(self) -> str:
        model = [self.run] * bool(self.run) + [self.location.revision] * (self.location.revision != "main")
        return self.task.name + f" of {'/'.join(model)}" * bool(model)

    @cached_property
    def cost(self) -> float:
        """Roughly the characters that pass through the model."""
        task, masks = self.task, self.method in ("mlm", "mntp")
        if isinstance(task, Classification):
            assert isinstance(self.method, Hyperparameters)
            return self.method.for_task(task)["epochs"] * (3 * task.train.characters + task.valid.characters)
        if isinstance(task, ReadingTask | Stimuli):
            words = task.table.words if isinstance(task, Stimuli) else task.words
            return sum(min(word.end, 2000) if masks else word.end - word.start + 10 for word in words)
        if isinstance(task, AoaTask):
            return (1 + masks) * sum(len(context) for contexts in task.contexts.values() for context in contexts)
        pairs = (pair for item in task.items for pair in zip(item.sentences, item.completions, strict=True))
        return sum(len(sentence) * (len(scored) / 4 if masks else 1) for sentence, scored in pairs)


@dataclass
class Worker:
    """Computes jobs on one device, and keeps the last model for the next job."""

    device: "torch.device"
    trust_remote_code: bool = False
    batch_tokens: int | None = None
    overrides: Mapping[str, Any] | None = None
    _loaded: list[tuple[Location, "TokenScorer"]] = field(default_factory=list)

    def compute(self, job: Job) -> Any:
        # These import torch, which a command's first checks should not wait for.
        from babylm.evaluation.finetuning.tuning import fine_tune
        from babylm.evaluation.scoring import score_task

        if isinstance(job.task, Classification):
            assert isinstance(job.method, Hyperparameters)
            self._loaded = []
            options: Any = {"trust_remote_code": self.trust_remote_code, "batch_tokens": self.batch_tokens}
            return fine_tune(job.location, job.task, job.method, self.device, **options)
        assert isinstance(job.method, str)
        scorer = self.scorer(job.location, job.method)
        scorer.conventions = job.conventions._replace(rule=job.conventions.rule_for(job.task))
        return score_task(scorer, job.task)

    def scorer(self, location: Location, backend: str | None) -> "TokenScorer":
        from babylm.evaluation.token_scores import TokenScorer

        for place, (last, scorer) in enumerate(self._loaded):
            if backend == scorer.backend and last == location:
                return scorer
            if (
                backend == scorer.backend
                and differ_in_weights_only(last, location)
                and swap_weights(scorer.model, location)
            ):
                scorer.forget_weights()
                self._loaded[place] = (location, scorer)
                return scorer
        # A hybrid is kept under both its heads.
        self._loaded = [each for each in self._loaded if each[0] == location][-1:]
        loaded = load_milestone(location, backend, self.trust_remote_code, self.overrides)
        loaded.model.to(self.device)
        self._loaded.append((location, TokenScorer(loaded.model, loaded.tokenizer, loaded.backend, self.batch_tokens)))
        return self._loaded[-1][1]


def run_jobs(
    jobs: Sequence[Job],
    store: ScoreStore,
    worker: Worker,
    devices: Sequence["torch.device"] = (),
    launch: Launcher | None = None,
) -> dict[Job, Any]:
    """Each job's result. With several `devices`, `launch` gives each a process with a worker like `worker`."""
    from babylm.models.cpu import sharing_cores, tune_cpu

    missing = [job for job in jobs if not store.has(job.location, job.key)]
    if len(missing) < len(jobs):
        note(f"{len(jobs) - len(missing):,} of {len(jobs):,} results are there already.")
    _check_milestones(jobs, missing, store, worker)
    if launch and len(devices) > 1 and len(missing) > 1:
        # The longest first, or one device would be left alone with it at the end.
        missing.sort(key=lambda job: job.location.revision == "main" and job.cost, reverse=True)
        workers = [replace(worker, device=device, _loaded=[]) for device in devices[: len(missing)]]
        with tempfile.TemporaryDirectory() as claims:
            ranks = [{"LOCAL_RANK": rank} for rank in range(len(workers))]
            launch(f"{__name__}.take_jobs", (missing, store, workers, Path(claims)), ranks)
        missing = []
    tune_cpu()
    forecast, results = _Forecast(missing), {}
    with sharing_cores():
        for job in jobs:
            with forecast.timing(job):
                results[job] = store.once(job.location, job.key, partial(worker.compute, job))
    return results


def take_jobs(jobs: Sequence[Job], store: ScoreStore, workers: Sequence[Worker], claims: Path) -> None:
    """One of several processes. It does each job that no other has claimed, and leaves the result in the store."""
    from babylm.models.cpu import tune_cpu

    tune_cpu()
    worker, forecast = workers[int(os.environ["LOCAL_RANK"])], _Forecast(jobs, len(workers))
    for number, job in enumerate(jobs):
        try:
            (claims / str(number)).touch(exist_ok=False)
        except FileExistsError:
            forecast.left.remove(job)
            continue
        muted.set(False)
        with forecast.timing(job, f"{worker.device}: "), silenced():  # the parent repeats the cautions
            store.once(job.location, job.key, partial(worker.compute, job))


class _Forecast:
    """Says how long the rest will take. Each kind of task has its own pace; until one is seen, the mean pace counts."""

    def __init__(self, jobs: Sequence[Job], devices: int = 1) -> None:
        self.left, self._count, self._devices = set(jobs), len(jobs), devices
        self._done: dict[str | None, list[tuple[float, float]]] = defaultdict(list)

    @contextmanager
    def timing(self, job: Job, place: str = "") -> Iterator[None]:
        start = time.monotonic()
        yield
        if job not in self.left:
            return
        self.left.remove(job)
        self._done[job.task.kind].append((seconds := time.monotonic() - start, job.cost))
        every = [entry for entries in self._done.values() for entry in entries]

        @cache
        def pace(kind: str | None) -> float:
            spent, cost = map(sum, zip(*(self._done.get(kind) or every), strict=True))
            return spent / max(1, cost)

        left = sum(other.cost * pace(other.task.kind) for other in self.left) / self._devices
        rest = f" About {duration(left)} left." if self.left else ""
        note(f"[{self._count - len(self.left)}/{self._count}] {place}{job.label} took {duration(seconds)}.{rest}")


def _check_milestones(jobs: Sequence[Job], missing: Sequence[Job], store: ScoreStore, worker: Worker) -> None:
    """Before the first job, since the last milestone's turn may come hours later."""
    sound = [location for location, _ in worker._loaded]
    for location, backend in {job.location: job.method for job in missing if isinstance(job.method, str)}.items():
        if location.revision != "main" and not any(differ_in_weights_only(each, location) for each in sound[-2:]):
            load_milestone(location, backend, worker.trust_remote_code)
            sound.append(location)
    alike = defaultdict(list)
    for location in dict.fromkeys(job.location for job in jobs if job.location.revision != "main"):
        alike[location.name, store.identity(location)].append(location.revision)
    for names in alike.values():
        if len(names) > 1:
            caution(f"the milestones {', '.join(names)} are one and the same model.")


def load_milestone(
    location: Location, backend: str | None, trust_remote_code: bool, overrides: Mapping[str, Any] | None = None
) -> LoadedModel:
    with about_milestone(location):
        return load_scored_model(location, backend, trust_remote_code=trust_remote_code, overrides=overrides)


@contextmanager
def about_milestone(location: Location) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if location.revision == "main":
            raise
        raise UserError(f"the milestone {location.revision} does not load: {error}") from None


def too_few_for_aoa(count: int) -> str | None:
    found = f"it needs {FEWEST_POINTS} milestones (chck_1M, chck_2M, ...), and this model has {count or 'none'}"
    return found if count < FEWEST_POINTS else None


def acquisition_of(done: Mapping[Job, Any]) -> list[AoaResult]:
    """One result, or none without such jobs."""
    stages = {job.location.revision: result for job, result in done.items() if isinstance(job.task, AoaTask)}
    return [AoaResult(job.task, stages) for job in done if isinstance(job.task, AoaTask)][:1]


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
