"""The evaluate command's work: from a model's path to a table and a folder of results."""

import glob
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from babylm.cache import cache_root
from babylm.console import note
from babylm.corpus.reading import ReadOptions
from babylm.devices import pick_device
from babylm.errors import require
from babylm.evaluation.loading import Location, load_scored_model, locate
from babylm.evaluation.milestones import Milestone, find_milestones, is_milestone
from babylm.evaluation.output import results_folder
from babylm.evaluation.record import record_evaluation
from babylm.evaluation.results import Evaluation, check_backend, print_evaluation
from babylm.evaluation.score_cache import ScoreCache
from babylm.evaluation.series import keep, score_milestones, too_few_for_aoa
from babylm.evaluation.suite import NO_SURPRISAL, AnyTask, load_suite, possible
from babylm.evaluation.tasks import select_tasks
from babylm.evaluation.word_by_word import read_text
from babylm.evaluation.work import Bench
from babylm.files import require_writable, write_text


def run_evaluation(
    model_path: str,
    eval_data: str | None = None,
    *,
    backend: str | None = None,
    output_dir: str | None = None,
    tasks: list[str] | str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str = "auto",
    batch_tokens: PositiveInt | None = None,
    eval_encoding: str | None = None,
    eval_tsv_quotes: Literal["csv", "text"] | None = None,
    eval_revision: str | None = None,
    eval_max_tokens: PositiveInt | None = None,
    cache_dir: str | None = None,
    milestones: bool | str | None = None,
    surprisal: str | None = None,
) -> Evaluation:
    """The arguments are the keys of conf/evaluate.yaml."""
    require(eval_data is not None or surprisal, "eval_data is required: add eval_data=... to the command.")
    require(eval_data is not None or not milestones, "milestones are scored on tasks: add eval_data=...")
    if backend is not None:
        check_backend(backend)
    location = locate(model_path, revision)
    require_writable(Path(output_dir or "outputs").expanduser(), "output_dir")
    options = ReadOptions(encoding=eval_encoding, encoding_key="eval_encoding")
    text = read_text(Path(surprisal).expanduser(), options) if surprisal else None
    chosen: list[AnyTask] = []
    if eval_data is not None:
        reading = {"encoding": eval_encoding, "tsv_quotes": eval_tsv_quotes, "revision": eval_revision}
        chosen = load_suite(eval_data, cache_root(cache_dir), max_tokens=eval_max_tokens, **reading)
    for task in chosen:
        note(f"Found {task}")
    if tasks is not None:
        chosen = select_tasks(chosen, [tasks] if isinstance(tasks, str) else tasks)
    stages, chosen = _stages(location, milestones, chosen, asked=tasks is not None)

    files = ["milestones.csv", "milestones/*/scores.json"] * bool(milestones)
    files += ["aoa.csv" if t.kind == "aoa" else glob.escape(f"{t.name}.surprisal.csv") for t in chosen if t.kind]
    with results_folder(output_dir, "evaluate", location, *files) as folder, tempfile.TemporaryDirectory() as scratch:
        # Importing torch takes seconds, so the mistakes above are reported first.
        from babylm.evaluation.measuring import evaluate_final
        from babylm.evaluation.surprisal import Surprisals
        from babylm.models.cpu import sharing_cores, tune_cpu

        tune_cpu()
        place = pick_device(device)
        loaded = load_scored_model(location, backend, trust_remote_code=trust_remote_code)
        if loaded.backend == "rtd":
            chosen = possible(chosen, dict.fromkeys(("reading", "aoa"), NO_SURPRISAL), asked=tasks is not None)
        note(f"Scoring {model_path} with backend={loaded.backend} on {place}")
        loaded.model.to(place)
        score_cache = ScoreCache.of(location, Path(scratch))
        # First, because this refuses a milestone that does not load.
        on_stages = [task for task in chosen if milestones or task.kind == "aoa"]
        bench = Bench(place, trust_remote_code, batch_tokens)
        scored, aoa = score_milestones(stages, on_stages, location, loaded.backend, score_cache, bench)
        with sharing_cores():
            surprisals = Surprisals(loaded, batch_tokens).in_text(text.words) if text else []
            evaluation = evaluate_final(loaded, chosen, batch_tokens=batch_tokens)
        if score_cache.folder != Path(scratch):
            keep(score_cache, location, evaluation)
        evaluation = replace(evaluation, human=[*evaluation.human, *aoa], milestones=scored, folder=folder.path)
        with folder.writing() as draft:
            if text:
                write_text(draft / "surprisal.csv", text.as_csv(surprisals))
            if chosen:
                evaluation.write(draft, model_name=location.name, revision=location.revision, commit=location.commit())
    if chosen:
        if location.revision == "main" or is_milestone(location.revision):
            record_evaluation(location, evaluation)
        print_evaluation(evaluation)
    note(f"Results are in {folder.path}")
    return evaluation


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
