"""From a model or a folder of runs to scores, long tables and a page."""

import glob
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from babylm.cache import cache_root
from babylm.commands.results_folder import refresh_page, results_folder
from babylm.config.schema import EvaluateConfig
from babylm.config.upgrade import upgrade
from babylm.console import as_argument, caution, keeping_cautions, note
from babylm.corpus.reading import ReadOptions
from babylm.devices import pick_device
from babylm.errors import require
from babylm.evaluation.history import also_reads_causally, words_seen_by
from babylm.evaluation.jobs import Job, Worker, acquisition_of, backends_of, run_jobs, too_few_for_aoa
from babylm.evaluation.loading import Location, locate, read_config, rule_of
from babylm.evaluation.long_tables import ScoredModel, write_long_tables, write_scores
from babylm.evaluation.milestones import Milestone, find_milestones, is_milestone, run_of
from babylm.evaluation.reading import has_words_only
from babylm.evaluation.results import Conventions, Evaluation, check_backend, print_evaluation
from babylm.evaluation.score_store import ScoreStore
from babylm.evaluation.stimuli import Stimuli, read_stimuli, read_text
from babylm.evaluation.suite import (
    NO_SURPRISAL,
    WITHOUT_PROBABILITIES,
    AnyTask,
    load_suite,
    possible,
    possible_when_transformed,
)
from babylm.evaluation.tasks import select_tasks
from babylm.files import require_writable, write_json
from babylm.process import import_for_good
from babylm.reporting.runs import find_runs, is_run_folder
from babylm.reporting.tables import Table, show

_LONG_TABLES = ("items.csv", "regions.csv", "stimuli.csv", "scores.csv", "*.words.csv")


@dataclass
class _Run:
    """A final model, of a run or from elsewhere. `keys` are those that vary in a folder of runs."""

    name: str
    location: Location
    keys: Mapping[str, str | None] = field(default_factory=dict)
    milestones: Sequence[Milestone] = ()
    jobs: list[Job] = field(default_factory=list)
    # For each of its models, the backend of items and that of words.
    backends: dict[Location, tuple[str, str]] = field(default_factory=dict)
    conventions: dict[Location, Conventions] = field(default_factory=dict)


@keeping_cautions()
def run_evaluation(given: DictConfig) -> Evaluation:
    config = _with_stimuli_in_their_place(EvaluateConfig.of(given))
    require(
        config.eval_data is not None or config.surprisal or config.stimuli,
        "eval_data is required: add eval_data=... or stimuli=... to the command.",
    )
    if config.backend is not None:
        check_backend(config.backend)
    sweep = _sweep(config)
    runs = sweep or [_Run((location := locate(config.model_path, config.revision)).name, location)]
    require_writable(Path(config.output_dir or "outputs").expanduser(), "output_dir")
    stimuli, tasks = _stimuli(config), _tasks(config)
    for run in runs:
        run.milestones, tasks = _milestones(run.location, config.milestones, tasks, config.tasks is not None)
    files = [*_LONG_TABLES, *["milestones.csv", "milestones/*/scores.json"] * bool(config.milestones)]
    files += ["report.html", "figures/stimuli*"] * bool(config.stimuli)
    files += ["aoa.csv" if t.kind == "aoa" else glob.escape(f"{t.name}.surprisal.csv") for t in tasks if t.kind]
    named = replace(runs[0].location, name=Path(config.model_path).resolve().name) if sweep else runs[0].location
    with results_folder(config.output_dir, "evaluate", named, *files) as folder:
        store, worker = ScoreStore(), _worker(config)
        tasks = _plan(runs, tasks, stimuli, config, worker, bool(sweep))
        done = run_jobs([job for run in runs for job in run.jobs], store, worker)
        gathered = [_gathered(run, done, config, store) for run in runs]
        models = [model for _, own in gathered for model in own]
        evaluation = replace(gathered[0][0], folder=folder.path)
        if sweep:
            by_name = {run.name: own for run, (own, _) in zip(runs, gathered, strict=True)}
            evaluation = Evaluation(evaluation.backend, [], folder.path, runs=by_name)
        with folder.writing() as draft:
            write_long_tables(draft, models)
            if models[0].evaluation.scores and len(models) > 1:
                write_scores(draft / "scores.csv", models)
            if sweep:
                write_json(draft / "details.json", {"runs": {name: e.provenance for name, e in by_name.items()}})
            elif tasks:
                evaluation.write(draft, model_name=named.name, revision=named.revision, commit=named.commit())
            has_page = bool(config.stimuli) and _write_page(draft, stimuli[0], runs, [own[-1] for _, own in gathered])
    if tasks:
        _print_runs(evaluation) if sweep else print_evaluation(evaluation)
    note(f"Results are in {folder.path}" + f", with a plot in {folder.path / 'report.html'}" * has_page)
    if sweep and tasks:
        runs_key = as_argument("runs", Path(config.model_path))
        note(f"To compare the runs and plot their curves: python -m babylm.report {runs_key}")
    elif tasks:
        refresh_page(config.model_path)
    return evaluation


def _sweep(config: EvaluateConfig) -> list[_Run]:
    """The finished runs under model_path, if that is a folder of runs."""
    root = Path(config.model_path).expanduser()
    is_model = is_run_folder(root) or (root / "config.json").is_file() or (root / "model").is_dir()
    if not config.model_path.strip() or not root.is_dir() or is_model:
        return []
    found, left_out = find_runs([root], upgrade)
    for run in left_out:
        caution(f"Left out {run.name}, {run.reason}")
    if not (found := [run for run in found if run.summary.get("task") != "speech"]):
        return []
    require(config.revision is None, f"revision applies to a model on the Hub, but {root} is on this machine.")
    require(not isinstance(config.milestones, str), "each run has its own milestones, so write milestones=true.")
    from babylm.commands.defaults import default_values  # these import scipy
    from babylm.reporting.settings import varying_values

    keys = varying_values(found, default_values)
    return [_Run(run.name, locate(str(run.folder)), own) for run, own in zip(found, keys, strict=True)]


def _read_options(config: EvaluateConfig) -> ReadOptions:
    return ReadOptions(encoding=config.eval_encoding, encoding_key="eval_encoding", tsv_quotes=config.eval_tsv_quotes)


def _with_stimuli_in_their_place(config: EvaluateConfig) -> EvaluateConfig:
    path = Path(config.eval_data or "").expanduser()
    if config.stimuli or not (path.is_file() and has_words_only(path, _read_options(config), config.eval_columns)):
        return config
    note(f"{path} has neither pairs nor reading times (eval_columns.measures), so it is scored as stimuli.")
    return config.model_copy(update={"eval_data": None, "stimuli": config.eval_data})


def _stimuli(config: EvaluateConfig) -> list[Stimuli]:
    options = _read_options(config)
    found = [read_stimuli(Path(config.stimuli).expanduser(), options, config.eval_columns)] if config.stimuli else []
    for table in found:
        note(f"Found {table}")
    return found + ([read_text(Path(config.surprisal).expanduser(), options)] if config.surprisal else [])


def _tasks(config: EvaluateConfig) -> list[AnyTask]:
    if config.eval_data is None:
        return []
    reading = {"encoding": config.eval_encoding, "tsv_quotes": config.eval_tsv_quotes, "revision": config.eval_revision}
    found = load_suite(
        config.eval_data,
        cache_root(config.cache_dir),
        max_tokens=config.eval_max_tokens,
        columns=config.eval_columns,
        **reading,
    )
    for task in found:
        note(f"Found {task}")
    if config.tasks is None:
        return found
    return select_tasks(found, [config.tasks] if isinstance(config.tasks, str) else config.tasks)


def _milestones(
    location: Location, milestones: bool | str | None, tasks: list[AnyTask], asked: bool
) -> tuple[list[Milestone], list[AnyTask]]:
    """The milestones to load, and the tasks that they allow. Revisions on the Hub are fetched only on request."""
    kinds = {task.kind for task in tasks}
    for_aoa = "aoa" in kinds and milestones is None and (asked or len(kinds) == 1 or isinstance(location.source, Path))
    if not (milestones or for_aoa):
        return [], possible(tasks, {"aoa": "it needs the milestones, so add milestones=true"}, asked)
    found = find_milestones(location, milestones if isinstance(milestones, str) else None)
    require(found or not milestones, f"milestones=true, but {location.source} has none. Name their folder instead.")
    reason = too_few_for_aoa(len(found))
    return found, possible(tasks, {"aoa": reason} if reason else {}, asked)


def _worker(config: EvaluateConfig) -> Worker:
    # Importing torch takes seconds, so the mistakes above are reported first.
    if HydraConfig.initialized():  # as a command, whose process is ours
        import_for_good("transformers.modeling_utils")
    from babylm.models.cpu import tune_cpu

    tune_cpu()
    overrides = {key: value for key, value in config.model.items() if value is not None}
    return Worker(pick_device(config.device), config.trust_remote_code, config.batch_tokens, overrides)


def _plan(
    runs: Sequence[_Run],
    tasks: list[AnyTask],
    stimuli: list[Stimuli],
    config: EvaluateConfig,
    worker: Worker,
    is_sweep: bool,
) -> list[AnyTask]:
    """Give each run its jobs, and return the tasks that the models allow. Each is checked before any is scored."""
    from babylm.evaluation.scoring import check_tasks

    own = {run.name: config.backend or read_config(run.location).get("babylm_backend") for run in runs}
    for run in reversed(runs):
        scorer = worker.scorer(run.location, own[run.name])
        if (backend := scorer.backend) == "rtd":
            require(not stimuli, f"there is no surprisal: {NO_SURPRISAL}.")
            tasks = possible(tasks, WITHOUT_PROBABILITIES, config.tasks is not None)
        if scorer.language:
            tasks = possible_when_transformed(tasks, config.tasks is not None)
        check_tasks(scorer, tasks)
        backends = {each.location: b for each, b in backends_of(run.milestones, run.location, backend).items()}
        may_choose = not (config.backend or config.within_word) and any(t.is_of_words for t in (*tasks, *stimuli))
        for location, each in {**backends, run.location: backend}.items():
            run.backends[location] = each, "causal" if may_choose and also_reads_causally(location) else each
            run.conventions[location] = _conventions(config, location, worker)
    used = dict.fromkeys(backend for run in runs for backend in run.backends[run.location])
    require(not config.within_word or {"mlm", "mntp"} & set(used), "within_word=true is for masked models.")
    chosen_backends = (", " if is_sweep else " and, for words, ").join(used)
    rules = "".join(dict.fromkeys(f", by {own.rule}," for run in runs for own in run.conventions.values() if own.rule))
    note(f"Scoring {config.model_path} with backend={chosen_backends}{rules} on {worker.device}")
    for run in runs:
        for location in [run.location, *(each.location for each in run.milestones)]:
            is_final = location == run.location
            chosen = [
                t for t in (*tasks, *stimuli) if (not is_final if t.kind == "aoa" else is_final or config.milestones)
            ]
            pair = run.backends[location]
            run.jobs += [
                Job(location, t, pair[t.is_of_words], run.conventions[location], run.name * is_sweep) for t in chosen
            ]
    return tasks


def _conventions(config: EvaluateConfig, location: Location, worker: Worker) -> Conventions:
    record = None if config.backend or config.within_word else read_config(location).get("babylm_scorer")
    rule = str(rule_of(record, config.trust_remote_code) or "")
    overrides = " ".join(f"{key}={value}" for key, value in (worker.overrides or {}).items())
    return Conventions(config.start_token, config.word_boundary, config.within_word, rule, overrides)


def _gathered(
    run: _Run, done: Mapping[Job, Any], config: EvaluateConfig, store: ScoreStore
) -> tuple[Evaluation, list[ScoredModel]]:
    """The run's evaluation, and its models with the final one last. Their scores go into the run's store."""
    folder, models, stages = run_of(run.location), [], dict[str, Evaluation]()
    seed = folder.read_config().get("seed") if folder else None
    for location in [*(each.location for each in run.milestones if config.milestones), run.location]:
        jobs, (backend, word_backend) = [job for job in run.jobs if job.location == location], run.backends[location]
        measured = [(job.task, done[job]) for job in jobs]
        evaluation = Evaluation.of(backend, measured, word_backend=word_backend, conventions=run.conventions[location])
        columns = {"run": run.name, "seed": seed, "words_seen": (words := words_seen_by(location))}
        columns |= {"milestone": "final" if location.revision == "main" else location.revision, **run.keys}
        columns |= {f"test_{key}": value for key, value in config.model.items() if value is not None}
        stimuli = {task: found for task, found in measured if isinstance(task, Stimuli)}
        models.append(ScoredModel(columns, evaluation, stimuli))
        if location == run.location:
            acquisition = acquisition_of({job: done[job] for job in run.jobs})
            evaluation = replace(evaluation, human=[*evaluation.human, *acquisition], milestones=stages)
        elif evaluation.scores:
            stages[location.revision] = evaluation
        if evaluation.scores and (location.revision == "main" or is_milestone(location.revision)):
            store.add_evaluation(location, evaluation, words)
    return evaluation, models


def _write_page(folder: Path, stimuli: Stimuli, runs: Sequence[_Run], finals: Sequence[ScoredModel]) -> bool:
    from babylm.reporting.stimuli_page import write_stimuli_page  # late, because matplotlib would delay a refusal

    by_setting = defaultdict(list)
    for run, model in zip(runs, finals, strict=True):
        setting = " ".join(f"{key}={value}" for key, value in run.keys.items() if value is not None)
        by_setting[setting or ("All runs" if len(runs) > 1 else run.name)].append(model.stimuli[stimuli]["surprisal"])
    return write_stimuli_page(folder, stimuli.table, by_setting)


def _print_runs(evaluation: Evaluation) -> None:
    names = [name for name in next(iter(evaluation.runs.values())).scores if "/" not in name]
    rows = [[run, *(f"{own.scores[name]:.2f}" for name in names)] for run, own in evaluation.runs.items()]
    show(Table(["Run", *names], rows, right=range(1, len(names) + 1)))
