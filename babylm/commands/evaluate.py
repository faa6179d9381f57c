"""From a model's path to a table and a folder of results."""

import glob
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from babylm.cache import cache_root
from babylm.commands.results_folder import refresh_page, results_folder
from babylm.config.schema import EvaluateConfig
from babylm.console import keeping_cautions, note
from babylm.corpus.reading import ReadOptions
from babylm.devices import pick_device
from babylm.errors import require
from babylm.evaluation.jobs import Job, Worker, acquisition_of, backends_of, evaluation_of, run_jobs, too_few_for_aoa
from babylm.evaluation.loading import Location, locate
from babylm.evaluation.milestones import Milestone, find_milestones, is_milestone
from babylm.evaluation.results import Evaluation, check_backend, print_evaluation
from babylm.evaluation.score_store import ScoreStore
from babylm.evaluation.suite import NO_SURPRISAL, AnyTask, load_suite, possible
from babylm.evaluation.tasks import select_tasks
from babylm.evaluation.word_by_word import read_text
from babylm.files import require_writable, write_text


@keeping_cautions()
def run_evaluation(given: DictConfig) -> Evaluation:
    config = EvaluateConfig.of(given)
    require(
        config.eval_data is not None or config.surprisal, "eval_data is required: add eval_data=... to the command."
    )
    require(config.eval_data is not None or not config.milestones, "milestones are scored on tasks: add eval_data=...")
    if config.backend is not None:
        check_backend(config.backend)
    location, asked = locate(config.model_path, config.revision), config.tasks is not None
    require_writable(Path(config.output_dir or "outputs").expanduser(), "output_dir")
    options = ReadOptions(encoding=config.eval_encoding, encoding_key="eval_encoding")
    text = read_text(Path(config.surprisal).expanduser(), options) if config.surprisal else None
    stages, tasks = _stages(location, config.milestones, _tasks(config), asked)
    files = ["milestones.csv", "milestones/*/scores.json"] * bool(config.milestones)
    files += ["aoa.csv" if t.kind == "aoa" else glob.escape(f"{t.name}.surprisal.csv") for t in tasks if t.kind]
    with results_folder(config.output_dir, "evaluate", location, *files) as folder:
        # Importing torch takes seconds, so the mistakes above are reported first.
        from babylm.evaluation.scoring import check_tasks
        from babylm.evaluation.surprisal import Surprisals
        from babylm.models.cpu import tune_cpu

        tune_cpu()
        store, worker = ScoreStore(), Worker(pick_device(config.device), config.trust_remote_code, config.batch_tokens)
        scorer = worker.scorer(location, config.backend)
        if (backend := scorer.backend) == "rtd":
            tasks = possible(tasks, dict.fromkeys(("reading", "aoa"), NO_SURPRISAL), asked)
        note(f"Scoring {config.model_path} with backend={backend} on {worker.device}")
        check_tasks(scorer, tasks)
        surprisals = Surprisals(scorer).in_text(text.words) if text else []
        own = backends_of(stages, location, backend)
        jobs = [Job(location, task, backend) for task in tasks if task.kind != "aoa"]
        jobs += [Job(s.location, t, own[s]) for s in stages for t in tasks if config.milestones or t.kind == "aoa"]
        done = run_jobs(jobs, store, worker)
        along = {s: found for s in stages if (found := evaluation_of(s.location, own[s], done)).scores}
        evaluation = evaluation_of(location, backend, done)
        human, scored = [*evaluation.human, *acquisition_of(done)], {s.name: along[s] for s in along}
        evaluation = replace(evaluation, human=human, milestones=scored, folder=folder.path)
        with folder.writing() as draft:
            if text:
                write_text(draft / "surprisal.csv", text.as_csv(surprisals))
            if tasks:
                evaluation.write(draft, model_name=location.name, revision=location.revision, commit=location.commit())
    for stage, found in along.items():
        store.add_evaluation(stage.location, found)
    if tasks:
        if location.revision == "main" or is_milestone(location.revision):
            store.add_evaluation(location, evaluation)
        print_evaluation(evaluation)
    note(f"Results are in {folder.path}")
    refresh_page(config.model_path)
    return evaluation


def _tasks(config: EvaluateConfig) -> list[AnyTask]:
    if config.eval_data is None:
        return []
    reading = {"encoding": config.eval_encoding, "tsv_quotes": config.eval_tsv_quotes, "revision": config.eval_revision}
    found = load_suite(config.eval_data, cache_root(config.cache_dir), max_tokens=config.eval_max_tokens, **reading)
    for task in found:
        note(f"Found {task}")
    if config.tasks is None:
        return found
    return select_tasks(found, [config.tasks] if isinstance(config.tasks, str) else config.tasks)


def _stages(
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
