"""The submit command's work: check the rules, compute what is missing, and write the files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from babylm.cache import cache_root
from babylm.console import caution, cautions, note
from babylm.devices import pick_devices
from babylm.errors import require
from babylm.evaluation.finetuning.outcome import FineTuning
from babylm.evaluation.finetuning.settings import Recipe
from babylm.evaluation.history import history_of
from babylm.evaluation.loading import Location, load_scored_model, locate
from babylm.evaluation.milestones import Milestone, find_milestones, run_of
from babylm.evaluation.output import official_files
from babylm.evaluation.reading import ReadingResult, ReadingTask
from babylm.evaluation.record import keep_items, record
from babylm.evaluation.results import TaskResult, check_backend
from babylm.evaluation.scheduling import work_through
from babylm.evaluation.score_cache import ScoreCache
from babylm.evaluation.series import acquisition_of, backends_of, too_few_for_aoa
from babylm.evaluation.submission.entry import Results, Submission
from babylm.evaluation.submission.official import FAST_SETS, FULL_SETS, TRACKS
from babylm.evaluation.submission.rules import breaches, choose_track
from babylm.evaluation.submission.sets import Sets, load_sets
from babylm.evaluation.tasks import Task
from babylm.evaluation.work import Bench, Piece
from babylm.files import read_json, write_json, write_text
from babylm.output import OutputFolder

_RESULTS, _UPLOADS = ("scores.json", "report.html", "details.json"), "all_full_preds_and_fast_scores_*.json"
_NO_RTD = "backend=rtd gives no probabilities, so the leaderboard cannot take it. Such a model can only be fine-tuned."


def run_submission(
    finetune: Recipe,
    page: Callable[[Submission], str],
    model_path: str,
    eval_data: str | list[str] = "babylm",
    *,
    backend: str | None = None,
    track: str | None = None,
    output_dir: str | None = None,
    milestones: bool | str = True,
    check: bool = False,
    keep_short: bool = False,
    revision: str | None = None,
    trust_remote_code: bool = False,
    devices: PositiveInt | str | list[int | str] = "auto",
    batch_tokens: PositiveInt | None = None,
    eval_encoding: str | None = None,
    eval_revision: str | None = None,
    cache_dir: str | None = None,
) -> Submission | None:
    """The arguments are the keys of conf/submit.yaml. With `check`, nothing is scored. `page` gives report.html."""
    if backend is not None:
        check_backend(backend)
    require(backend != "rtd", _NO_RTD)
    location = locate(model_path, revision)
    run = run_of(location) if location.revision == "main" else None
    config, summary = (run.read_config(), run.read_summary() if run.is_finished else {}) if run else ({}, {})
    found = find_milestones(location, None if milestones is True else milestones) if milestones else []
    history, names = history_of(location), [stage.name for stage in found]
    track = choose_track(track, config, names, history)
    note(f"Checking {model_path} for track={track}")
    findings = list(breaches(track, config, summary, names, history))
    for finding in findings:
        caution(finding)
    require(
        track != "multilingual",
        "track=multilingual has a scorer and files of its own, which submit does not make. Its limits were checked: "
        + ("see the warnings above." if findings else "the entry keeps to them."),
    )
    stages = [stage for stage in found if stage.name in TRACKS[track].milestones]
    sources = [eval_data] if isinstance(eval_data, str) else eval_data
    sets = load_sets(sources, cache_root(cache_dir), eval_encoding, eval_revision)
    for task in sets.glue:
        finetune.check(task, "finetune.")

    for finding in sets.findings(keep_short):
        caution(finding)
        findings.append(finding)
    if stages and stages[-1].name != TRACKS[track].milestones[-1]:
        caution(f"the milestones end at {stages[-1].name}. The rules allow that if training ended before the next.")
    if "aoa" in sets.tasks and (reason := too_few_for_aoa(len(stages))):
        caution(f"aoa is not scored: {reason}.")
    if check:
        require(
            not findings, f"the entry is not complete and within the rules: see the {len(findings)} warnings above."
        )
        note("The entry is complete, and within the rules as far as they can be checked.")
        return None

    places = pick_devices(devices)
    backend = _checked_backend(location, backend, trust_remote_code, sets)
    home = run.path / "submission" if run else Path("outputs", "submit", location.name)
    folder = Path(output_dir).expanduser() if output_dir else home / backend
    score_cache = ScoreCache.of(location, folder)

    final = {name: Piece(location, sets.tasks[name], backend) for name in FULL_SETS if name in sets.tasks}
    on_stages = [name for name in (*FAST_SETS, "aoa") if name in sets.tasks]
    on_stages = [name for name in on_stages if name != "aoa" or not too_few_for_aoa(len(stages))]
    own = backends_of(stages, location, backend)
    along = {
        stage: {name: Piece(stage.location, sets.tasks[name], own[stage]) for name in on_stages} for stage in stages
    }
    tuned = [Piece(location, task, finetune) for task in sets.glue]
    pieces = [*final.values(), *(piece for each in along.values() for piece in each.values()), *tuned]
    require(pieces, "eval_data has only sets for milestones, and this model has none.")
    owner = {"model": score_cache.identity(location), "backend": backend}
    with _claimed(folder, location, owner, has_ewok="ewok_filtered" in sets.tasks) as output:
        done = work_through(pieces, score_cache, Bench(places[0], trust_remote_code, batch_tokens), places)
        submission = Submission(
            *(location, backend, track, folder, _results(final, done)),
            milestones={stage.name: _results(each, done) for stage, each in along.items()},
            milestone_backends={stage.name: own[stage] for stage in stages},
            aoa=next(iter(acquisition_of(done)), None),
            glue=FineTuning(finetune, [(task, done[piece]) for task, piece in zip(sets.glue, tuned, strict=True)]),
            short=sets.short,
            keep_short=keep_short,
            warnings=cautions(),
        )
        with output.writing() as draft:
            submission.write(draft)
            write_text(draft / "report.html", page(submission))
            if not (folder / ".gitignore").exists():
                # A sweep's folders may be under version control, and that file holds EWoK.
                write_text(draft / ".gitignore", f"{_UPLOADS}\n")
    _record(submission, stages)
    return submission


def _checked_backend(location: Location, backend: str | None, trust_remote_code: bool, sets: Sets) -> str:
    """Loads the model once, so that it and the items are refused before the first task."""
    from babylm.evaluation.scorer import context_length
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


def _results(pieces: dict[str, Piece], done: dict[Piece, Any]) -> Results:
    results: Results = {}
    for name, piece in pieces.items():
        if isinstance(piece.task, Task):
            results[name] = TaskResult(piece.task, done[piece])
        elif isinstance(piece.task, ReadingTask):
            results[name] = ReadingResult(piece.task, done[piece])
    return results


def _record(submission: Submission, stages: list[Milestone]) -> None:
    location = submission.location
    files = {
        result.task.fingerprint: keep_items(location, result, submission.backend)
        for result in submission.final.values()
        if isinstance(result, TaskResult) and result.task.kind != "global_piqa"
    }
    record(location, [replace(figure, items=files.get(figure.fingerprint)) for figure in submission.figures.values()])
    for stage in stages:
        record(stage.location, submission.milestone_figures(stage.name).values())
