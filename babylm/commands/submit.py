"""The submit command's work: check the rules, compute what is missing, and write the files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from babylm.cache import cache_root
from babylm.cli.ranks import start_processes
from babylm.commands.results_folder import official_files, refresh_page
from babylm.config.building import checked
from babylm.config.schema import SubmitConfig
from babylm.console import caution, cautions, keeping_cautions, note
from babylm.devices import pick_devices
from babylm.errors import require
from babylm.evaluation.finetuning.outcome import FineTuning
from babylm.evaluation.finetuning.settings import Hyperparameters
from babylm.evaluation.history import history_of, words_seen_by
from babylm.evaluation.jobs import Job, Worker, acquisition_of, backends_of, run_jobs, too_few_for_aoa
from babylm.evaluation.loading import Location, load_scored_model, locate
from babylm.evaluation.milestones import Milestone, find_milestones, run_of
from babylm.evaluation.reading import ReadingResult, ReadingTask
from babylm.evaluation.results import TaskResult, check_backend
from babylm.evaluation.score_store import ScoreStore
from babylm.evaluation.submission.entry import Results, Submission
from babylm.evaluation.submission.rules import FAST_SETS, FULL_SETS, TRACKS, breaches, choose_track
from babylm.evaluation.submission.sets import Sets, load_sets
from babylm.evaluation.tasks import Task
from babylm.files import read_json, write_json, write_text
from babylm.output import OutputFolder
from babylm.reporting.submission_page import as_page, present

_RESULTS, _UPLOADS = ("scores.json", "report.html", "details.json"), "all_full_preds_and_fast_scores_*.json"
_NO_RTD = "backend=rtd gives no probabilities, so the leaderboard cannot take it. Such a model can only be fine-tuned."


@keeping_cautions()
def run_submission(config: DictConfig) -> Submission | None:
    """With `check`, nothing is scored."""
    if submission := _submit(settings := SubmitConfig.of(config)):
        refresh_page(settings.model_path)
        present(submission)
    return submission


def _submit(config: SubmitConfig) -> Submission | None:
    backend, finetune = config.backend, checked(Hyperparameters, config.finetune, "finetune")
    if backend is not None:
        check_backend(backend)
    require(backend != "rtd", _NO_RTD)
    location = locate(config.model_path, config.revision)
    run = run_of(location) if location.revision == "main" else None
    stored, summary = (run.read_config(), run.read_summary() if run.is_finished else {}) if run else ({}, {})
    found = (
        find_milestones(location, None if config.milestones is True else config.milestones) if config.milestones else []
    )
    history, names = history_of(location), [stage.name for stage in found]
    track = choose_track(config.track, stored, names, history)
    note(f"Checking {config.model_path} for track={track}")
    findings = list(breaches(track, stored, summary, names, history))
    for finding in findings:
        caution(finding)
    require(
        track != "multilingual",
        "track=multilingual has a scorer and files of its own, which submit does not make. Its limits were checked: "
        + ("see the warnings above." if findings else "the entry keeps to them."),
    )
    stages = [stage for stage in found if stage.name in TRACKS[track].milestones]
    sources = [config.eval_data] if isinstance(config.eval_data, str) else config.eval_data
    sets = load_sets(sources, cache_root(config.cache_dir), config.eval_encoding, config.eval_revision)
    for task in sets.glue:
        finetune.check(task, "finetune.")

    for finding in sets.findings(config.keep_short):
        caution(finding)
        findings.append(finding)
    if stages and stages[-1].name != TRACKS[track].milestones[-1]:
        caution(f"the milestones end at {stages[-1].name}. The rules allow that if training ended before the next.")
    if "aoa" in sets.tasks and (reason := too_few_for_aoa(len(stages))):
        caution(f"aoa is not scored: {reason}.")
    if config.check:
        require(
            not findings, f"the entry is not complete and within the rules: see the {len(findings)} warnings above."
        )
        note("The entry is complete, and within the rules as far as they can be checked.")
        return None

    places = pick_devices(config.devices)
    backend = _checked_backend(location, backend, config.trust_remote_code, sets)
    home = run.path / "submission" if run else Path("outputs", "submit", location.name)
    folder = Path(config.output_dir).expanduser() if config.output_dir else home / backend
    store = ScoreStore(folder)

    final = {name: Job(location, sets.tasks[name], backend) for name in FULL_SETS if name in sets.tasks}
    on_stages = [name for name in (*FAST_SETS, "aoa") if name in sets.tasks]
    on_stages = [name for name in on_stages if name != "aoa" or not too_few_for_aoa(len(stages))]
    own = backends_of(stages, location, backend)
    along = {stage: {name: Job(stage.location, sets.tasks[name], own[stage]) for name in on_stages} for stage in stages}
    tuned = [Job(location, task, finetune) for task in sets.glue]
    jobs = [*final.values(), *(job for each in along.values() for job in each.values()), *tuned]
    require(jobs, "eval_data has only sets for milestones, and this model has none.")
    owner = {"model": store.identity(location), "backend": backend}
    with _claimed(folder, location, owner, has_ewok="ewok_filtered" in sets.tasks) as output:
        done = run_jobs(
            jobs, store, Worker(places[0], config.trust_remote_code, config.batch_tokens), places, start_processes
        )
        submission = Submission(
            *(location, backend, track, folder, _results(final, done)),
            milestones={stage.name: _results(each, done) for stage, each in along.items()},
            milestone_backends={stage.name: own[stage] for stage in stages},
            aoa=next(iter(acquisition_of(done)), None),
            glue=FineTuning(finetune, [(task, done[job]) for task, job in zip(sets.glue, tuned, strict=True)]),
            short=sets.short,
            keep_short=config.keep_short,
            warnings=cautions(),
        )
        with output.writing() as draft:
            submission.write(draft)
            write_text(draft / "report.html", as_page(submission))
            if not (folder / ".gitignore").exists():
                # A sweep's folders may be under version control, and that file holds EWoK.
                write_text(draft / ".gitignore", f"{_UPLOADS}\n")
    _record(submission, stages, store)
    return submission


def _checked_backend(location: Location, backend: str | None, trust_remote_code: bool, sets: Sets) -> str:
    """Loads the model once, so that it and the items are refused before the first task."""
    from babylm.evaluation.passes import context_length
    from babylm.evaluation.scoring import check_lengths

    loaded = load_scored_model(location, backend, trust_remote_code=trust_remote_code)
    require(loaded.backend != "rtd", _NO_RTD)
    items = [task for task in sets.tasks.values() if isinstance(task, Task)]
    check_lengths(loaded.tokenizer, items, context_length(loaded.model))
    return loaded.backend


@contextmanager
def _claimed(folder: Path, location: Location, owner: dict[str, str], has_ewok: bool) -> Iterator[OutputFolder]:
    """The same entry may be completed in its folder, but no other results are overwritten."""
    require(
        not (isinstance(location.source, Path) and folder.resolve().is_relative_to(location.source.resolve())),
        f"output_dir={folder} is in the model's folder, which gets published. The file holds EWoK, which must not be.",
    )
    mark, ignored = folder / ".submission.json", folder / ".gitignore"
    # An earlier release kept no manifest.
    is_entry = mark.exists() and (folder / "details.json").exists() and read_json(mark) == owner
    with OutputFolder(folder, "submit", recognises=lambda file: is_entry).claimed() as output:
        require(
            not any((folder / name).exists() for name in _RESULTS) or is_entry,
            f"output_dir={folder} holds the results of another model, back end or command. Give another folder.",
        )
        output.require_free(*_RESULTS, "items.jsonl", "aoa.csv", _UPLOADS, official_files(location))
        require(
            not (has_ewok and ignored.is_file()) or _UPLOADS.encode() in ignored.read_bytes().split(),
            f"the file to upload holds EWoK, which must not be published. Add the line {_UPLOADS} to {ignored}, "
            "or choose another output_dir.",
        )
        write_json(mark, owner)
        yield output


def _results(jobs: dict[str, Job], done: dict[Job, Any]) -> Results:
    results: Results = {}
    for name, job in jobs.items():
        if isinstance(job.task, Task):
            results[name] = TaskResult(job.task, done[job])
        elif isinstance(job.task, ReadingTask):
            results[name] = ReadingResult(job.task, done[job])
    return results


def _record(submission: Submission, stages: list[Milestone], store: ScoreStore) -> None:
    location = submission.location
    files = {
        result.task.fingerprint: store.add_items(location, result, submission.backend)
        for result in submission.final.values()
        if isinstance(result, TaskResult) and result.task.kind != "global_piqa"
    }
    store.add(location, [replace(entry, items=files.get(entry.fingerprint)) for entry in submission.entries.values()])
    for stage in stages:
        words = words_seen_by(stage.location)
        store.add(
            stage.location, [replace(s, words_seen=words) for s in submission.milestone_entries(stage.name).values()]
        )
