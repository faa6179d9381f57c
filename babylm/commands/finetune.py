"""The finetune command's work: from a model's path to a folder of results."""

import glob
from dataclasses import fields
from pathlib import Path

from omegaconf import DictConfig

from babylm.cache import cache_root
from babylm.cli.ranks import start_processes
from babylm.commands.results_folder import refresh_page, results_folder
from babylm.config.building import checked, plain
from babylm.config.schema import FinetuneConfig
from babylm.console import caution, cautions, keeping_cautions, note
from babylm.corpus.reading import ReadOptions
from babylm.devices import pick_devices
from babylm.errors import require
from babylm.evaluation.download import download_glue
from babylm.evaluation.finetuning.data import GLUE, OwnTable, find_files, read_task
from babylm.evaluation.finetuning.outcome import FineTuning
from babylm.evaluation.finetuning.settings import Hyperparameters
from babylm.evaluation.jobs import Job, Worker, run_jobs
from babylm.evaluation.loading import locate
from babylm.evaluation.score_store import ScoreStore
from babylm.files import require_writable
from babylm.reporting.finetuning import print_finetuning


@keeping_cautions()
def run_finetuning(config: DictConfig, sweep_folder: str | None = None) -> FineTuning:
    """A sweep may be run again in its folders."""
    settings = plain(config) | ({"output_dir": sweep_folder} if sweep_folder else {})
    own = {field.name: settings.pop(field.name) for field in fields(Hyperparameters)}
    outcome = _finetune(FinetuneConfig.of(settings), checked(Hyperparameters, own, ""), bool(sweep_folder))
    print_finetuning(outcome)
    refresh_page(str(settings["model_path"]))
    return outcome


def _finetune(config: FinetuneConfig, hyperparameters: Hyperparameters, in_sweep: bool) -> FineTuning:
    location = locate(config.model_path, config.revision)
    require_writable(Path(config.output_dir or "outputs").expanduser(), "output_dir")
    if config.eval_data == "babylm":
        root = download_glue(cache_root(config.cache_dir), config.eval_revision)
    else:
        require(config.eval_revision is None, f"eval_revision applies to babylm, not to eval_data={config.eval_data}.")
        root = Path(config.eval_data).expanduser()
    forms = "Give babylm, a folder with files such as mrpc.train.jsonl and mrpc.valid.jsonl, or a table."
    require(config.eval_data.strip() and root.exists(), f"eval_data={config.eval_data} does not exist. {forms}")
    files = find_files(root)
    require(files, f"eval_data={config.eval_data} holds no task to fine-tune on. {forms}")
    names = (
        list(files)
        if config.tasks is None
        else [config.tasks]
        if isinstance(config.tasks, str)
        else list(dict.fromkeys(config.tasks))
    )
    require(names, f"tasks is empty. Choose from: {', '.join(files)}.")
    for name in names:
        require(name in files, f"tasks: eval_data has no task {name}. Choose from: {', '.join(files)}.")
    options = ReadOptions(
        encoding=config.eval_encoding, encoding_key="eval_encoding", tsv_quotes=config.eval_tsv_quotes
    )
    own = OwnTable(
        [config.text_columns] if isinstance(config.text_columns, str) else config.text_columns,
        config.label_column,
        config.metric,
    )
    chosen = [read_task(name, files[name], options, own) for name in names]
    require(
        own in (OwnTable(), OwnTable(metric="accuracy")) or not all(task.official for task in chosen),
        "text_columns, label_column and metric are for your own tables. The GLUE tasks have theirs.",
    )
    for task in chosen:
        hyperparameters.check(task)
        note(f"Found {task}")
        if task.departure:
            caution(task.departure)
    if config.tasks is None and 0 < len(absent := [name for name in GLUE if name not in files]) < len(GLUE):
        caution(f"eval_data lacks {', '.join(absent)}, so there is no score for glue.")

    tables = [glob.escape(f"{task.name}.predictions.csv") for task in chosen]
    with results_folder(config.output_dir, "finetune", location, *tables, repeatable=in_sweep) as folder:
        places = pick_devices(config.devices)
        store = ScoreStore(cache_root(config.cache_dir) / "scores")
        worker = Worker(places[0], config.trust_remote_code, config.batch_tokens)
        done = run_jobs(
            [Job(location, task, hyperparameters) for task in chosen], store, worker, places, start_processes
        )
        outcome = FineTuning(hyperparameters, list(zip(chosen, done.values(), strict=True)), folder.path)
        with folder.writing() as draft:
            outcome.write(draft, location.name, location.revision, cautions())
    store.add(location, outcome.entries)
    return outcome
