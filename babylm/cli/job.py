"""Runs one training job: finds its folder, checks it, prepares, and trains on one rank or several."""

import os
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from hydra.utils import get_class
from omegaconf import DictConfig

from babylm.cli.command import explain
from babylm.cli.sweeps import describe_job, in_sweep
from babylm.config.building import build, checked, convert, plain
from babylm.console import error_console, note
from babylm.errors import UserError
from babylm.files import write_text
from babylm.training.run_folder import FolderTakenError, RunFolder

if TYPE_CHECKING:
    from babylm.training.run import Run


class Job(Protocol):
    """A kind of training."""

    def __init__(self, config: dict[str, Any], run: "Run") -> None:
        """Check the settings. No long work."""

    def prepare(self) -> None:
        """Fill the cache and check the data. Every rank calls it, and all but one wait for the cache's lock."""

    def train(self) -> dict[str, Any]:
        """Call `run.fit`, write the model on the first rank, and return the summary. Called on every rank."""

    def conclude(self, summary: dict[str, Any]) -> None:
        """Tell the user how it went."""


def run_job(hydra_config: DictConfig, job_class: str) -> None:
    """Start or continue the run of this config. `job_class` is the import path of a Job."""
    config = plain(hydra_config)
    config |= describe_job(config)
    folder = RunFolder(Path(config["run_dir"]))
    try:
        folder.check(config)
        if folder.is_finished:
            note(f"{folder.path} is finished already, and is left as it is.")
        else:
            run_here(config, job_class)
    except Exception as error:
        _record_failure(folder, error)
        if in_sweep():
            raise UserError(f"not every job of the sweep finished; the first to fail was {folder.path}.") from error
        raise


def _record_failure(folder: RunFolder, error: Exception) -> None:
    """Hydra would show only the first failure of a sweep, and only at its end."""
    message = explain(error) or "".join(traceback.format_exception(error))
    if in_sweep():
        error_console.print(f"Job {folder.path} failed: {message}", soft_wrap=True)
    if not isinstance(error, FolderTakenError) and not folder.is_finished and (in_sweep() or folder.config.exists()):
        with suppress(OSError):  # the failure may be a full disk
            write_text(folder.error, message + "\n")


def run_here(config: dict[str, Any], job_class: str) -> None:
    """Do this process's part: start the ranks of its node, or be one."""
    from babylm.cli.ranks import start_ranks
    from babylm.models.cpu import tune_cpu

    tune_cpu()
    run = build_run(config)
    job: Job = get_class(job_class)(config, run)
    job.prepare()
    if run.placement.must_start_ranks:
        start_ranks(config, job_class, run.placement)
        return
    with run.folder.claimed(config) if run.is_first_rank else nullcontext():
        _train(job, run, config)


def build_run(config: dict[str, Any]) -> "Run":
    from babylm.training.placement import place
    from babylm.training.run import Run
    from babylm.training.schedule import Schedule
    from babylm.training.settings import Interval, TrainerSettings

    trainer = checked(TrainerSettings, config["trainer"], "trainer")
    return Run(
        folder=RunFolder(Path(config["run_dir"])),
        placement=place(trainer),
        trainer=trainer,
        optimizer=build(config["optimizer"], "optimizer"),
        schedule=checked(Schedule, config["schedule"], "schedule"),
        seed=convert(config["seed"], int, "seed"),
        checkpoint=checked(Interval, config["checkpoint"], "checkpoint"),
        validation=checked(Interval, {"every_steps": config["validation"]["every_steps"]}, "validation"),
        validate_at_start=convert(config["validation"]["at_start"], bool, "validation.at_start"),
        tracker=build(config["logger"], "logger"),
    )


def _train(job: Job, run: "Run", config: dict[str, Any]) -> None:
    import torch
    import torch.distributed as distributed

    from babylm.seeds import derive_seed

    finished = None
    environment = dict(os.environ)
    try:
        if run.is_first_rank:
            run.tracker.start(run.folder.path, config)
        torch.manual_seed(derive_seed(run.seed, "initial weights"))
        summary = job.train()
        if run.is_first_rank:
            from babylm.reporting.run_page import write_run_report

            write_run_report(run.folder.path, summary)
            run.folder.finish(config, summary)
            finished = summary
        if distributed.is_initialized():
            distributed.barrier()
    finally:
        # The next job of a sweep runs in this process too.
        run.tracker.finish(finished)
        if distributed.is_initialized():
            distributed.destroy_process_group()
        for name in {"MASTER_ADDR", "MASTER_PORT"} - environment.keys():
            os.environ.pop(name, None)
    if finished:
        job.conclude(finished)
